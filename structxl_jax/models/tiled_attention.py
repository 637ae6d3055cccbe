"""Attention on long rows, without ever holding all their scores.

Here N counts tiles, T the queries of a tile, and W the keys that a tile reads.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from structxl_jax.models.attention import attend
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.streams import UNSEEN_RANK, Block, sees

_MOST_SCORES = 2**21  # of one head of one row, at a time
_SHORT_ROW = 128  # up to here, one masked product is faster than many small ones


def pays_to_tile(reach: int, length: int) -> bool:
    return _exceeds(length, max(3 * reach, _SHORT_ROW))


def needs_strips(block: Block) -> bool:
    return _exceeds(math.prod(block.visible_BQK.shape[1:]), _MOST_SCORES)


def _exceeds(size: int, limit: int) -> bool:
    """An ONNX file has one form for rows of every length."""
    return not jax.export.is_symbolic_dim(size) and size > limit


def attend_nearby(
    reach: int,
    memory_length: int,
    query_BHQE: Array,
    key_BHKE: Array,
    value_BHKE: Array,
    block: Block,
    dropout: Dropout,
) -> Array:
    """Each query sees `reach` positions to either side. On consecutive queries the cost is linear."""
    (batch, heads, length, _), keys = query_BHQE.shape, key_BHKE.shape[2]
    if block.position_BQ is not None or not pays_to_tile(reach, length):
        return attend(query_BHQE, key_BHKE, value_BHKE, block.within(reach, memory_length), dropout)

    def with_neighbours(values_BHKE: Array, filler: int = 0) -> Array:
        """A tile is as long as the reach, so its keys lie in it and in the two beside it."""
        padded = jnp.pad(values_BHKE, [(0, 0), (0, 0), (reach, reach), (0, 0)], constant_values=filler)
        tiles = _tiled(padded[:, :, keys - length :], reach, filler)  # the queries stand at the last keys
        return jnp.concatenate([tiles[:, :, :-2], tiles[:, :, 1:-1], tiles[:, :, 2:]], axis=3)

    marks_BNW3 = with_neighbours(block.key_marks_BK3[:, None], UNSEEN_RANK)[:, 0]
    marks_BNT3 = _tiled(block.query_marks_BQ3[:, None], reach)[:, 0]
    is_near_TW = abs(jnp.arange(reach)[:, None] + reach - jnp.arange(3 * reach)) <= reach
    visible_BNTW = is_near_TW & sees(marks_BNT3, marks_BNW3)

    def one_tile(query: Array, key: Array, value: Array, visible_BTW: Array, number: Array) -> Array:
        return attend(query, key, value, block.replace(visible_BQK=visible_BTW), dropout.at(number))

    operands = _tiled(query_BHQE, reach), with_neighbours(key_BHKE), with_neighbours(value_BHKE)
    numbers = jnp.arange(visible_BNTW.shape[1])
    mixed_BHNTE = jax.vmap(one_tile, (2, 2, 2, 1, 0), 2)(*operands, visible_BNTW, numbers)
    return mixed_BHNTE.reshape(batch, heads, -1, mixed_BHNTE.shape[-1])[:, :, :length]


def attend_in_strips(
    query_BHQE: Array, key_BHKE: Array, value_BHKE: Array, block: Block, dropout: Dropout
) -> Array:
    """Every key, for one tile of queries after another. The backward pass computes the scores again."""
    (batch, heads, queries, width), size = query_BHQE.shape, max(1, _MOST_SCORES // key_BHKE.shape[2])

    @jax.checkpoint
    def one_strip(strip: tuple[Array, Array, Array]) -> Array:
        query_BHTE, marks_BT3, number = strip
        strip_block = block.replace(visible_BQK=sees(marks_BT3, block.key_marks_BK3))
        return attend(query_BHTE, key_BHKE, value_BHKE, strip_block, dropout.at(number))

    query_NBHTE = jnp.moveaxis(_tiled(query_BHQE, size), 2, 0)
    marks_NBT3 = _tiled(block.query_marks_BQ3[:, None], size)[:, 0].swapaxes(0, 1)
    mixed_NBHTE = jax.lax.map(one_strip, (query_NBHTE, marks_NBT3, jnp.arange(len(query_NBHTE))))
    return jnp.moveaxis(mixed_NBHTE, 0, 2).reshape(batch, heads, -1, width)[:, :, :queries]


def _tiled(values_BHLE: Array, size: int, filler: int = 0) -> Array:
    """As [B, H, N, T, E]."""
    batch, heads, length, width = values_BHLE.shape
    padded = jnp.pad(values_BHLE, [(0, 0), (0, 0), (0, -length % size), (0, 0)], constant_values=filler)
    return padded.reshape(batch, heads, -1, size, width)
