"""A short pass over what depends most on JAX's version. `make test-jax` runs it on other versions."""

import importlib
import math
import pkgutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import structxl_jax
from structxl_jax.config import ModelConfig
from structxl_jax.models.encoder import Compute, Encoder
from structxl_jax.models.streams import Rows
from tests.processes import CHECKOUT
from tests.released.commands import keys, run, working_copy
from tests.released.v7aadd73.commands import FIXTURES

RECIPES = sorted(file.stem for file in (CHECKOUT / "configs" / "pretrain").glob("*.py"))
TWO_STEPS = keys("execution.devices=2", "train.steps=2", "train.batch_size=4")


@pytest.fixture(autouse=True)
def inputs(tmp_path):
    with working_copy(tmp_path, FIXTURES):
        yield


def test_every_module_imports():
    for module in pkgutil.walk_packages(structxl_jax.__path__, "structxl_jax."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_trains_and_is_evaluated_on_two_devices(recipe):
    small = keys("data.length=32", "model.width=16", "heldout.windows=8")
    result = run(f"pretrain --config {recipe}:tiny --data store --workdir new {TWO_STEPS} {small}")
    assert result["step"] == 2
    assert math.isfinite(result["token_loss"])


@pytest.mark.parametrize(("task", "data"), [("tag", "entities.conll"), ("embed", "pairs.jsonl")])
def test_a_task_is_tuned_and_scored_on_two_devices(task, data):
    small = keys("data.length=32", "data.buckets=1")
    command = f"finetune --config {task} --data {data} --init structxl2-export --workdir new"
    assert run(f"{command} {TWO_STEPS} {small}")["steps"] == 2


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
