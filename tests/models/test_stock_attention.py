"""Splash against the plain attention, interpreted. tests/versions/ lowers it for a TPU."""

import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from structxl_jax.config.schema import ExecutionConfig, ModelConfig, PretrainConfig
from structxl_jax.errors import InputError
from structxl_jax.models.attention import attend
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.encoder import Compute, Encoder
from structxl_jax.models.stock_attention import by_splash, on_tiles
from structxl_jax.models.streams import Rows, Visibility
from structxl_jax.tasks.compute import compute_for
from structxl_jax.training.devices.placement import Placement

LENGTH = 150
_BLANK = np.zeros((2, LENGTH), np.int32)
ROWS = Rows(
    _BLANK,
    _BLANK,
    np.arange(LENGTH) < np.array([[LENGTH], [90]]),
    document_BL=_BLANK + np.arange(LENGTH) // 70,
)


@pytest.mark.parametrize("local_reach", [None, 9])
def test_outputs_and_gradients_match_on_packed_and_padded_rows(local_reach):
    is_near_LL = abs(np.arange(LENGTH) - np.arange(LENGTH)[:, None]) <= (local_reach or LENGTH)
    direction, *operands = np.random.default_rng(0).normal(size=(4, 2, 2, LENGTH, 64)).astype(np.float32)

    def plain(block, *operands):
        return attend(*operands, block.replace(visible_BQK=block.visible_BQK & is_near_LL), Dropout.off())

    def results(attention, direction, *operands):
        (block,), present = Visibility(ROWS).content(), ROWS.present_BL[:, None, :, None]
        mixed, backward = jax.vjp(lambda *operands: attention(block, *operands) * present, *operands)
        return mixed, *backward(direction)

    splash = functools.partial(on_tiles, functools.partial(by_splash, local_reach, interpret=True))
    ours, expected = (
        jax.jit(results, static_argnums=0)(way, direction, *operands) for way in (splash, plain)
    )
    np.testing.assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "rate", "cause"),
    [(ROWS.replace(rank_BL=_BLANK), 0, "no factorization order"), (ROWS, 0.1, "no dropout")],
)
def test_what_splash_cannot_do_is_refused(rows, rate, cause):
    encoder = Encoder(ModelConfig("rotary", 2, 128, 2, 8), 30, Compute(kernel="stock"))
    dropout = Dropout.seeded(rate, jnp.uint32(0), jnp.arange(2))
    with pytest.raises(InputError, match=cause):
        jax.eval_shape(lambda: encoder.init(jax.random.key(0), rows, dropout=dropout))


@pytest.mark.parametrize(
    ("kernel", "model", "cause"),
    [
        ("stock", ModelConfig(), "needs the rotary backbone"),
        ("pallas", ModelConfig(distance_buckets=32), "bias"),
    ],
)
def test_a_kernel_that_a_model_would_not_use_is_refused(kernel, model, cause):
    with pytest.raises(InputError, match=cause):
        compute_for(PretrainConfig(model=model, execution=ExecutionConfig(kernel=kernel)), "tpu")


def test_a_gpu_refuses_splash():
    gpu = mock.Mock(platform="gpu", device_kind="NVIDIA H100", process_index=0)
    with (
        mock.patch("structxl_jax.training.devices.placement.Mesh"),
        pytest.raises(InputError, match="needs a TPU"),
    ):
        Placement(ExecutionConfig(kernel="stock"), [gpu])
