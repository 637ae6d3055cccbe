"""The Pallas kernel against the plain attention, interpreted. tests/training/test_plan.py compiles it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pltpu

from structxl_jax.config.keys import flatten
from structxl_jax.config.schema import ExecutionConfig, ModelConfig
from structxl_jax.errors import InputError
from structxl_jax.models import attention_kernels
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.encoder import Compute, Encoder
from structxl_jax.models.pretraining import PretrainingModel
from structxl_jax.models.streams import Memory, Rows
from structxl_jax.training.devices.placement import Placement
from tests.models.oracles import random_params
from tests.models.patching import patched_model

PIECES, WIDTH = 30, 32


def rounded_product(left, right, right_axis, product=attention_kernels._product):
    """The same product, for a CPU, which cannot multiply bfloat16 into float32 inside a loop."""
    narrowest = min(left.dtype, right.dtype, key=lambda dtype: dtype.itemsize)
    return product(*(operand.astype(narrowest).astype(jnp.float32) for operand in (left, right)), right_axis)


def outputs_and_gradients(backbone, length, reused, memory_length, compute):
    """Of one layer on three rows: whole, padded with half a memory and reversed, and with nothing to see."""
    random, is_relative = np.random.default_rng(0), backbone == "relative"
    config = ModelConfig(backbone, layers=1, width=WIDTH, heads=2, inner_width=8)
    params = random_params(PretrainingModel(config, PIECES, 0), deviation=0.3)["encoder"]
    rows = Rows(
        *(random.integers(0, high, (3, length)) for high in (PIECES, 2)),
        present_BL=np.arange(length) < np.array([[length], [length // 3], [0]]),
        rank_BL=random.integers(0, 9, (3, length)) if is_relative else None,
        backward_B=np.array([False, True, False]) if reused else None,
        reuse_length=reused,
    )
    state = random.normal(size=(3, 1, memory_length, WIDTH)).astype(compute.dtype)
    memory = Memory(state, np.array([memory_length, memory_length // 2, 0])) if memory_length else None
    direction = random.normal(size=(3, length, WIDTH))

    def loss(params):
        dropout = Dropout.seeded(0.2, jnp.uint32(5), jnp.arange(3))
        encoded = Encoder(config, PIECES, compute).apply(
            {"params": params}, rows, memory=memory, dropout=dropout
        )
        return (encoded.content_BRD * direction).sum(), encoded.content_BRD.astype(jnp.float32)

    gradients, outputs = jax.jit(jax.grad(loss, has_aux=True))(params)
    return jax.device_get(flatten(gradients) | {"outputs": outputs})


def gathered_roll(values, shift, axis, *, stride, stride_axis):
    """`pltpu.roll` as one gather. JAX interprets it as 128 separate rolls, which take seconds to compile."""
    assert (axis, stride_axis) == (1, 0)
    row, column = (jax.lax.broadcasted_iota(jnp.int32, values.shape, dimension) for dimension in (0, 1))
    return jnp.take_along_axis(values, (column - shift - stride * row) % values.shape[1], axis=1)


@pytest.mark.parametrize(
    ("backbone", "length", "reused", "memory_length", "dtype", "tolerance"),
    [
        ("relative", 384, 128, 256, jnp.float32, 1e-4),
        pytest.param("relative", 150, 0, 0, jnp.float32, 1e-4, marks=pytest.mark.full),
        pytest.param("relative", 210, 70, 45, jnp.bfloat16, 5e-2, marks=pytest.mark.full),
        ("absolute", 200, 0, 0, jnp.float32, 1e-4),
    ],
)
def test_outputs_and_gradients_match_with_the_same_dropout(
    backbone, length, reused, memory_length, dtype, tolerance
):
    # The cases with a memory have twice the kernels. The others keep JAX's roll.
    roll = gathered_roll if memory_length else pltpu.roll
    with patched_model(attention_kernels, "_product", rounded_product), patched_model(pltpu, "roll", roll):
        plain, fused = (
            outputs_and_gradients(backbone, length, reused, memory_length, Compute(dtype, kernel=kernel))
            for kernel in ("plain", "interpreted")
        )
    for name, expected in plain.items():
        # Softmax ignores a key's bias, so that gradient is rounding alone.
        assert np.linalg.norm(fused[name] - expected) <= tolerance * max(np.linalg.norm(expected), 1), name


def test_where_the_kernel_cannot_run_the_message_says_so():
    with pytest.raises(InputError, match="needs a TPU v5e, v5p or v6e, and this is a cpu"):
        Placement(ExecutionConfig(kernel="pallas"))
    for width, length, message in [(24, 128, "a multiple of 16"), (128, 16384, "keys on the chip")]:
        encoder = Encoder(ModelConfig("relative", 1, width, 1), PIECES, Compute(kernel="pallas"))
        rows = Rows(*(jax.ShapeDtypeStruct((1, length), kind) for kind in (int, int, bool)))
        with pytest.raises(InputError, match=message):
            jax.eval_shape(encoder.init, jax.random.key(0), rows)
