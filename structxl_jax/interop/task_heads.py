"""Between a fine-tuned head's meaning and what transformers' config says of it."""

from typing import Any

from structxl_jax.data.labelled.examples import Head
from structxl_jax.errors import InputError
from structxl_jax.interop.cross_encoder import IDENTITY
from structxl_jax.interop.families import family_of
from structxl_jax.interop.model import LoadedModel
from structxl_jax.tasks.kinds import KINDS
from structxl_jax.tasks.kinds.number import Number


def head_config(model: LoadedModel) -> dict[str, Any]:
    head = head_of(model)
    kind, prefix = KINDS[head.kind], family_of(model.config).class_prefix
    named = {"architectures": [prefix + kind.architecture]} if kind.architecture else {}
    return named | kind.transformers_config(head)


def activation_of(model: LoadedModel) -> str | None:
    """CrossEncoder takes one output for a logit unless it is told otherwise, and a regression's is none."""
    head = model.history.head if model.history else None
    return IDENTITY if head and issubclass(KINDS[head["kind"]], Number) else model.score_activation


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
        filter(None, (own.released_head(model.params, model.source_config) for own in KINDS.values())), None
    )


def head_of(model: LoadedModel) -> Head:
    if head := trained_head(model):
        return head
    raise InputError(
        f"{model.name} has no head that predicts. Train one with `structxl finetune --init {model.name}`."
    )
