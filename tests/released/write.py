"""Writes `fixtures/` and `expected.json` with the released commit, and with no other.

From the root of the checkout:

    git worktree add ../release 90e2d32
    cd tests && JAX_PLATFORMS=cpu PYTHONPATH=../../release ../.venv/bin/python -m released.write

Run it only to add a fixture: a test that fails on the committed ones has found a broken promise.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import structxl_jax
from structxl_jax.cli.main import main

from . import commands
from .commands import FIXTURES, run
from .texts import write_texts

RELEASE = "90e2d32"
CHECKOUT = Path(structxl_jax.__file__).parents[1]


def require_release(release):
    describe = ["git", "describe", "--always", "--dirty", "--abbrev=7", "--exclude=*"]
    commit = subprocess.check_output(describe, cwd=CHECKOUT, text=True).strip()
    if commit != release:
        raise SystemExit(f"{CHECKOUT} is at {commit}. Put a checkout of {release} on PYTHONPATH.")


def train_until_stopped(command, stopped_run):
    """Sends the trainer a real SIGTERM, at a step that does not depend on timing."""
    from structxl_jax.training.loop import _Loop

    requests = _Loop._requests

    def signalled(loop):
        is_halfway = loop.step >= loop.config.steps // 2 - 2  # the loop reads its steps late
        if is_halfway and os.fspath(loop.claim.run.path).endswith(stopped_run):
            signal.raise_signal(signal.SIGTERM)
        return requests(loop)

    with mock.patch.object(_Loop, "_requests", signalled):
        assert main(command.split()) == 42


def write_fixtures():
    write_texts()
    for store, vocabulary in [("store", "--vocab-size 340"), ("wordpiece-store", "--tokenizer vocab.txt")]:
        run(f"prepare corpus.jsonl --out {store} {vocabulary} --heldout-share 0.25 --workers 1")
    Path("python-docs.jsonl").touch()  # spares `demo` the writing of its corpus
    for name, command in commands.TRAINING.items():
        if name in commands.STOPPED:
            train_until_stopped(f"{command} --workdir {name}", commands.STOPPED[name])
        else:
            run(f"{command} --workdir {name}")
        if name in commands.EXPORTED:
            run(f"export --model {name} --out {name}-export")


def forget_this_machine():
    """A run notes where its initial model and its checkpoints were. Now it looks as if it had been moved."""
    here = str(Path.cwd())
    for file in [*Path().rglob("run.json"), *Path().rglob("commit_success.txt")]:
        file.write_text(file.read_text().replace(here, "/elsewhere"))
    for path in Path().rglob("*"):
        assert any(path.iterdir()) if path.is_dir() else here.encode() not in path.read_bytes(), path


def outcomes():
    models = [name + ending for name in commands.EXPORTED for ending in ("", "-export")]
    return {
        "files": commands.checksums(),
        "models": {model: commands.use(model) for model in models},
        "exports": {
            name: run(f"export --model {name}-export --out again/{name}") for name in commands.EXPORTED
        },
        "results": {name: run(command) for name, command in commands.READING.items()},
        "keys": {name: sorted(commands.key_paths(run(own))) for name, own in commands.STARTING.items()},
        "resumed": {name: commands.resume(name) for name in commands.STOPPED},
    }


def save(file, value):
    file.write_text(json.dumps(value, indent=1) + "\n")


def record(fixtures, write, outcomes):
    """Fills `fixtures` by calling `write`, and saves beside it what `outcomes` says in a copy of it."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        with mock.patch("socket.gethostname", return_value="localhost"):  # locks and event files name it
            write()
        forget_this_machine()
        shutil.rmtree(fixtures, ignore_errors=True)
        shutil.copytree(scratch, fixtures)
    with tempfile.TemporaryDirectory() as scratch, commands.working_copy(scratch, fixtures):
        save(fixtures.with_name("expected.json"), outcomes())


if __name__ == "__main__":
    require_release(RELEASE)
    record(FIXTURES, write_fixtures, outcomes)
