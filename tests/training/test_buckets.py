import importlib.util
import json
import os
import sys
from pathlib import Path

import pytest

from structxl_jax.errors import InputError
from structxl_jax.files.paths import open_path
from tests.launch import offline
from tests.processes import CHECKOUT


def run_offline(folder, *words):
    pytest.importorskip("gcp_storage_emulator")
    offline.require()
    inherited = ("JAX_COMPILATION_CACHE_DIR", "JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "XLA_FLAGS")  # for speed
    variables = [f"PYTHONPATH={CHECKOUT}", *(f"{name}={os.environ[name]}" for name in inherited)]
    command = ["env", *variables, sys.executable, "-m", *words]
    return offline.run(command, home=folder).stdout


@pytest.mark.full
def test_runs_and_commands_on_an_emulated_bucket(tmp_path):
    tests = Path(__file__).with_name("on_a_bucket.py")
    assert " passed" in run_offline(tmp_path, "pytest", tests, f"--basetemp={tmp_path / 'tests'}")


@pytest.mark.full
def test_a_short_fault_drill_on_a_bucket_ends_with_the_uninterrupted_run(tmp_path):
    result = json.loads(run_offline(tmp_path, "benchmarks.fault_drill", "--faults=4"))
    assert result["same_parameters"] and result["same_log"] and result["none_damaged"]
    assert result["resumed_from"][-1] > 0


def test_storage_that_cannot_be_used_names_the_cure(monkeypatch):
    with pytest.raises(InputError, match="mount"):
        open_path("s3://bucket/run")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"structxl-jax\[gcs\]"):
        open_path("gs://bucket/run")
