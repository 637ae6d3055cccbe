"""`pretrain --from`"""

import json
import shutil

import pytest

import structxl_jax
from tests.interop.folders import command, refusal, write_numbered_store

KEYS = {
    "model.layers": 1,
    "model.width": 32,
    "model.inner_width": 48,
    "data.length": 16,
    "data.reuse_length": 8,
    "data.memory_length": 8,
}
KEYS |= {"train.batch_size": 4, "train.log_every": 10, "train.eval_every": 0, "train.checkpoint_every": 100}
KEYS |= {"train.steps": 200, "heldout.windows": 8, "execution.devices": 1}


def losses(run):
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return {line["step"]: (line["loss"], line.get("learning_rate")) for line in lines}


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parent")
    store = write_numbered_store(folder / "store")
    result = structxl_jax.pretrain("structxl2:tiny", store, folder / "run", overrides=KEYS)
    return (
        ["pretrain", "--config", "structxl2:tiny", "--data", store, "--config.execution.devices=1"],
        folder / "run",
        result,
    )


def test_with_no_change_it_repeats_the_parents_losses(parent, tmp_path, capsys):
    start, run, result = parent
    assert command(capsys, *start, "--from", run / "checkpoints/100", "--workdir", tmp_path)[1] == result
    assert losses(tmp_path) == {step: logged for step, logged in losses(run).items() if step > 100}
    assert command(capsys, "report", tmp_path, "--out", tmp_path / "page.html")[0] == 0


@pytest.mark.full
def test_it_trains_for_longer_on_longer_rows_and_then_needs_no_parent(parent, tmp_path, capsys):
    start, run, result = parent
    copy = shutil.copytree(run, tmp_path / "parent")
    longer = [*start, "--from", copy, "--workdir", tmp_path / "child", "--config.train.steps=210"]
    longer += ["--config.data.length=32", "--config.data.memory_length=12"]
    _, child, _ = command(capsys, *longer)
    assert list(losses(tmp_path / "child")) == [210]
    assert 1.05 * result["flops"] < child["flops"] < 1.15 * result["flops"]
    shutil.rmtree(copy)
    assert command(capsys, *longer)[1] == child


def test_wrong_ways_to_go_on_name_the_right_one(parent, tmp_path, capsys):
    start, run, _ = parent
    assert f"--from {run}" in refusal(capsys, *start, "--workdir", run, "--config.train.steps=300")
    start = [*start, "--workdir", tmp_path / "new"]
    assert "counts the 200 steps" in refusal(capsys, *start, "--from", run)
    assert "model.layers is 5" in refusal(capsys, *start, "--from", run, "--config.model.layers=5")
    assert "Choose from the steps 100, 200" in refusal(capsys, *start, "--from", run / "checkpoints/7")
    assert not (tmp_path / "new").exists()
    start[2] = "structxl2"
    said = command(capsys, *start, "--init", run, "--config.train.steps=0", "--config.heldout.windows=8")[2]
    assert "give --from in the place of --init" in said
