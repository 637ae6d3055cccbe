"""From the states of texts, a window at a time, to one vector each."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from structxl_jax.errors import InputError
from structxl_jax.inference.windows import Window
from structxl_jax.tasks.embedder import POOLING_WEIGHTS, Embedder
from structxl_jax.text.templates import Template

_POOLINGS = (*POOLING_WEIGHTS, "max")


def overruled(
    embedder: Embedder, pooling: str | None, normalize: bool | None, template: Template
) -> Embedder:
    if pooling is None:
        embedder.require_known()
    else:
        if pooling not in _POOLINGS:
            raise InputError(f"pooling is {pooling!r}. Choose from: {', '.join(_POOLINGS)}.")
        if embedder.dense and len(embedder.poolings) > 1:
            raise InputError(
                f"the model's dense layer reads {' and '.join(embedder.poolings)}. Leave pooling out."
            )
        embedder = replace(
            embedder, poolings=("lasttoken" if pooling == "cls" and template.cls_last else pooling,)
        )
    return embedder if normalize is None else replace(embedder, normalize=normalize)


def vectors_of(
    states: Iterable[tuple[Window, np.ndarray]], shape: tuple[int, int], embedder: Embedder, first: int
) -> np.ndarray:
    """`shape` is the texts and the width. The tokens before `first` are a prompt that is not pooled."""
    pooled = [np.full(shape, -np.inf if name == "max" else 0, np.float32) for name in embedder.poolings]
    for window, state_LD in states:
        at_L = window.offset + np.arange(len(state_LD))
        at_L, state_LD = at_L[at_L >= first], state_LD[at_L >= first]
        for name, vector_BD in zip(embedder.poolings, pooled, strict=True):
            if name == "max":
                vector_BD[window.text] = np.vstack([vector_BD[window.text], state_LD]).max(axis=0)
            else:
                vector_BD[window.text] += POOLING_WEIGHTS[name](at_L, first, window.total) @ state_LD
    vector_BD = np.concatenate(pooled, axis=1) if len(pooled) > 1 else pooled[0]
    for layer in embedder.dense:
        vector_BD = np.array(layer(vector_BD))
    vector_BD = vector_BD[:, : embedder.truncate_dim]
    if embedder.normalize:
        return vector_BD / np.maximum(np.linalg.norm(vector_BD, axis=1, keepdims=True), 1e-12)
    return vector_BD
