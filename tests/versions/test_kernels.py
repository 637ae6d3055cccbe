"""Every module imports and every kernel lowers. `make test-jax` repeats this on other versions of JAX."""

import importlib
import pkgutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import structxl_jax
from structxl_jax.config.schema import ExecutionConfig, ModelConfig
from structxl_jax.data.objectives.batches import blank_batch
from structxl_jax.jobs.checks.miniature import FOR_STOCK_KERNEL, VOCAB_SIZE, miniature_config
from structxl_jax.jobs.pretrain import build_task, build_trainer
from structxl_jax.models.encoder import Compute, Encoder
from structxl_jax.models.streams import Rows
from structxl_jax.training.devices.placement import Placement


def test_every_module_imports():
    for module in pkgutil.walk_packages(structxl_jax.__path__, "structxl_jax."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)


@pytest.mark.parametrize(
    ("kernel", "backbone"),
    [("pallas", "absolute"), ("pallas", "relative"), ("pallas", "rotary"), ("stock", "rotary")],
)
def test_a_kernel_and_its_gradient_lower_for_a_tpu(kernel, backbone):
    config = ModelConfig(backbone, layers=1, width=128, heads=2, inner_width=8)
    encoder = Encoder(config, 30, Compute(jnp.bfloat16, kernel=kernel))
    blank_BL = np.zeros((2, 256), np.int32)
    rows = Rows(blank_BL, blank_BL, blank_BL == 0)
    gradient = jax.jit(jax.grad(lambda params: encoder.apply(params, rows).content_BRD.sum()))
    traced = gradient.trace(jax.eval_shape(Encoder(config, 30).init, jax.random.key(0), rows))
    assert "tpu_custom_call" in traced.lower(lowering_platforms=("tpu",)).as_text()


@pytest.mark.full
def test_the_step_with_which_check_tries_splash_lowers_for_a_tpu():
    keys = {**FOR_STOCK_KERNEL, "data.length": 160, "execution.kernel": "stock"}
    config = miniature_config("rotary", ExecutionConfig(devices=1), 2, keys)
    task = build_task(config, np.zeros(VOCAB_SIZE, np.float32), "tpu")
    trainer = build_trainer(task, Placement(ExecutionConfig(devices=2)))
    program = trainer.trace(blank_batch(config, 2)).lower(lowering_platforms=("tpu",))
    assert "tpu_custom_call" in program.as_text()
