"""Between a checkpoint's config.json and our ModelConfig."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from structxl_jax.config import ModelConfig, build
from structxl_jax.errors import InputError


class _Dialect(NamedTuple):
    keys: dict[str, str]  # ours: theirs
    defaults: dict[str, Any]  # what transformers assumes for a key that is absent
    fixed: dict[str, Any]  # any other value is an architecture that we do not have


_DIALECTS = {
    "absolute": _Dialect(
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
    ),
    "relative": _Dialect(
        keys={
            "layers": "n_layer",
            "width": "d_model",
            "heads": "n_head",
            "inner_width": "d_inner",
            "activation": "ff_activation",
            "dropout": "dropout",
            "norm_epsilon": "layer_norm_eps",
            "init_deviation": "initializer_range",
            "clamp_distance": "clamp_len",
        },
        defaults={"vocab_size": 32000, "n_layer": 24, "d_model": 1024, "n_head": 16, "d_inner": 4096},
        fixed={"attn_type": "bi"},
    ),
}
_BACKBONES = {"bert": "absolute", "structbert": "absolute", "xlnet": "relative"}
# The first name of each activation is the one that is written.
_ACTIVATIONS = {
    "gelu": ["gelu", "gelu_python"],
    "gelu_tanh": ["gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu_accurate", "gelu_python_tanh"],
    "relu": ["relu"],
}


def backbone_of(values: Mapping[str, Any], place: object) -> str:
    # The original releases, AliceMind's among them, name no type.
    untyped = "xlnet" if "d_model" in values else "bert" if "hidden_size" in values else None
    model_type = values.get("model_type") or untyped
    if not isinstance(model_type, str) or model_type not in _BACKBONES:
        raise InputError(
            f"{place}: the model type is {model_type!r}, which StructXL cannot load. "
            f"Use a model of one of these types: {', '.join(_BACKBONES)}."
        )
    return _BACKBONES[model_type]


def read_architecture(values: Mapping[str, Any], place: object) -> tuple[ModelConfig, int]:
    """The architecture, and the embedding's rows."""
    backbone = backbone_of(values, place)
    dialect = _DIALECTS[backbone]
    given = {key: value for key, value in values.items() if value is not None}
    theirs = dialect.defaults | ({"vocab_size": given["n_token"]} if "n_token" in given else {}) | given
    for key, supported in dialect.fixed.items():
        if theirs.get(key, supported) != supported:
            raise InputError(
                f"{place}: {key} is {theirs[key]!r}, which StructXL cannot load. "
                f"Use a model with {supported!r}."
            )
    ours = {key: theirs[name] for key, name in dialect.keys.items() if name in theirs}
    ours["activation"] = _activation(ours.get("activation", "gelu"), dialect.keys["activation"], place)
    if isinstance(ours.get("clamp_distance"), int):
        ours["clamp_distance"] = max(0, ours["clamp_distance"])
    try:
        config = build(ModelConfig, ours | {"backbone": backbone})
    except InputError as error:
        cause = str(error).removeprefix("config: ").partition(". ")[0]
        raise InputError(f"{place}: {cause}. Correct the file, or fetch the model again.") from error
    if config.inner_width == 4 * config.width:
        config = dataclasses.replace(config, inner_width=0)
    if not isinstance(theirs["vocab_size"], int):
        raise InputError(f"{place}: vocab_size is {theirs['vocab_size']!r}. Give a whole number.")
    return config, theirs["vocab_size"]


def write_architecture(config: ModelConfig, vocab_size: int) -> dict[str, Any]:
    ours = dataclasses.asdict(config) | {
        "inner_width": config.feed_forward_width,
        "activation": _ACTIVATIONS[config.activation][0],
        "clamp_distance": config.clamp_distance or -1,
    }
    theirs = {name: ours[key] for key, name in _DIALECTS[config.backbone].keys.items()}
    if config.backbone == "absolute":
        return theirs | {"vocab_size": vocab_size, "attention_probs_dropout_prob": config.dropout}
    return theirs | {"vocab_size": vocab_size, "d_head": config.head_width, "attn_type": "bi"}


def _activation(name: object, key: str, place: object) -> str:
    for ours, theirs in _ACTIVATIONS.items():
        if name in theirs:
            return ours
    raise InputError(
        f"{place}: {key} is {name!r}, which StructXL cannot load. Use a model with GELU or ReLU."
    )
