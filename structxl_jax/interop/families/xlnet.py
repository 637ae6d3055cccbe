"""XLNet."""

from collections.abc import Mapping
from typing import Any

from structxl_jax.config.schema import ModelConfig
from structxl_jax.interop.families.family import (
    CLASSIFIER,
    INDEPENDENT_SPAN,
    NEXT_SENTENCE_HEAD,
    THREE_WAY_HEAD,
    Family,
    Part,
    Slot,
    conditional_span,
    dense,
    in_layers,
    norm,
)

_LAYER = [
    Slot("query_kernel", "rel_attn.q", "D HE"),
    Slot("key_kernel", "rel_attn.k", "D HE"),
    Slot("value_kernel", "rel_attn.v", "D HE"),
    Slot("position_kernel", "rel_attn.r", "D HE"),
    Slot("output_kernel", "rel_attn.o", "D HE", transposed=True),
    Slot("content_bias", "rel_attn.r_w_bias", "H E"),
    Slot("position_bias", "rel_attn.r_r_bias", "H E"),
    Slot("segment_bias", "rel_attn.r_s_bias", "H E"),
    Slot("segment_embedding", "rel_attn.seg_embed", "2 H E"),
    *norm("attention_", "rel_attn.layer_norm"),
    *dense("inner_", "ff.layer_1", outputs="I"),
    *dense("outer_", "ff.layer_2", inputs="I"),
    *norm("outer_", "ff.layer_norm"),
]


class XLNet(Family):
    def read(self, theirs: Mapping[str, Any]) -> dict[str, Any]:
        clamp = theirs.get("clamp_len", 0)
        return {"clamp_distance": max(0, clamp) if isinstance(clamp, int) else clamp}

    def write(self, config: ModelConfig, trained: Mapping[str, Any]) -> dict[str, Any]:
        memory = {"mem_len": trained["data.memory_length"] or None} if "data.memory_length" in trained else {}
        return memory | {"clamp_len": config.clamp_distance or -1, "d_head": config.head_width, **self.fixed}


XLNET = XLNet(
    "xlnet",
    "XLNet",
    keys={
        "layers": "n_layer",
        "width": "d_model",
        "heads": "n_head",
        "inner_width": "d_inner",
        "activation": "ff_activation",
        "dropout": "dropout",
        "norm_epsilon": "layer_norm_eps",
        "init_deviation": "initializer_range",
    },
    defaults={"vocab_size": 32000, "n_layer": 24, "d_model": 1024, "n_head": 16, "d_inner": 4096},
    fixed={"attn_type": "bi"},
    overruled={"bi_data": False},  # true would negate the distances of half of any batch
    implied={"backbone": "relative"},
    prefix="transformer.",
    roots=r"word_embedding\.|mask_emb$|layer\.",
    parts=[
        Part(
            "encoder",
            [
                Slot("token_embedding", "transformer.word_embedding.weight", "V D"),
                Slot("query_embedding", "transformer.mask_emb", "11D"),
                *in_layers("transformer.layer", _LAYER),
            ],
        ),
        Part(
            "token_head",
            [Slot("output_bias", "lm_loss.bias", "V")],
            copies=(("lm_loss.weight", "transformer.word_embedding.weight"),),
        ),
        Part("pooler", dense("", "sequence_summary.summary")),
        NEXT_SENTENCE_HEAD,
        THREE_WAY_HEAD,
        CLASSIFIER._replace(only_in=("ForTokenClassification",)),
        Part("classifier", dense("", "logits_proj", outputs="C")),
        INDEPENDENT_SPAN,
        conditional_span(""),
    ],
    classes=[
        ("logits_proj.weight", "ForSequenceClassification"),
        ("qa_outputs.weight", "ForQuestionAnsweringSimple"),
        ("start_logits.dense.weight", "ForQuestionAnswering"),
        ("lm_loss.bias", "LMHeadModel"),
    ],
)
