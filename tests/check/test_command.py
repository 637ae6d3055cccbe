import json
import multiprocessing
import tempfile
import time
from pathlib import Path

import pytest

import structxl_jax
from structxl_jax.cli.main import main
from structxl_jax.config.backbones import BACKBONES
from structxl_jax.jobs.checks import gradients, supervisor
from structxl_jax.jobs.checks.request import Message
from structxl_jax.jobs.checks.results import Report

QUICK = Path(__file__).with_name("quick_config.py")


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Runs the command, and sees that it leaves nothing behind."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)

    def run(*words):
        code = main(["check", "--json", *words])
        printed = capsys.readouterr()
        assert not list(tmp_path.iterdir())
        return code, json.loads(printed.out or "null"), printed.err

    return run


def statuses(result):
    return {check["name"]: check["status"] for check in result["checks"]}


@pytest.mark.full
def test_every_check_passes(check, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    monkeypatch.setattr(gradients, "_SIZES", gradients._SIZES)  # put back after the config has changed it
    code, result, table = check("--minutes=60", "--vocab-size=64", f"--config={QUICK}")
    names = ["speed", "learning", "resume", "embedding", *(f"slope {backbone}" for backbone in BACKBONES)]
    names += [f"gradient {name} {dtype} plain" for name in BACKBONES for dtype in ("float32", "bfloat16")]
    assert statuses(result) == dict.fromkeys(names, "passed"), table
    assert (code, result["passed"], result["complete"]) == (0, True, True)
    assert (result["device_kind"], result["devices"], result["utilization"]) == ("cpu", 1, None)
    assert result["tokens_per_second"] > 0 < result["peak_memory_bytes"]


def test_a_crash_fails_its_check_and_the_others_go_on(check, monkeypatch, tmp_path):
    monkeypatch.setattr(supervisor, "WORKER", "tests.check.scripted_worker")
    code, result, table = check("--workdir", str(tmp_path))
    assert statuses(result) == {"before": "passed", "fatal": "failed", "after": "passed"}
    assert (code, result["passed"]) == (1, False)
    assert "execution.accumulation" in table
    assert "after passed error 0.25 0.5" in " ".join(table.split())


def test_with_no_time_nothing_has_passed(check):
    code, result, table = check("--minutes=0.002")
    assert (code, result["passed"], result["complete"]) == (1, False, False)
    assert set(statuses(result).values()) == {"skipped"}
    assert result["tokens_per_second"] is None
    assert "INCOMPLETE" in table


def test_the_python_function_returns_the_commands_result(check):
    result = structxl_jax.check(minutes=0.002)
    assert statuses(result) == statuses(check("--minutes=0.002")[1]) and not result["passed"]


@pytest.mark.parametrize(("left", "patience", "status"), [(0, 240, "skipped"), (240, 0, "failed")])
def test_a_silent_check_is_skipped_at_the_limit_and_fails_once_it_has_hung(left, patience, status):
    ours, theirs = multiprocessing.Pipe()
    theirs.send(Message(planned=("stuck",), began="stuck"))
    report = Report()
    supervisor._follow(None, ours, report, [], time.monotonic() + left, patience)
    assert report.results["stuck"].status == status


def test_a_host_that_is_stopped_on_time_does_not_fail_the_others():
    ours, theirs = multiprocessing.Pipe()
    theirs.send(Message(began="last", deadline=time.monotonic()))
    theirs.close()
    report = Report()
    supervisor._follow(None, ours, report, [], time.monotonic() + 100, 240)
    assert report.results["last"].status == "skipped"


@pytest.mark.parametrize(
    "word",
    ["--minutes=0", "--minutes=nan", "--vocab-size=1", "--workdir=absent", "--config=absent", "--config.x=1"],
)
def test_wrong_input_is_refused_before_any_check(check, word):
    code, result, message = check(word)
    assert (code, result) == (2, None)
    assert message.startswith("error:")
