"""The real command and a small real model, with dropout and memory on."""

import os
import signal
import subprocess
import sys

import pytest

from structxl_jax.cli.main import main
from structxl_jax.jobs.progress import _Lines
from structxl_jax.training.runs.run import Run
from tests.processes import wait_until
from tests.training.small_runs import logged, parameter_bytes, pretrain_words


@pytest.mark.full
def test_a_run_killed_with_sigkill_ends_bit_for_bit_as_an_uninterrupted_one(store, tmp_path):
    calm, killed = tmp_path / "calm", tmp_path / "killed"
    settings = {
        "train.steps": 100,
        "train.checkpoint_every": 15,
        "train.log_every": 4,
        "execution.devices": 1,
    }
    assert main(pretrain_words(store, calm, settings)) == 0

    words = pretrain_words(store, killed, settings)
    with subprocess.Popen([sys.executable, "-m", "structxl_jax", *words]) as victim:
        try:
            wait_until(lambda: (killed / "checkpoints" / "15").exists() or victim.poll() is not None)
        finally:
            victim.kill()
    assert victim.returncode == -signal.SIGKILL
    assert main(words) == 0

    assert 0 < logged(killed, "starts.jsonl")[1]["step"] < 100
    assert "carry/state_BNMD" in Run(killed).checkpoints.record(90)["arrays"]
    assert parameter_bytes(killed) == parameter_bytes(calm)
    assert logged(killed) == logged(calm)


@pytest.mark.full
def test_a_run_stopped_on_four_devices_goes_on_with_two_then_one(store, tmp_path, monkeypatch):
    def pretrain(name, **execution):
        settings = {"train.steps": 12} | {f"execution.{key}": value for key, value in execution.items()}
        return main(pretrain_words(store, tmp_path / name, settings))

    def numbers(line):
        return {key: value for key, value in line.items() if value is not None}

    def signal_at_two_and_six(self, step):
        if step in (2, 6):
            os.kill(os.getpid(), signal.SIGTERM)

    assert pretrain("calm", devices=1) == 0
    monkeypatch.setattr(_Lines, "_show_step", signal_at_two_and_six)
    assert [
        pretrain("moved", devices=4, fsdp=2),
        pretrain("moved", devices=2),
        pretrain("moved", devices=1),
    ] == [42, 42, 0]

    starts = logged(tmp_path / "moved", "starts.jsonl")
    assert [(start["step"], start["devices"], start["exact"]) for start in starts] == [
        (0, 4, True),
        (5, 2, True),
        (9, 1, True),
    ]
    for line, expected in zip(logged(tmp_path / "moved"), logged(tmp_path / "calm"), strict=True):
        assert numbers(line) == pytest.approx(numbers(expected), rel=1e-5)
