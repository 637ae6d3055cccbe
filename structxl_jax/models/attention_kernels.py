"""The two Pallas TPU kernels of the fused attention. Scores exist one tile at a time, in on-chip memory.

A program takes one tile of queries of one head, and loops over the tiles of keys, which all stay on the chip.
Vectors are stored as [tiles, E, TILE]: with positions along the lanes, a narrow head needs no padding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from structxl_jax.models.dropout import is_kept
from structxl_jax.models.functional import MASKED

TILE = 128


class Operands(NamedTuple):
    """What has a gradient. The last three are None except on the relative backbone."""

    content_query: Any  # with its bias, and scaled
    key: Any
    value: Any
    position_query: Any
    segment_gain: Any  # what a query adds to its score on a key of another segment
    band: Any  # the position keys: query i finds key j's at Q - 1 - i + j


class Marks(NamedTuple):
    """For each position, its rank, its segment and its document."""

    query: Any
    key: Any


class Scalars(NamedTuple):
    """What the kernels read from scalar memory."""

    seed_B: Any
    highest_query_rank: Any  # for each tile of each row
    lowest_key_rank: Any


@dataclass(frozen=True)
class StaticArgs:
    """The sizes before padding. Dropout numbers the weights by them, so it drops what `attend` drops."""

    queries: int
    keys: int
    dropout_rate: float


def forward(
    static: StaticArgs,
    scalars: Scalars,
    operands: Operands,
    marks: Marks,
    mixed: Any,
    log_total: Any,
    *scratch: Any,
) -> None:
    """Softmax with a running peak. A query that sees nothing gets zeros."""
    peak, total, running = scratch
    tile = _QueryTile(static, scalars, operands, marks)
    peak[...] = jnp.full_like(peak, MASKED / 2)
    total[...], running[...] = jnp.zeros_like(total), jnp.zeros_like(running)

    def add(index: Array) -> None:
        score, _ = tile.scores(index)
        new_peak = jnp.maximum(peak[...], score.max(axis=1, keepdims=True))
        weight, fade = jnp.exp(score - new_peak), jnp.exp(peak[...] - new_peak)
        peak[...], total[...] = new_peak, fade * total[...] + weight.sum(axis=1, keepdims=True)
        running[...] = fade * running[...] + _times_transposed(
            tile.dropout(index)(weight), operands.value[index]
        )

    tile.over_visible_keys(add)
    divisor = jnp.maximum(total[...], 1)
    mixed[...] = (running[...] / divisor).T.astype(mixed.dtype)
    log_total[...] = _as_row(peak[...] + jnp.log(divisor))


def backward(
    static: StaticArgs,
    scalars: Scalars,
    operands: Operands,
    marks: Marks,
    for_mixed: Any,
    log_total: Any,
    expected: Any,
    gradients: Operands,
    sums: Operands,
) -> None:
    """Computes the weights again. `sums` are float32: by query for this program, and by key for this head."""
    tile = _QueryTile(static, scalars, operands, marks)
    is_relative, dtype = operands.band is not None, operands.key.dtype
    by_key = [(gradients.key, sums.key), (gradients.value, sums.value)]
    by_key += [(gradients.band, sums.band)] if is_relative else []

    @pl.when(tile.index == 0)
    def _() -> None:
        for _, running_sum in by_key:
            running_sum[...] = jnp.zeros_like(running_sum)

    for running_sum in jax.tree.leaves([sums.content_query, sums.position_query, sums.segment_gain]):
        running_sum[...] = jnp.zeros_like(running_sum)
    for_mixed_QE, log_total_QK, expected_QK = (
        _flipped(for_mixed[...]),
        *map(_by_row, (log_total[...], expected[...])),
    )
    # A roll can move each row one further than the last, but not one less far. So rows are taken in reverse.
    mirror = (_iota(0) + _iota(1) == TILE - 1).astype(jnp.float32).astype(dtype)
    mirrored_EQ = _times(operands.position_query[...], mirror).astype(dtype) if is_relative else None

    def add(index: Array) -> None:
        score, is_other_segment = tile.scores(index)
        weight, dropout = jnp.exp(score - log_total_QK), tile.dropout(index)
        sums.value[index] += _times(for_mixed[...], dropout(weight))
        for_score = weight * (dropout(_times(for_mixed_QE, operands.value[index])) - expected_QK)
        sums.key[index] += _times(operands.content_query[...], for_score)
        sums.content_query[...] += _times_transposed(for_score, operands.key[index])
        if mirrored_EQ is None:
            return
        sums.segment_gain[...] += jnp.where(is_other_segment, for_score, 0).sum(axis=1, keepdims=True)
        wide = jnp.concatenate([_times(mirror, for_score), jnp.zeros_like(for_score)], axis=1)
        unshifted = pltpu.roll(wide, 0, 1, stride=1, stride_axis=0)
        for half, part in enumerate((unshifted[:, :TILE], unshifted[:, TILE:])):
            at = tile.band_start + index + half
            sums.band[at] += _times(mirrored_EQ, part)
            sums.position_query[...] += _times_transposed(part, operands.band[at])

    tile.over_visible_keys(add)
    gradients.content_query[...] = sums.content_query[...].T.astype(dtype)
    if is_relative:
        gradients.position_query[...] = _times(mirror, sums.position_query[...]).T.astype(dtype)
        gradients.segment_gain[...] = _as_row(sums.segment_gain[...])

    @pl.when(tile.index == pl.num_programs(2) - 1)
    def _() -> None:
        for gradient, running_sum in by_key:
            gradient[...] = running_sum[...].astype(dtype)


class _QueryTile:
    def __init__(self, static: StaticArgs, scalars: Scalars, operands: Operands, marks: Marks) -> None:
        self._static, self._scalars, self._operands, self._key_marks = static, scalars, operands, marks.key
        self._row, head, self.index = (pl.program_id(axis) for axis in range(3))
        self._highest = scalars.highest_query_rank[self._row * pl.num_programs(2) + self.index]
        self._first_counter = (head * static.queries + self.index * TILE + _iota(0)) * static.keys + _iota(1)
        self._rank_QK, self._segment_QK, self._document_QK = (
            _by_row(marks.query[at : at + 1]) for at in range(3)
        )
        self._content_QE = _flipped(operands.content_query[...])
        self.band_start = pl.num_programs(2) - 1 - self.index
        if operands.band is not None:
            self._position_QE = _flipped(operands.position_query[...])
            self._gain_QK = _by_row(operands.segment_gain[...])

    def over_visible_keys(self, add: Callable[[Array], None]) -> None:
        """Skips the tiles that are wholly masked, such as padding and memory that is not filled."""
        tiles = self._operands.key.shape[0]

        def visit(index: Array, _: None) -> None:
            is_seen = self._scalars.lowest_key_rank[self._row * tiles + index] <= self._highest
            pl.when(is_seen)(lambda: add(index))

        lax.fori_loop(0, tiles, visit, None)

    def scores(self, index: Array) -> tuple[Array, Array]:
        """On one tile of keys, masked; and which of those are in another segment."""
        operands, key_marks = self._operands, self._key_marks[index]
        score, is_other_segment = (
            _times(self._content_QE, operands.key[index]),
            key_marks[1:2] != self._segment_QK,
        )
        if operands.band is not None:
            halves = [
                _times(self._position_QE, operands.band[self.band_start + index + half]) for half in (0, 1)
            ]
            shifted = pltpu.roll(jnp.concatenate(halves, axis=1), TILE + 1, 1, stride=1, stride_axis=0)
            score += shifted[:, :TILE] + jnp.where(is_other_segment, self._gain_QK, 0)
        is_seen = (key_marks[0:1] <= self._rank_QK) & (key_marks[2:3] == self._document_QK)
        return jnp.where(is_seen, score, MASKED), is_other_segment

    def dropout(self, index: Array) -> Callable[[Array], Array]:
        if not (rate := self._static.dropout_rate):
            return lambda weight: weight
        counter = (self._first_counter + index * TILE).astype(jnp.uint32)
        keep = is_kept(
            counter, jnp.full((TILE, TILE), self._scalars.seed_B[self._row]).astype(jnp.uint32), rate
        )
        return lambda weight: jnp.where(keep, weight * (1 / (1 - rate)), 0)


def _iota(axis: int) -> Array:
    return lax.broadcasted_iota(jnp.int32, (TILE, TILE), axis)


def _by_row(values_1Q: Array) -> Array:
    return jnp.broadcast_to(values_1Q, (TILE, TILE)).T


def _as_row(values_Q1: Array) -> Array:
    return jnp.broadcast_to(values_Q1, (TILE, TILE)).T[0:1]


def _flipped(vectors_EQ: Array) -> Array:
    return vectors_EQ.astype(jnp.float32).T.astype(vectors_EQ.dtype)


def _product(left: Array, right: Array, right_axis: int) -> Array:
    """In the narrower dtype of the two, with a float32 result."""
    dtype = min(left.dtype, right.dtype, key=lambda candidate: candidate.itemsize)
    return lax.dot_general(
        left.astype(dtype),
        right.astype(dtype),
        (((1,), (right_axis,)), ((), ())),
        precision=lax.Precision.HIGHEST if dtype == jnp.float32 else None,
        preferred_element_type=jnp.float32,
    )


def _times(left: Array, right: Array) -> Array:
    return _product(left, right, 0)


def _times_transposed(left: Array, right: Array) -> Array:
    return _product(left, right, 1)
