"""The way from a command to its step stays short enough to read."""

import traceback
from pathlib import Path

import pytest

from structxl_jax.training import step
from tests.finetuning import small
from tests.interop.folders import command
from tests.processes import CHECKOUT


def test_six_files_lead_from_the_flags_of_finetune_to_its_step(tmp_path, capsys, monkeypatch):
    class Reached(BaseException):
        pass

    def stop(*_, **__):
        raise Reached(traceback.extract_stack())

    monkeypatch.setattr(step, "_usable", stop)
    data = small.write_lines(tmp_path / "data.jsonl", small.records("classes"))
    words = ["finetune", "--config=classify", "--data", data, "--workdir", tmp_path / "run", *small.flags()]
    words += ["--dev", data]  # cross-validation would reach the step first, through a file of its own
    with pytest.raises(Reached) as reached:
        command(capsys, *words, "--init", small.write_pretrained(tmp_path / "model", "absolute"))
    package, stack = CHECKOUT / "structxl_jax", [Path(frame.filename) for frame in reached.value.args[0]]
    from_flags = stack[stack.index(package / "cli/finetune.py") :]
    ours = {file.relative_to(package).as_posix() for file in from_flags if file.is_relative_to(package)}
    assert "training/step.py" in ours and len(ours) <= 6, sorted(ours)
