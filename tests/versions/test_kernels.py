"""Every module imports and Splash lowers. `make test-jax` repeats this on other versions of JAX."""

import importlib
import pkgutil

import numpy as np
import pytest

import structxl_jax
from structxl_jax.config.schema import ExecutionConfig
from structxl_jax.data.objectives.batches import blank_batch
from structxl_jax.jobs.checks.miniature import FOR_STOCK_KERNEL, VOCAB_SIZE, miniature_config
from structxl_jax.jobs.pretrain import build_task, build_trainer
from structxl_jax.training.devices.placement import Placement


def test_every_module_imports():
    for module in pkgutil.walk_packages(structxl_jax.__path__, "structxl_jax."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)


@pytest.mark.parametrize(
    ("backbone", "tokens"), [("absolute", "masked"), ("rotary", "masked"), ("rotary", "permutation")]
)
def test_the_step_with_which_check_tries_splash_lowers_for_a_tpu(backbone, tokens):
    keys = {**FOR_STOCK_KERNEL, "data.length": 160, "execution.kernel": "stock", "objective.tokens": tokens}
    config = miniature_config(backbone, ExecutionConfig(devices=1), 2, keys)
    task = build_task(config, np.zeros(VOCAB_SIZE, np.float32), "tpu")
    trainer = build_trainer(task, Placement(ExecutionConfig(devices=2)))
    program = trainer.trace(blank_batch(config, 2)).lower(lowering_platforms=("tpu",))
    assert "tpu_custom_call" in program.as_text()
