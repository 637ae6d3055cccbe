"""DistilBERT: BERT with no segments and no pooler, and a ReLU in its classifier."""

from collections.abc import Mapping
from typing import Any

from structxl_jax.config.schema import ModelConfig
from structxl_jax.interop.families.family import (
    CHOICES,
    CLASSIFIER,
    EXTRA_PREFIX,
    INDEPENDENT_SPAN,
    SEQUENCES,
    Family,
    Part,
    Slot,
    dense,
    embeddings,
    extra_heads,
    in_layers,
    norm,
)

_LAYER = [
    *dense("query_", "attention.q_lin"),
    *dense("key_", "attention.k_lin"),
    *dense("value_", "attention.v_lin"),
    *dense("output_", "attention.out_lin"),
    *norm("attention_", "sa_layer_norm"),
    *dense("inner_", "ffn.lin1", outputs="I"),
    *dense("outer_", "ffn.lin2", inputs="I"),
    *norm("outer_", "output_layer_norm"),
]


class DistilBert(Family):
    def write(self, config: ModelConfig, trained: Mapping[str, Any]) -> dict[str, Any]:
        return {"attention_dropout": config.dropout}


DISTILBERT = DistilBert(
    "distilbert",
    "DistilBert",
    keys={
        "layers": "n_layers",
        "width": "dim",
        "heads": "n_heads",
        "inner_width": "hidden_dim",
        "activation": "activation",
        "dropout": "dropout",
        "init_deviation": "initializer_range",
        "max_positions": "max_position_embeddings",
    },
    defaults={"vocab_size": 30522, "n_layers": 6, "hidden_dim": 3072},
    fixed={},
    implied={"backbone": "absolute", "segment_types": 0, "norm_epsilon": 1e-12, "pooler_activation": "relu"},
    prefix="distilbert.",
    roots=r"embeddings\.|transformer\.layer\.",
    parts=[
        Part("encoder", [*embeddings("distilbert."), *in_layers("distilbert.transformer.layer", _LAYER)]),
        Part(
            "token_head",
            [
                *dense("", "vocab_transform"),
                *norm("", "vocab_layer_norm"),
                Slot("output_bias", "vocab_projector.bias", "V"),
            ],
            copies=(("vocab_projector.weight", "distilbert.embeddings.word_embeddings.weight"),),
        ),
        Part("pooler", dense("", "pre_classifier"), only_in=(SEQUENCES, CHOICES)),
        Part("pooler", dense("", f"{EXTRA_PREFIX}pooler")),
        CLASSIFIER,
        INDEPENDENT_SPAN,
        *extra_heads(),
    ],
    classes=[
        ("pre_classifier.weight", SEQUENCES),
        ("qa_outputs.weight", "ForQuestionAnswering"),
        ("vocab_projector.bias", "ForMaskedLM"),
    ],
)
