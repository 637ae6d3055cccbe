"""The content stream's attention on a TPU with no scores in HBM: tiles the arrays and calls the kernels."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from structxl_jax.errors import InputError
from structxl_jax.models import attention_kernels as kernels
from structxl_jax.models.attention import RelativeTerms, distance_band, scaled_query, segment_gain
from structxl_jax.models.attention_kernels import TILE, Marks, Operands, Scalars, StaticArgs
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.streams import UNSEEN_RANK, Block

_HEAD_WIDTH_UNIT = 16  # a register holds that many rows of bfloat16
_SPARE_CHIP_BYTES, _MOST_CHIP_BYTES = 8 * 2**20, 60 * 2**20
# Which operands are tiled along the queries. The others are tiled along the keys.
_BY_QUERY = Operands(True, False, False, True, True, False)


def attend_fused(
    query_BHQE: Array,
    key_BHKE: Array,
    value_BHKE: Array,
    block: Block,
    dropout: Dropout,
    relative: RelativeTerms | None = None,
    *,
    interpret: bool,
) -> Array:
    """What `attend` gives, dropout included, for a block of consecutive queries."""
    batch, heads, queries, width = query_BHQE.shape
    if width % _HEAD_WIDTH_UNIT:
        raise InputError(
            f"config: execution.kernel=pallas needs heads whose width is a multiple of {_HEAD_WIDTH_UNIT}, "
            f"and model.width / model.heads is {width}. Set execution.kernel=plain."
        )
    keys, dtype = block.key_marks_BK3.shape[1], key_BHKE.dtype
    content_BHQE = scaled_query(query_BHQE, relative.content_bias_HE if relative else None).astype(dtype)
    key, value = _tiled(key_BHKE[:, :, :keys]), _tiled(value_BHKE[:, :, :keys])
    operands = Operands(_tiled(content_BHQE), key, value, None, None, None)
    if relative is not None:
        # Padding queries at the end puts as many distances before the band.
        margins = [(0, 0), (0, 0), (-queries % TILE, -keys % TILE), (0, 0)]
        band = _tiled(jnp.pad(distance_band(relative, block, key_BHKE.shape[2]), margins))
        operands = operands._replace(
            position_query=_tiled(scaled_query(query_BHQE, relative.position_bias_HE).astype(dtype)),
            segment_gain=_tiled(segment_gain(query_BHQE, relative)),
            band=jnp.broadcast_to(band, (batch, *band.shape[1:])),
        )
    marks = Marks(
        _tiled(block.query_marks_BQ3[:, None], -UNSEEN_RANK),
        _tiled(block.key_marks_BK3[:, None], UNSEEN_RANK),
    )
    scalars = Scalars(
        jnp.broadcast_to(dropout.seed_B, batch).astype(jnp.int32),
        marks.query[..., 0, :].max(axis=-1).ravel(),
        marks.key[..., 0, :].min(axis=-1).ravel(),
    )
    mixed = _fused(StaticArgs(queries, keys, dropout.rate), interpret, scalars, operands, marks)
    return mixed.swapaxes(3, 4).reshape(batch, heads, -1, width)[:, :, :queries]


def _tiled(values_BHLE: Array, filler: int = 0) -> Array:
    """As [B, H, tiles, E, TILE]."""
    batch, heads, length, width = values_BHLE.shape
    padded = jnp.pad(values_BHLE, [(0, 0), (0, 0), (0, -length % TILE), (0, 0)], constant_values=filler)
    return padded.reshape(batch, heads, -1, TILE, width).swapaxes(3, 4)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _fused(static: StaticArgs, interpret: bool, scalars: Scalars, operands: Operands, marks: Marks) -> Array:
    return _forward(static, interpret, scalars, operands, marks)[0]


def _forward(
    static: StaticArgs, interpret: bool, scalars: Scalars, operands: Operands, marks: Marks
) -> tuple[Array, tuple]:
    query = operands.content_query
    outputs = (query, jax.ShapeDtypeStruct((*query.shape[:3], 1, TILE), jnp.float32))
    scratch = [pltpu.VMEM((TILE, columns), jnp.float32) for columns in (1, 1, query.shape[3])]
    kernel = functools.partial(kernels.forward, static)
    mixed, log_total = _call(kernel, interpret, scalars, operands, marks, [], outputs, (True, True), scratch)
    return mixed, (scalars, operands, marks, mixed, log_total)


def _backward(
    static: StaticArgs, interpret: bool, saved: tuple, for_mixed: Array
) -> tuple[None, Operands, None]:
    scalars, operands, marks, mixed, log_total = saved
    expected = (for_mixed.astype(jnp.float32) * mixed).sum(axis=3, keepdims=True)
    sums = _map_by_side(
        lambda array, by_query: pltpu.VMEM(
            (TILE, array.shape[3]) if by_query else array.shape[2:], jnp.float32
        ),
        operands,
        _BY_QUERY,
    )
    kernel, extras = functools.partial(kernels.backward, static), [for_mixed, log_total, expected]
    (gradients,) = _call(
        kernel, interpret, scalars, operands, marks, extras, (operands,), (_BY_QUERY,), [sums]
    )
    return None, gradients, None


_fused.defvjp(_forward, _backward)


def _map_by_side(function: Callable[[Any, bool], Any], arrays: Any, by_query: Any) -> Any:
    return jax.tree.map(
        lambda side, array: None if array is None else function(array, side), by_query, arrays
    )


def _block(array: Any, by_query: bool) -> pl.BlockSpec:
    """A program gets one tile of a query-side array and all tiles of a key-side one. Heads share marks."""
    _, heads, tiles, *tile = array.shape
    return pl.BlockSpec(
        (None, None, None if by_query else tiles, *tile),
        lambda row, head, index, _: (row, head if heads > 1 else 0, index if by_query else 0, 0, 0),
    )


def _call(
    kernel: Callable[..., None],
    interpret: bool,
    scalars: Scalars,
    operands: Operands,
    marks: Marks,
    extras: list[Array],
    outputs: tuple,
    outputs_by_query: tuple,
    scratch: list[Any],
) -> tuple:
    inputs = (operands, marks, *extras)
    grid = pltpu.PrefetchScalarGridSpec(
        num_scalar_prefetch=1,
        grid=operands.content_query.shape[:3],
        in_specs=_map_by_side(_block, inputs, (_BY_QUERY, Marks(True, False), *[True] * len(extras))),
        out_specs=_map_by_side(_block, outputs, outputs_by_query),
        scratch_shapes=scratch,
    )
    return pl.pallas_call(
        kernel,
        out_shape=jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), outputs),
        grid_spec=grid,
        compiler_params=pltpu.CompilerParams(
            dimension_semantics=("parallel", "parallel", "arbitrary"), vmem_limit_bytes=_chip_bytes(operands)
        ),
        interpret=interpret,
    )(scalars, *inputs)


def _chip_bytes(operands: Operands) -> int:
    """A head's keys, values and band: twice as inputs, twice as gradients, and once as float32 sums."""
    by_key = jax.tree.leaves([operands.key, operands.value, operands.band])
    needed = _SPARE_CHIP_BYTES + sum(
        math.prod(array.shape[2:]) * (4 * array.dtype.itemsize + 4) for array in by_key
    )
    if needed > _MOST_CHIP_BYTES:
        raise InputError(
            f"config: execution.kernel=pallas keeps a head's keys on the chip, which would take "
            f"{needed >> 20} of {_MOST_CHIP_BYTES >> 20} MiB. Lower data.length or data.memory_length, "
            "or set execution.kernel=plain."
        )
    return needed
