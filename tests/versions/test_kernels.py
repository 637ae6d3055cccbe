"""Every module imports and every kernel lowers. `make test-jax` repeats this on other versions of JAX."""

import importlib
import pkgutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import structxl_jax
from structxl_jax.config import ModelConfig
from structxl_jax.models.encoder import Compute, Encoder
from structxl_jax.models.streams import Rows


def test_every_module_imports():
    for module in pkgutil.walk_packages(structxl_jax.__path__, "structxl_jax."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)


@pytest.mark.parametrize(
    ("kernel", "backbone"),
    [("pallas", "absolute"), ("pallas", "relative"), ("pallas", "rotary"), ("stock", "rotary")],
)
def test_a_kernel_and_its_gradient_lower_for_a_tpu(kernel, backbone):
    config = ModelConfig(backbone, layers=2, width=128, heads=2, inner_width=8)
    encoder = Encoder(config, 30, Compute(jnp.bfloat16, kernel=kernel))
    blank_BL = np.zeros((2, 256), np.int32)
    rows = Rows(blank_BL, blank_BL, blank_BL == 0)
    gradient = jax.jit(jax.grad(lambda params: encoder.apply(params, rows).content_BRD.sum()))
    traced = gradient.trace(jax.eval_shape(encoder.init, jax.random.key(0), rows))
    assert "tpu_custom_call" in traced.lower(lowering_platforms=("tpu",)).as_text()
