"""BERT, and StructBERT, which differs only in how it was trained."""

from collections.abc import Mapping
from typing import Any

from structxl_jax.config.schema import ModelConfig
from structxl_jax.interop.families.family import (
    CLASSIFIER,
    EXTRA_PREFIX,
    INDEPENDENT_SPAN,
    THREE_WAY_HEAD,
    TWO_WAY_HEAD,
    Family,
    Part,
    Slot,
    conditional_span,
    dense,
    embeddings,
    in_layers,
    norm,
)

FEED_FORWARD = [
    *dense("inner_", "intermediate.dense", outputs="I"),
    *dense("outer_", "output.dense", inputs="I"),
    *norm("outer_", "output.LayerNorm"),
]
_LAYER = [
    *dense("query_", "attention.self.query"),
    *dense("key_", "attention.self.key"),
    *dense("value_", "attention.self.value"),
    *dense("output_", "attention.output.dense"),
    *norm("attention_", "attention.output.LayerNorm"),
    *FEED_FORWARD,
]


def bert_encoder(prefix: str) -> Part:
    segments = Slot("segment_embedding", f"{prefix}embeddings.token_type_embeddings.weight", "S D")
    return Part("encoder", [*embeddings(prefix), segments, *in_layers(f"{prefix}encoder.layer", _LAYER)])


class Bert(Family):
    def write(self, config: ModelConfig, trained: Mapping[str, Any]) -> dict[str, Any]:
        return {"attention_probs_dropout_prob": config.dropout}


BERT = Bert(
    "bert",
    "Bert",
    keys={
        "layers": "num_hidden_layers",
        "width": "hidden_size",
        "heads": "num_attention_heads",
        "inner_width": "intermediate_size",
        "activation": "hidden_act",
        "dropout": "hidden_dropout_prob",
        "norm_epsilon": "layer_norm_eps",
        "init_deviation": "initializer_range",
        "max_positions": "max_position_embeddings",
        "segment_types": "type_vocab_size",
    },
    defaults={"vocab_size": 30522, "intermediate_size": 3072},
    fixed={"position_embedding_type": "absolute", "is_decoder": False, "attention_type": "self"},
    implied={"backbone": "absolute"},
    prefix="bert.",
    roots=r"embeddings\.|encoder\.layer\.|pooler\.",
    parts=[
        bert_encoder("bert."),
        Part(
            "token_head",
            [
                *dense("", "cls.predictions.transform.dense"),
                *norm("", "cls.predictions.transform.LayerNorm"),
                Slot("output_bias", "cls.predictions.bias", "V"),
            ],
            copies=(
                ("cls.predictions.decoder.weight", "bert.embeddings.word_embeddings.weight"),
                ("cls.predictions.decoder.bias", "cls.predictions.bias"),
            ),
        ),
        Part("pooler", dense("", "bert.pooler.dense")),
        Part("sentence_head", dense("", TWO_WAY_HEAD, outputs="2")),
        THREE_WAY_HEAD,
        CLASSIFIER,
        INDEPENDENT_SPAN,
        conditional_span(EXTRA_PREFIX),
    ],
    classes=[
        ("classifier.weight", "ForSequenceClassification"),
        ("qa_outputs.weight", "ForQuestionAnswering"),
        (f"{TWO_WAY_HEAD}.weight", "ForPreTraining"),
        ("cls.predictions.bias", "ForMaskedLM"),
    ],
)
