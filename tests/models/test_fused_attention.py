"""The fused kernels against the plain attention. tests/versions/ lowers them for their hardware."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from structxl_jax.config.schema import ModelConfig
from structxl_jax.models.attention import attend
from structxl_jax.models.backbones.network import Compute, network_of
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.fused_attention import KERNELS, attend_fused
from structxl_jax.models.streams import Memory, Rows, Visibility
from tests.models.kernels import INTERPRETED

LENGTH, MEMORY = 150, 5
_BLANK = np.zeros((2, LENGTH), np.int32)
_RANDOM = np.random.default_rng(0)
PACKED = Rows(
    _BLANK,
    _BLANK,
    np.arange(LENGTH) < np.array([[LENGTH], [90]]),
    document_BL=_BLANK + np.arange(LENGTH) // 70,
)
ORDERED = PACKED.replace(rank_BL=_RANDOM.permuted(_BLANK + np.arange(LENGTH), axis=1))
# The first target of the first row is also the first of the order, so it sees nothing.
TARGETS = np.concatenate([ORDERED.rank_BL[:, :90].argmin(axis=1)[:, None], [[3, 40], [80, 9]]], axis=1)
TARGETS[0, 0] = ORDERED.rank_BL[0].argmin()


def with_memory():
    memory = Memory(np.zeros((2, 1, MEMORY, 1)), np.array([MEMORY, 2]))
    return Visibility(ORDERED.replace(reuse_length=20), memory).content()[1]


BLOCKS = {
    "masked": lambda: Visibility(PACKED).content()[0],
    "permuted": lambda: Visibility(ORDERED).content()[0],
    "targets": lambda: Visibility(ORDERED).scattered(TARGETS[:, :0], TARGETS),
    "memory": with_memory,
}


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def results(kernel, rows, reach):
    block = BLOCKS[rows]()
    _, queries, keys = block.visible_BQK.shape
    block = block.within(reach, keys - LENGTH) if reach else block
    random = np.random.default_rng(0)
    direction, *operands = (random.normal(size=(2, 2, size, 64)) for size in (queries, queries, keys, keys))
    present = jnp.take_along_axis(PACKED.present_BL, block.positions, axis=1)[:, None, :, None]

    def mixed(*operands):
        if kernel is None:
            return attend(*operands, block, Dropout.off()) * present
        return attend_fused(INTERPRETED[kernel], *operands, block) * present

    outputs, backward = jax.vjp(mixed, *operands)
    return outputs, *backward(jnp.asarray(direction))


@pytest.mark.parametrize("kernel", INTERPRETED)
@pytest.mark.parametrize(
    ("rows", "reach"), [("masked", None), ("masked", 9), ("permuted", None), ("targets", 9), ("memory", 30)]
)
def test_outputs_and_gradients_match_the_plain_attention(kernel, rows, reach):
    for ours, expected in zip(results(kernel, rows, reach), results(None, rows, reach), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize("kernel", INTERPRETED)
def test_a_target_that_sees_nothing_gets_no_value(kernel):
    mixed_BHQE = results(kernel, "targets", 9)[0]
    assert not mixed_BHQE[0, :, 0].any() and mixed_BHQE[0, :, 1].all()


@pytest.mark.parametrize(
    ("platform", "length", "rows", "is_fused"),
    [
        ("gpu", 1024, "masked", True),
        ("gpu", 1088, "masked", False),
        ("tpu", 1088, "masked", True),
        ("tpu", 1088, "permuted", False),
    ],
)
def test_a_local_layer_of_a_long_row_never_scores_all_keys(platform, length, rows, is_fused):
    calls = []
    kernel = KERNELS[platform]._replace(mix=lambda query, *_: calls.append(query.shape) or query)
    network = network_of(ModelConfig("rotary", 1, 16, 2), Compute(kernel=kernel))

    def local_attention(blank_BL, vector_BHLE):
        batch = Rows(blank_BL, blank_BL, blank_BL == 0, rank_BL=blank_BL if rows == "permuted" else None)
        (block,) = Visibility(batch).content()
        return network._attention_for(block, 64, 0)(*[vector_BHLE] * 3, block, Dropout.off())

    jax.eval_shape(local_attention, np.zeros((1, length), np.int32), np.zeros((1, 2, length, 8), np.float32))
    assert bool(calls) == is_fused
