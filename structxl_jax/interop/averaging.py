"""Converts a classifier that reads the mean of the states to one that transformers has, and back."""

import dataclasses

import numpy as np

from structxl_jax.config.schema import ModelConfig
from structxl_jax.interop.architecture import reshaped
from structxl_jax.interop.model import History, LoadedModel
from structxl_jax.training import upgrade


def averages(history: History | None) -> bool:
    return bool(history and history.head and history.head.get("averages"))


def as_standard(model: LoadedModel) -> LoadedModel:
    """With one more layer, or with the family's key for mean pooling."""
    if not averages(model.history):
        return model
    config = model.config
    if not config.traits.averages_by_layer:
        return reshaped(model, dataclasses.replace(config, pooling="mean"), {})
    added = _averaging_layer(config)
    layers = {name: np.concatenate([stacked, added[name][None]]) for name, stacked in _layers(model).items()}
    return reshaped(model, dataclasses.replace(config, layers=config.layers + 1), {"layers": layers})


def as_trained(model: LoadedModel, history: History) -> LoadedModel:
    """The reverse. A last layer that has been changed since stays."""
    if not averages(history):
        return model
    config = model.config
    if not config.traits.averages_by_layer:
        trained = upgrade.model_config(history.config["model"]).pooling
        is_intact = config.pooling == "mean"
        return reshaped(model, dataclasses.replace(config, pooling=trained), {}) if is_intact else model
    added = _averaging_layer(config)
    if not all(np.array_equal(stacked[-1], added[name]) for name, stacked in _layers(model).items()):
        return model
    layers = {name: stacked[:-1] for name, stacked in _layers(model).items()}
    return reshaped(model, dataclasses.replace(config, layers=config.layers - 1), {"layers": layers})


def _averaging_layer(config: ModelConfig) -> dict[str, np.ndarray]:
    from structxl_jax.models.averaging import averaging_layer  # it needs JAX, which `prepare` does without

    return averaging_layer(config)


def _layers(model: LoadedModel) -> dict[str, np.ndarray]:
    return model.params["encoder"]["layers"]
