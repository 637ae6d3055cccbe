"""RoBERTa, and the multilingual and French models that have its architecture."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from structxl_jax.config.schema import ModelConfig
from structxl_jax.interop.families.bert import BERT, Bert, bert_encoder
from structxl_jax.interop.families.family import (
    CLASSIFIER,
    INDEPENDENT_SPAN,
    SEQUENCES,
    Part,
    Slot,
    dense,
    extra_heads,
    norm,
)


class Roberta(Bert):
    def read(self, theirs: Mapping[str, Any]) -> dict[str, Any]:
        """RoBERTa's position ids start after the padding token's id."""
        first = theirs["pad_token_id"] + 1
        return {"first_position": first, "max_positions": theirs["max_position_embeddings"] - first}

    def write(self, config: ModelConfig, trained: Mapping[str, Any]) -> dict[str, Any]:
        positions = config.first_position + config.max_positions
        return super().write(config, trained) | {"max_position_embeddings": positions}


def roberta_heads(prefix: str) -> list[Part]:
    return [
        Part(
            "token_head",
            [
                *dense("", "lm_head.dense"),
                *norm("", "lm_head.layer_norm"),
                Slot("output_bias", "lm_head.bias", "V"),
            ],
            copies=(
                ("lm_head.decoder.weight", f"{prefix}embeddings.word_embeddings.weight"),
                ("lm_head.decoder.bias", "lm_head.bias"),
            ),
        ),
        Part("pooler", dense("", "classifier.dense"), only_in=(SEQUENCES,)),
        Part("pooler", dense("", f"{prefix}pooler.dense")),
        Part("classifier", dense("", "classifier.out_proj", outputs="C"), only_in=(SEQUENCES,)),
        CLASSIFIER,
        INDEPENDENT_SPAN,
        *extra_heads(),
    ]


ROBERTA = Roberta(
    "roberta",
    "Roberta",
    keys=BERT.keys,
    defaults={
        "vocab_size": 50265,
        "intermediate_size": 3072,
        "max_position_embeddings": 512,
        "pad_token_id": 1,
    },
    fixed={**BERT.fixed, "hidden_act": "gelu"},  # its token head has GELU whatever the layers have
    implied={"backbone": "absolute"},
    prefix="roberta.",
    roots=BERT.roots,
    parts=[bert_encoder("roberta."), *roberta_heads("roberta.")],
    classes=[
        ("classifier.out_proj.weight", SEQUENCES),
        ("qa_outputs.weight", "ForQuestionAnswering"),
        ("lm_head.bias", "ForMaskedLM"),
    ],
    token_ids={"pad": "pad", "bos": "cls", "eos": "sep"},
)
XLM_ROBERTA = dataclasses.replace(ROBERTA, model_type="xlm-roberta", class_prefix="XLMRoberta")
CAMEMBERT = dataclasses.replace(ROBERTA, model_type="camembert", class_prefix="Camembert")
