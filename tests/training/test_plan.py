import json
import math
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from structxl_jax.cli.main import main
from structxl_jax.config.schema import ExecutionConfig
from structxl_jax.config_files import load_pretrain_config
from structxl_jax.data.objectives.batches import blank_batch
from structxl_jax.jobs.pretrain import build_task, build_trainer
from structxl_jax.training import planning
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.devices.slices import GENERATIONS, Slice
from tests.processes import CHECKOUT


def test_a_name_counts_cores_or_chips_as_its_generation_does():
    names = ["v4-512", "v5p-128", "v5e-256", "v5litepod-16", "V6E-8"]
    assert [Slice.named(name).chips for name in names] == [256, 64, 256, 16, 8]
    for generation in GENERATIONS.values():
        assert all(
            math.prod(map(int, shape.split("x"))) == chips for chips, shape in generation.shapes.items()
        )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--topology=v5e-100"], "v5e-64, v5e-128"),
        (["--topology=5e-256"], "The TPUs are v4-N, v5e-N"),
        (["--topology=h100"], "N is the number of GPUs"),
        (["--topology=h100-12"], "a multiple of 8"),
        (["--topology=a100-40-4"], "a100-40gb-N, a100-80gb-N"),
        (["--topology=l4-1"], "The GPUs are a100-N"),
        (["--topology=H200-8", "--slices=2"], "--slices is for TPUs"),
        (["--topology=h100-8"], "`cuda13` extra"),
        (["--topology=v5e-4", "--utilization=40"], "such as 0.4"),
        (["--topology=v5e-4", "--slices=0"], "at least 1"),
        (["--topology=v5e-4", "--data=nowhere"], "no such token store"),
    ],
)
def test_wrong_input_is_refused_before_compiling(capsys, words, message):
    assert main(["plan", "--config=bert:tiny", *words]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("weights", "row", "remedy"),
    [
        (20, 10, ExecutionConfig(accumulation=4)),
        (20, 100, ExecutionConfig(accumulation=4, remat="layer")),
        (200, 1, ExecutionConfig(fsdp=4)),
        (90, 200, ExecutionConfig(accumulation=16, remat="layer", fsdp=4)),
        (500, 1, None),
        (20, 2000, None),
    ],
)
def test_the_remedy_is_the_cheapest_kind_that_fits(monkeypatch, weights, row, remedy):
    """A chip holds 100, and has 16 rows. Rematerialization leaves an eighth of what a row needs."""

    def build(execution):
        placement = SimpleNamespace(execution=execution, device_count=4)
        return SimpleNamespace(placement=placement, train=SimpleNamespace(batch_size=64)), None

    def measure(trainer, *_):
        execution = trainer.placement.execution
        state = weights / execution.fsdp
        needed = state + 16 / execution.accumulation * row / (8 if execution.remat == "layer" else 1)
        return planning.Fit(needed <= 100, needed, state)

    monkeypatch.setattr(planning, "measure", measure)
    trainer, _ = build(ExecutionConfig())
    result = planning.find_remedy(build, trainer, measure(trainer), 100, 4)
    assert (result and result[0]) == remedy


def plan(*words, module="structxl_jax"):
    """In a process of its own, since the TPU compiler cannot be unloaded."""
    pytest.importorskip("libtpu")
    command = [sys.executable, "-m", module, "plan", "--json", *words]
    ended = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout), ended.stderr


@pytest.mark.full
def test_the_step_compiles_for_two_small_slices(store):
    words = ["--config=structbert:tiny", "--config.model.layers=1", "--config.execution.fsdp=2"]
    result, _ = plan(*words, "--topology=v5e-4", "--slices=2", f"--data={store}", "--utilization=0.5")
    assert result["fits"] and result["chips"] == 8
    assert (
        12 * result["parameters"] / 2
        < result["state_bytes"]
        < result["hbm_bytes"]
        < result["hbm_limit_bytes"]
    )
    assert result["run_hours"] == pytest.approx(2000 * result["flops_per_step"] / (8 * 197e12 * 0.5) / 3600)


@pytest.mark.full
@pytest.mark.parametrize(
    ("recipe", "topology"), [("structxl2", "v5e-4"), ("modernbert", "v5p-8"), ("structbert", "v6e-4")]
)
def test_the_sharded_step_compiles_with_splash(recipe, topology):
    keys = ["execution.kernel=stock", "execution.fsdp=2", "model.heads=2", "train.batch_size=4"]
    words = [f"--config={recipe}:tiny", "--vocab-size=256", *(f"--config.{key}" for key in keys)]
    assert plan(*words, f"--topology={topology}")[0]["fits"]


def test_the_step_lowers_for_cuda_in_bfloat16():
    keys = {"model.layers": 2, "execution.fsdp": 2, "execution.accumulation": 2}
    config = load_pretrain_config("structxl:tiny", keys)
    placement = Placement(config.execution)
    placement.platform = "gpu"
    trainer = build_trainer(build_task(config, np.zeros(50, np.float32), "gpu"), placement)
    program = trainer.trace(blank_batch(config, 1)).lower(lowering_platforms=("cuda",)).as_text()
    assert re.search(r"dot_general.*xbf16>", program)


@pytest.mark.full
def test_a_step_that_does_not_fit_names_the_setting_that_does():
    words = ["--config=bert:tiny", "--config.train.batch_size=4096", "--topology=v5e-4"]
    assert plan(*words, module="tests.training.greedy_plan")[0]["fits"]
    result, report = plan(*words, "--config.execution.fit=false", module="tests.training.greedy_plan")
    assert not result["fits"] and result["hbm_bytes"] > result["hbm_limit_bytes"] > result["remedy_hbm_bytes"]
    assert f"--config.execution.accumulation={result['remedy']['execution.accumulation']}" in report
