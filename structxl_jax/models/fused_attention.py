"""Attention with no scores in the device's memory: cuDNN on a GPU, and Splash on a TPU.

Both take any mask. Neither has dropout, or XLNet's relative terms.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from structxl_jax.models.attention import scaled_query
from structxl_jax.models.streams import UNSEEN_RANK, Block

_CUDNN_UNIT = 8  # so that a row of the mask is a multiple of 16 bytes
_LANES = 128
_SPLASH_BLOCKS = (512, 384, 256, _LANES)  # its default, the smallest, leaves a TPU waiting between blocks
_PADDING = -1  # the document number of padding, so that no text sees it


class Kernel(NamedTuple):
    name: str
    mix: Callable[[Array, Array, Array, Block], Array]  # may give anything finite where a query sees nothing
    skips_far_keys: bool  # in a local layer, where rows have no order
    is_deterministic: bool


def attend_fused(
    kernel: Kernel, query_BHQE: Array, key_BHKE: Array, value_BHKE: Array, block: Block
) -> Array:
    """What `attend` gives, except at padding."""
    keys = block.visible_BQK.shape[2]
    mixed_BHQE = kernel.mix(query_BHQE, key_BHKE[:, :, :keys], value_BHKE[:, :, :keys], block)
    if block.position_BQ is None:  # each token sees itself
        return mixed_BHQE
    # The first target of an order may see nothing. Any values that a kernel gave it could hold its answer.
    return jnp.where(block.visible_BQK.any(axis=2)[:, None, :, None], mixed_BHQE, 0)


def by_cudnn(query: Array, key: Array, value: Array, block: Block, interpret: bool = False) -> Array:
    """cuDNN knows no documents and no window to both sides, so it reads the whole mask."""
    query_BQHE = _padded(query, 2, 2).swapaxes(1, 2)
    key_BKHE, value_BKHE = (_padded(array, 2, _CUDNN_UNIT).swapaxes(1, 2) for array in (key, value))
    mask_B1QK = _whole_mask(block, 2, _CUDNN_UNIT)[:, None]
    mixed_BQHE = jax.nn.dot_product_attention(
        query_BQHE, key_BKHE, value_BKHE, mask=mask_B1QK, implementation="xla" if interpret else "cudnn"
    )
    return mixed_BQHE.swapaxes(1, 2)[:, :, : query.shape[2]]


def by_splash(query: Array, key: Array, value: Array, block: Block, interpret: bool = False) -> Array:
    """Rows with no order need only their documents' numbers. The others bring their masks."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash  # Pallas is slow to import

    scaled = scaled_query(query).astype(query.dtype)
    operands = [_padded(array, 2, _LANES) for array in (scaled, key, value)]
    shape = operands[0].shape[2], operands[1].shape[2]
    queries, keys = (next(size for size in _SPLASH_BLOCKS if length % size == 0) for length in shape)
    sizes = splash.BlockSizes(
        queries, keys, block_q_dkv=queries, block_kv_dkv=keys, use_fused_bwd_kernel=True
    )

    def one_row(mask: object, *row: object) -> Array:
        with jax.ensure_compile_time_eval():  # Splash makes an array of a flag, and later branches on it
            kernel = splash.make_splash_mha_single_device(mask, block_sizes=sizes, interpret=interpret)
        return kernel(*row)

    if block.is_unordered:
        rank_BK, _, document_BK = jnp.unstack(block.key_marks_BK3, axis=2)
        document_BK = _padded(jnp.where(rank_BK == UNSEEN_RANK, _PADDING, document_BK), 1, _LANES, _PADDING)
        reach = block.reach
        near = splash.LocalMask(shape, (reach, reach), offset=0) if reach else splash.FullMask(shape)
        mask = splash.MultiHeadMask([near] * query.shape[1])
        documents = splash.SegmentIds(document_BK, document_BK)
        mixed = jax.vmap(lambda *row: one_row(mask, *row))(*operands, documents)
    else:
        mixed = jax.vmap(one_row)(_whole_mask(block, _LANES, _LANES)[:, None], *operands)
    return mixed[:, :, : query.shape[2]]


KERNELS = {
    "gpu": Kernel("cuDNN", by_cudnn, skips_far_keys=False, is_deterministic=False),
    "tpu": Kernel("Splash", by_splash, skips_far_keys=True, is_deterministic=True),
}


def _whole_mask(block: Block, query_unit: int, key_unit: int) -> Array:
    """A query that sees nothing is shown the first key, which keeps its softmax finite."""
    visible_BQK = _padded(_padded(block.visible_BQK, 1, query_unit), 2, key_unit)
    return visible_BQK | (~visible_BQK.any(axis=2, keepdims=True) & (jnp.arange(visible_BQK.shape[2]) == 0))


def _padded(array: Array, axis: int, unit: int, filler: int = 0) -> Array:
    margins = [(0, -size % unit if place == axis else 0) for place, size in enumerate(array.shape)]
    return jnp.pad(array, margins, constant_values=filler)
