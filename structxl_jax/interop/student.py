"""Makes a smaller model out of a teacher's weights, and describes it for the run that trains it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from structxl_jax.interop.architecture import reshaped
from structxl_jax.interop.model import HISTORY_KEY, THRESHOLDS, History, LoadedModel

SHRINKING_FACT = "shrinking"  # among a run's facts: `Shrinking`, without the step and its score
INHERITED_FACT = "inherited"  # what the student has of its teacher besides weights and tokenizer
_INHERITED = ("stated_length", "truncation_side", "score_activation")
_LAYER_KEYS = {"optimizer": "frozen_layers", "objective": "word_order_layer"}  # they count the teacher's


def with_pieces(model: LoadedModel, kept: np.ndarray) -> LoadedModel:
    embedding = model.params["encoder"]["token_embedding"][kept]
    model = reshaped(_without_spares(model), model.config, {"token_embedding": embedding})
    params = dict(model.params)
    if head := params.get("token_head"):
        params["token_head"] = {**head, "output_bias": head["output_bias"][kept]}
    theirs = {key: value for key, value in model.source_config.items() if not key.endswith("_token_id")}
    tokenizer = model.tokenizer.with_pieces(kept.tolist())
    return dataclasses.replace(model, params=params, tokenizer=tokenizer, source_config=theirs)


def with_layers(model: LoadedModel, count: int) -> LoadedModel:
    """Evenly spaced ones. The first reads the embeddings, and the last is what the heads were trained on."""
    kept, config = np.linspace(0, model.config.layers - 1, count).astype(int), model.config
    if count == config.layers:
        return model
    layers = {name: stacked[kept] for name, stacked in model.params["encoder"]["layers"].items()}
    config = dataclasses.replace(config, layers=count)
    if config.traits.patterns_layers:
        pattern = "".join(model.config.layer_letters[number] for number in kept)
        config = dataclasses.replace(config, layer_pattern=pattern)
    return reshaped(_without_spares(model), config, {"layers": layers})


def _without_spares(model: LoadedModel) -> LoadedModel:
    return dataclasses.replace(model, unused_tensors={}, redundant_tensors={})


def inheritance(student: LoadedModel) -> dict[str, Any]:
    """As JSON. The teacher's history says how it reads examples, but its scores are not the student's."""
    fields = {name: getattr(student, name) for name in _INHERITED}
    fields["source_config"] = {
        key: value for key, value in student.source_config.items() if key != HISTORY_KEY
    }
    if not (history := student.history):
        return fields | {"history": None}
    config = {**history.config, "model": dataclasses.asdict(student.config)}
    for section, key in _LAYER_KEYS.items():
        if key in config.get(section, ()):
            config[section] = {**config[section], key: 0}
    thresholds = {key: history.heldout[key] for key in THRESHOLDS if key in history.heldout}
    return fields | {"history": dataclasses.asdict(history) | {"config": config, "heldout": thresholds}}


def inherited_fields(stored: Mapping[str, Any]) -> dict[str, Any]:
    """For `LoadedModel`, from what `inheritance` gave."""
    return {**stored, "history": stored["history"] and History(**stored["history"])}
