"""Two steps of each recipe, with evaluation. Only `make test-jax` runs them, on other versions of JAX."""

import math

import pytest

from tests.processes import CHECKOUT
from tests.released.commands import keys, run, working_copy
from tests.released.v7aadd73.commands import FIXTURES

RECIPES = sorted(file.stem for file in (CHECKOUT / "configs" / "pretrain").glob("*.py"))
# The last layer runs only where it is read, so one recipe of each backbone gets a layer before it.
LAYERS = {"bert": 2, "xlnet": 2, "modernbert": 2}
EXECUTION = {"modernbert": keys("execution.fsdp=2"), "structxl2": keys("execution.strategy=pmap")}
TWO_STEPS = keys("execution.devices=2", "train.steps=2", "train.batch_size=4")


@pytest.fixture(autouse=True)
def inputs(tmp_path):
    with working_copy(tmp_path, FIXTURES):
        yield


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_trains_and_is_evaluated_on_two_devices(recipe):
    small = keys(
        "data.length=32", "model.width=16", f"model.layers={LAYERS.get(recipe, 1)}", "heldout.windows=8"
    )
    command = f"pretrain --config {recipe}:tiny --data store --workdir new"
    result = run(f"{command} {TWO_STEPS} {small} {EXECUTION.get(recipe, '')}")
    assert result["step"] == 2
    assert math.isfinite(result["token_loss"])


@pytest.mark.parametrize(("task", "data"), [("tag", "entities.conll"), ("embed", "pairs.jsonl")])
def test_a_task_is_tuned_and_scored_on_two_devices(task, data):
    small = keys("data.length=32", "data.buckets=1")
    command = f"finetune --config {task} --data {data} --init structxl2-export --workdir new"
    assert run(f"{command} {TWO_STEPS} {small}")["steps"] == 2
