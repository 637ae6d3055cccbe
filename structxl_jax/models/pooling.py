"""From a batch of texts to one vector each. Training uses `embed`, and inference `embed_packed`."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from structxl_jax.config.schema import ModelConfig
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.encoder import Compute, Encoder
from structxl_jax.models.functional import product, take_positions
from structxl_jax.models.streams import Rows

DENSE = "dense"  # the key of the dense layers among the params
# sentence-transformers' modes. Each gives the weight of a position, in a text that is pooled from `first`
# up to `stop`. As the weights do not depend on the states, the windows of a long text can be added up.
_WEIGHTS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "mean": lambda position, first, stop: 1 / (stop - first),
    "mean_sqrt_len_tokens": lambda position, first, stop: (stop - first) ** -0.5,
    "weightedmean": lambda position, first, stop: (position + 1) / ((first + stop + 1) / 2 * (stop - first)),
    "cls": lambda position, first, stop: position == first,
    "lasttoken": lambda position, first, stop: position == stop - 1,
}
MODES = (*_WEIGHTS, "max")
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {  # by the name of PyTorch's class
    "Identity": lambda vector: vector,
    "Tanh": jnp.tanh,
    "ReLU": jax.nn.relu,
    "GELU": functools.partial(jax.nn.gelu, approximate=False),
    "Sigmoid": jax.nn.sigmoid,
}


@dataclass(frozen=True)
class Pooling:
    modes: tuple[str, ...] = ("mean",)  # their vectors are concatenated
    activations: tuple[str, ...] = ()  # one for each dense layer
    width: int | None = None  # how many of the vector's first numbers are kept
    normalize: bool = False


@dataclass(frozen=True)
class EmbeddingModel:
    """All of `embed` but the weights. It hashes by value, so equal architectures share their compilations."""

    config: ModelConfig
    vocab_size: int
    pooling: Pooling = Pooling()
    compute: Compute = field(default_factory=Compute)


class TextBatch(NamedTuple):
    """Each row is a text, or one window of a long text."""

    token_BL: Any
    segment_BL: Any
    present_BL: Any
    position_BL: Any  # of each token in its whole text; negative where a token is no part of the result
    first_B: Any  # the first position that is pooled: 0, unless a prompt is left out
    stop_B: Any  # the whole text's length

    @classmethod
    def of_whole_texts(cls, token_BL: Any, segment_BL: Any, present_BL: Any, first_B: Any = 0) -> "TextBatch":
        """From NumPy's arrays or JAX's, padded on the right."""
        length_B = present_BL.sum(axis=1, dtype=token_BL.dtype)
        position_BL = 0 * token_BL + np.arange(token_BL.shape[1], dtype=token_BL.dtype)
        return cls(token_BL, segment_BL, present_BL, position_BL, 0 * length_B + first_B, length_B)

    @property
    def rows(self) -> Rows:
        return Rows(*map(jnp.asarray, self[:3]))  # type: ignore[arg-type]


class PackedBatch(NamedTuple):
    """Each row holds up to S texts, or windows of long texts, which do not see one another."""

    token_BL: Any
    segment_BL: Any
    slot_BL: Any  # which of the row's texts a token belongs to; S on padding
    position_BL: Any  # as in `TextBatch`
    first_B: Any
    stop_BS: Any


@functools.partial(jax.jit, static_argnums=0)
def embed(
    model: EmbeddingModel, params: Mapping[str, Any], batch: TextBatch, dropout: Dropout | None = None
) -> Array:
    """A float32 vector for each row. `params` has "encoder", and "dense" if the model has dense layers."""
    encoder = Encoder(model.config, model.vocab_size, model.compute)
    encoded: Any = encoder.apply({"params": params["encoder"]}, batch.rows, dropout=dropout)
    return project(
        model.pooling, params.get(DENSE, {}), pool(model.pooling.modes, encoded.content_BRD, batch)
    )


def embed_packed(model: EmbeddingModel, params: Mapping[str, Any], batch: PackedBatch) -> Array:
    """What `embed` gives each text alone, as [B, S, D]."""
    slot_BL, position_BL, first_B1 = batch.slot_BL, batch.position_BL, batch.first_B[:, None]
    slots = batch.stop_BS.shape[1]
    rows = Rows(batch.token_BL, batch.segment_BL, slot_BL < slots, document_BL=slot_BL if slots > 1 else None)
    encoded: Any = Encoder(model.config, model.vocab_size, model.compute).apply(
        {"params": params["encoder"]}, rows
    )
    stop_BL = jnp.maximum(take_positions(batch.stop_BS, slot_BL), first_B1 + 1)
    inside_BSL = (slot_BL[:, None] == jnp.arange(slots)[:, None]) & (position_BL >= first_B1)[:, None]
    vector_BSD = pool_slots(
        model.pooling.modes, encoded.content_BRD, inside_BSL, position_BL, first_B1, stop_BL
    )
    vector_ND = project(model.pooling, params.get(DENSE, {}), jax.lax.collapse(vector_BSD, 0, 2))
    return vector_ND.reshape(*vector_BSD.shape[:2], -1)


def pool_slots(modes: tuple[str, ...], state_BLD: Array, inside_BSL: Array, *places_BL: Any) -> Array:
    """As `pool`, for several texts a row. `places_BL` are each token's position, first and stop."""
    state_BLD = state_BLD.astype(jnp.float32)

    def pooled(mode: str) -> Array:
        if mode == "max":
            return jnp.where(inside_BSL[..., None], state_BLD[:, None], -jnp.inf).max(axis=2)
        weight_BSL = jnp.where(inside_BSL, _WEIGHTS[mode](*places_BL)[:, None], 0)
        return product("bsl,bld->bsd", weight_BSL.astype(jnp.float32), state_BLD)

    return jnp.concatenate([pooled(mode) for mode in modes], axis=2)


