"""Finds a model's fine-tuned head, and describes it in transformers' config."""

from typing import Any

from structxl_jax.data.labelled.examples import Head
from structxl_jax.errors import InputError
from structxl_jax.interop.cross_encoder import IDENTITY
from structxl_jax.interop.families import family_of
from structxl_jax.interop.model import LoadedModel
from structxl_jax.tasks.registry import TASKS


def head_config(model: LoadedModel) -> dict[str, Any]:
    head = head_of(model)
    task, prefix = TASKS[head.name], family_of(model.config).class_prefix
    named = {"architectures": [prefix + task.architecture]} if task.architecture else {}
    return named | task.transformers_config(head)


def activation_of(model: LoadedModel) -> str | None:
    """By default CrossEncoder applies a sigmoid to a single output, which would ruin a regression."""
    head = head_of(model) if model.history and model.history.head else None
    return IDENTITY if head and TASKS[head.name].is_regression else model.score_activation


def read_length(model: LoadedModel) -> int:
    """The tokens that `embed` or `predict` reads at once."""
    if model.embedder and model.embedder.length:
        return min(model.embedder.length, model.trained_length)
    history = model.history
    return history.config["data"]["length"] if history and history.head else model.trained_length


def trained_head(model: LoadedModel) -> Head | None:
    if model.history and model.history.head:
        return Head.from_json(model.history.head)
    return next(
        filter(None, (task.released_head(model.params, model.source_config) for task in TASKS.values())), None
    )


def head_of(model: LoadedModel) -> Head:
    if head := trained_head(model):
        return head
    raise InputError(
        f"{model.name} has no head that predicts. Train one with `structxl finetune --init {model.name}`."
    )
