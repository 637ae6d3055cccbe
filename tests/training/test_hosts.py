"""Real processes, joined on loopback by the local launcher."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from structxl_jax.cli.main import main
from structxl_jax.errors import StructXLError
from structxl_jax.training.devices import hosts
from tests.processes import CHECKOUT, PATIENCE_SECONDS
from tests.training.small_runs import logged, pretrain_words
from tests.training.toy import lines_of

# Several commands in one pair of processes, which then import and connect only once.
COMMANDS = """
import json, sys
from structxl_jax.cli.main import main
sys.exit(any(main([*words, "--json"]) for words in json.loads(sys.argv[1])))
"""


@pytest.fixture(autouse=True)
def quick_starts(monkeypatch):
    """These processes spend their time compiling."""
    monkeypatch.setenv("XLA_FLAGS", os.environ.get("XLA_FLAGS") or "--xla_backend_optimization_level=0")
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def launch(*arguments, devices):
    """Runs Python with these arguments on two hosts."""
    options = ["--processes=2", f"--cpu-devices={devices}", "--max-restarts=0", "--restart-delay=0"]
    command = [sys.executable, CHECKOUT / "launch/local.py", *options, "--", sys.executable, *arguments]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=PATIENCE_SECONDS)


@pytest.mark.full
def test_a_signal_to_one_host_stops_both_at_one_checkpoint_and_the_launcher_goes_on(tmp_path, reference):
    settings = json.dumps({"execution.devices": 0, "execution.strategy": "pmap"})
    ended = launch("-m", "tests.training.toy_command", tmp_path, settings, devices=2)
    assert (ended.returncode, ended.stderr.count("exited 42")) == (0, 2), ended.stderr
    starts = lines_of(tmp_path, "starts.jsonl")
    assert [(start["step"] > 0, start["processes"]) for start in starts] == [(False, 2), (True, 2)]
    for line, expected in zip(logged(tmp_path), logged(reference), strict=True):
        assert line == pytest.approx(expected, rel=1e-4)


@pytest.mark.full
def test_two_processes_with_two_devices_each_give_the_single_process_losses(store, tmp_path, capsys):
    settings = {"train.steps": 6, "train.batch_size": 8, "model.dropout": 0}
    assert (
        main([*pretrain_words(store, tmp_path / "one", settings | {"execution.devices": 1}), "--json"]) == 0
    )
    alone = json.loads(capsys.readouterr().out)

    sharded = settings | {"execution.fsdp": 2, "execution.accumulation": 2, "execution.data_workers": 1}
    commands = [
        pretrain_words(store, tmp_path / "two", sharded),
        ["evaluate", "--config=heldout", f"--data={store}", f"--model={tmp_path / 'one'}"],
        ["export", f"--model={tmp_path / 'two'}", f"--out={tmp_path / 'export'}"],
    ]
    ended = launch("-c", COMMANDS, json.dumps(commands), devices=2)
    assert ended.returncode == 0, ended.stderr
    trained, evaluated, exported = map(json.loads, ended.stdout.splitlines())
    assert trained == pytest.approx(alone, rel=1e-4)
    assert ended.stderr.count("step 6/6  loss") == 1
    for line, expected in zip(logged(tmp_path / "two"), logged(tmp_path / "one"), strict=True):
        assert line == pytest.approx(expected, rel=1e-4)
    del alone["flops"]  # of training
    assert evaluated == pytest.approx(alone, rel=1e-4)
    assert exported["step"] == 6


@pytest.mark.full
def test_a_refusal_on_the_first_host_ends_every_host_with_its_message(store, tmp_path):
    (tmp_path / "thesis.txt").touch()
    ended = launch("-m", "structxl_jax", *pretrain_words(store, tmp_path, {}), devices=1)
    assert ended.returncode == 2
    assert "is not empty" in ended.stderr and "Traceback" not in ended.stderr


@pytest.mark.parametrize("processes", [1, 2])
def test_joined_hosts_wait_half_an_hour_connect_at_once_and_keep_no_compilation_cache(
    tmp_path, monkeypatch, processes
):
    joined, settings = {}, {}
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("STRUCTXL_COORDINATOR", "first:1")
    monkeypatch.setenv("STRUCTXL_PROCESS_COUNT", str(processes))
    monkeypatch.setenv("STRUCTXL_PROCESS_ID", "0")
    fake = SimpleNamespace(
        config=SimpleNamespace(values={"jax_compilation_cache_dir": None}, update=settings.__setitem__),
        distributed=SimpleNamespace(
            initialize=lambda *_, **options: joined.update(options), is_initialized=lambda: bool(joined)
        ),
        process_count=lambda: processes,
        process_index=lambda: 0,
    )
    monkeypatch.setattr(hosts, "jax", fake)
    monkeypatch.setattr(hosts, "_keep_standard_output_for_python", lambda: None)
    monkeypatch.setattr(hosts, "gather", (gathered := []).append)
    hosts.start_jax()
    assert gathered, "hosts must connect while none is late"
    assert ("jax_compilation_cache_dir" in settings) == (processes == 1)
    assert joined.get("initialization_timeout") == (1800 if processes == 2 else None)


@pytest.mark.parametrize(
    ("variables", "message", "exit_code"),
    [
        ({"STRUCTXL_EXPECT_PLATFORM": "tpu"}, "runs on cpu", 1),
        ({"STRUCTXL_EXPECT_PLATFORM": "cpu", "STRUCTXL_EXPECT_DEVICES": "256"}, "finds 8 devices", 1),
        ({"STRUCTXL_DISTRIBUTED": "yes"}, "Set it to auto", 2),
        ({"STRUCTXL_COORDINATOR": "127.0.0.1:1"}, "STRUCTXL_PROCESS_COUNT", 2),
    ],
)
def test_an_environment_that_is_not_as_promised_is_refused(monkeypatch, variables, message, exit_code):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(StructXLError, match=message) as failure:
        hosts.start_jax()
    assert failure.value.exit_code == exit_code