@functools.partial(jax.jit, static_argnums=0)
def pool(modes: tuple[str, ...], state_BLD: Array, batch: TextBatch) -> Array:
    """For a window of a long text this is its share: take the windows' maximum for `max`, else their sum."""
    position_BL, first_B1 = batch.position_BL, batch.first_B[:, None]
    stop_B1 = jnp.maximum(batch.stop_B[:, None], first_B1 + 1)  # so that an empty row stays finite
    inside_BL1 = ((position_BL >= first_B1) & (position_BL < stop_B1))[:, :, None]
    state_BLD = jnp.where(inside_BL1, state_BLD.astype(jnp.float32), 0)
    pooled = [
        jnp.where(inside_BL1, state_BLD, -jnp.inf).max(axis=1)
        if mode == "max"
        else (_WEIGHTS[mode](position_BL, first_B1, stop_B1)[:, :, None] * state_BLD).sum(axis=1)
        for mode in modes
    ]
    return jnp.concatenate(pooled, axis=1)


@functools.partial(jax.jit, static_argnums=0)
def project(pooling: Pooling, dense: Mapping[str, Any], vector_BD: Array) -> Array:
    """What follows pooling: the dense layers, which are numbered from "0", truncation and normalization."""
    for number, activation in enumerate(pooling.activations):
        layer = dense[str(number)]
        vector_BD = jnp.matmul(vector_BD, layer["kernel"], precision="highest") + layer.get("bias", 0)
        vector_BD = _ACTIVATIONS[activation](vector_BD)
    vector_BD = vector_BD[:, : pooling.width]
    return unit(vector_BD) if pooling.normalize else vector_BD


@jax.jit  # so that an ONNX export finds it by its name
def unit(vector_BD: Array) -> Array:
    return vector_BD * jax.lax.rsqrt(jnp.maximum(jnp.square(vector_BD).sum(axis=1, keepdims=True), 1e-24))
