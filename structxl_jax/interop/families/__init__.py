"""The registry of model families: an entry for each `model_type` of transformers that loads."""

from collections.abc import Mapping
from typing import Any

from structxl_jax.config.schema import ModelConfig
from structxl_jax.errors import InputError
from structxl_jax.interop.families.bert import BERT
from structxl_jax.interop.families.distilbert import DISTILBERT
from structxl_jax.interop.families.family import Family
from structxl_jax.interop.families.modernbert import MODERNBERT
from structxl_jax.interop.families.mpnet import MPNET
from structxl_jax.interop.families.roberta import CAMEMBERT, ROBERTA, XLM_ROBERTA
from structxl_jax.interop.families.xlnet import XLNET

FAMILIES = {
    "bert": BERT,
    "structbert": BERT,
    "xlnet": XLNET,
    "modernbert": MODERNBERT,
    "roberta": ROBERTA,
    "xlm-roberta": XLM_ROBERTA,
    "camembert": CAMEMBERT,
    "distilbert": DISTILBERT,
    "mpnet": MPNET,
}


def family_of(config: ModelConfig) -> Family:
    """The family that a model is exported as."""
    family = FAMILIES.get(config.family_name)
    if not family or family.implied["backbone"] != config.backbone:
        named = f" of the type {config.family}" if config.family else ""
        raise InputError(
            f"transformers has no model{named} with the {config.backbone} backbone, so it cannot be "
            "exported. Load the run directory with StructXL instead."
        )
    return family


def family_named_in(values: Mapping[str, Any], place: object) -> Family:
    # The original releases of BERT, StructBERT and XLNet have no model_type.
    untyped = (name for name, family in FAMILIES.items() if family.keys["width"] in values)
    model_type = values.get("model_type") or next(untyped, None)
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise InputError(
            f"{place}: the model type is {model_type!r}, which StructXL cannot load. "
            f"Use a model of one of these types: {', '.join(FAMILIES)}."
        )
    return FAMILIES[model_type]
