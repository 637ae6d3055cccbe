"""MPNet: RoBERTa with no segments, and with one learned bias on distances that all layers share."""

from collections.abc import Mapping
from typing import Any

from structxl_jax.interop.families.bert import BERT, FEED_FORWARD
from structxl_jax.interop.families.family import Part, Slot, dense, embeddings, in_layers, norm
from structxl_jax.interop.families.roberta import ROBERTA, Roberta, roberta_heads

_BUCKETS = 32  # transformers takes that many, whatever the config says
_LAYER = [
    *dense("query_", "attention.attn.q"),
    *dense("key_", "attention.attn.k"),
    *dense("value_", "attention.attn.v"),
    *dense("output_", "attention.attn.o"),
    *norm("attention_", "attention.LayerNorm"),
    *FEED_FORWARD,
]


class MPNet(Roberta):
    def read(self, theirs: Mapping[str, Any]) -> dict[str, Any]:
        return super().read({**theirs, "pad_token_id": 1})  # transformers ignores the config's


MPNET = MPNet(
    "mpnet",
    "MPNet",
    keys={ours: theirs for ours, theirs in BERT.keys.items() if ours != "segment_types"},
    defaults={**ROBERTA.defaults, "vocab_size": 30527},
    fixed={"hidden_act": "gelu", "relative_attention_num_buckets": _BUCKETS},
    implied={"backbone": "absolute", "segment_types": 0, "distance_buckets": _BUCKETS},
    prefix="mpnet.",
    roots=r"embeddings\.|encoder\.(layer|relative_attention_bias)\.|pooler\.",
    parts=[
        Part(
            "encoder",
            [
                *embeddings("mpnet."),
                Slot("distance_embedding", "mpnet.encoder.relative_attention_bias.weight", "T H"),
                *in_layers("mpnet.encoder.layer", _LAYER),
            ],
        ),
        *roberta_heads("mpnet."),
    ],
    classes=ROBERTA.classes,
)
