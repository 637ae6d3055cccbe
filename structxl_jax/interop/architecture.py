"""Converts a checkpoint's config.json to a ModelConfig, and back."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from structxl_jax.config.keys import build
from structxl_jax.config.schema import ModelConfig
from structxl_jax.errors import InputError
from structxl_jax.interop.families import family_named_in, family_of
from structxl_jax.interop.families.family import ACTIVATIONS
from structxl_jax.interop.model import LoadedModel


def read_architecture(values: Mapping[str, Any], place: object) -> tuple[ModelConfig, int]:
    """The architecture and vocab_size. `place` names the file in errors."""
    family = family_named_in(values, place)
    given = {key: value for key, value in values.items() if value is not None}
    theirs = dict(family.defaults) | ({"vocab_size": given["n_token"]} if "n_token" in given else {}) | given
    for key, supported in family.fixed.items():
        if theirs.get(key, supported) != supported:
            raise InputError(
                f"{place}: {key} is {theirs[key]!r}, which StructXL cannot load. "
                f"Use a model with {supported!r}."
            )
    ours = {key: theirs[name] for key, name in family.keys.items() if name in theirs}
    ours["activation"] = _activation(ours.get("activation", "gelu"), family.keys["activation"], place)
    try:
        config = build(ModelConfig, {**ours, **family.implied, **family.read(theirs)})
    except InputError as error:
        cause = str(error).removeprefix("config: ").partition(". ")[0]
        raise InputError(f"{place}: {cause}. Correct the file, or use another model.") from error
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{place}: a key has a wrong value ({error}). Correct the file.") from error
    if config.family_name != family.model_type:
        config = dataclasses.replace(config, family=family.model_type)
    if config.inner_width == 4 * config.width:
        config = dataclasses.replace(config, inner_width=0)
    if not isinstance(theirs["vocab_size"], int):
        raise InputError(f"{place}: vocab_size is {theirs['vocab_size']!r}. Give a whole number.")
    return config, theirs["vocab_size"]


def write_architecture(
    config: ModelConfig, vocab_size: int, trained: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The keys of config.json. `trained` is the flattened config of the model's run, if it has one."""
    family = family_of(config)
    ours = dataclasses.asdict(config)
    ours |= {"inner_width": config.feed_forward_width, "activation": ACTIVATIONS[config.activation][0]}
    theirs = {name: ours[key] for key, name in family.keys.items()}
    return theirs | family.write(config, trained or {}) | {"vocab_size": vocab_size}


def reshaped(model: LoadedModel, config: ModelConfig, encoder: Mapping[str, Any]) -> LoadedModel:
    """With some weights of the encoder replaced. An export writes the source's config back, so the keys that
    would undo the change are dropped from that."""
    params = {**model.params, "encoder": {**model.params["encoder"], **encoder}}
    changed = dataclasses.replace(model, config=config, params=params)
    before, after = (write_architecture(each.config, each.vocab_size) for each in (model, changed))
    theirs = {key: value for key, value in model.source_config.items() if before.get(key) == after.get(key)}
    return dataclasses.replace(changed, source_config=theirs)


def _activation(name: object, key: str, place: object) -> str:
    for ours, theirs in ACTIVATIONS.items():
        if name in theirs:
            return ours
    raise InputError(
        f"{place}: {key} is {name!r}, which StructXL cannot load. Use a model with GELU or ReLU."
    )
