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
    kernel, reach = functools.partial(by_splash, local_reach), local_reach or LENGTH
    (block,) = Visibility(ROWS, 0, None).content()
    is_near_LL = abs(np.arange(LENGTH) - np.arange(LENGTH)[:, None]) <= reach
    direction, *operands = jnp.asarray(
        np.random.default_rng(0).normal(size=(4, 2, 2, LENGTH, 64)), jnp.float32
    )

    def results(mix):
        mixed, backward = jax.vjp(lambda *own: mix(*own) * ROWS.present_BL[:, None, :, None], *operands)
        return np.stack([mixed, *backward(direction)])

    near = block.replace(visible_BQK=block.visible_BQK & is_near_LL)
    expected = results(lambda *own: attend(*own, near, None, Dropout.seeded(0, jnp.uint32(0), jnp.arange(2))))
    found = results(functools.partial(on_tiles, functools.partial(kernel, interpret=True), block))
    np.testing.assert_allclose(found, expected, atol=1e-4)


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
