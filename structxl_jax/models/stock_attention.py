"""Splash, JAX's fused attention for TPUs. It supports packed rows, but no factorization order or dropout."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.pallas.ops.tpu import splash_attention as splash

from structxl_jax.errors import InputError
from structxl_jax.models.attention import scaled_query
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.streams import UNSEEN_RANK, Block

_TILE = 128
_PADDING = -1  # the document number of padding, so that no text sees it


def attend_stock(
    reach: int | None,
    query_BHLE: Array,
    key_BHLE: Array,
    value_BHLE: Array,
    block: Block,
    dropout: Dropout,
) -> Array:
    """What `attend` gives, except at padding, for queries at every position of the row."""
    if not block.is_unordered:
        raise InputError(
            "config: execution.kernel=stock supports no factorization order and no memory. "
            "Set execution.kernel=pallas or plain."
        )
    if dropout.rate:
        raise InputError(
            "config: execution.kernel=stock has no dropout. Set model.dropout=0 or execution.kernel=plain."
        )
    return on_tiles(functools.partial(by_splash, reach), block, query_BHLE, key_BHLE, value_BHLE)


def on_tiles(kernel: Callable[..., Array], block: Block, query_BHLE: Array, *others: Array) -> Array:
    """Calls `kernel` with the document numbers and the operands, all padded to whole tiles."""
    length = query_BHLE.shape[2]
    margin = (0, -length % _TILE)
    rank_BL, _, document_BL = jnp.unstack(block.key_marks_BK3, axis=2)
    document_BL = jnp.where(rank_BL == UNSEEN_RANK, _PADDING, document_BL)
    scaled_BHLE = scaled_query(query_BHLE).astype(query_BHLE.dtype)
    operands = (jnp.pad(array, [(0, 0), (0, 0), margin, (0, 0)]) for array in (scaled_BHLE, *others))
    return kernel(jnp.pad(document_BL, [(0, 0), margin], constant_values=_PADDING), *operands)[:, :, :length]


def by_splash(reach: int | None, document_BL: Array, *operands: Array, interpret: bool = False) -> Array:
    _, heads, length, _ = operands[0].shape
    square = length, length
    mask = splash.LocalMask(square, (reach, reach), offset=0) if reach else splash.FullMask(square)
    kernel = splash.make_splash_mha_single_device(splash.MultiHeadMask([mask] * heads), interpret=interpret)
    return jax.vmap(kernel)(*operands, splash.SegmentIds(document_BL, document_BL))
