"""A disk that is full or failing is not the user's mistake, and what is renamed has been synced."""

import errno
import itertools
import os
from pathlib import Path

import pytest
from etils import epath

from structxl_jax.cli.main import main
from structxl_jax.data.store import TokenStore
from structxl_jax.errors import InputError, Outage
from structxl_jax.files import paths
from structxl_jax.interop.load import load_model, tokenizer_of
from structxl_jax.training.runs.run import Run
from structxl_jax.training.runs.stored_config import run_description
from tests.processes import CHECKOUT
from tests.training.small_runs import write_corpus
from tests.training.toy import contents_of


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_full_disk_exits_1_and_leaves_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("structxl_jax.data.demo_corpus.demo_documents", lambda: ["A text."])
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    assert main(["demo", f"--workdir={tmp_path}"]) == 1
    assert "No space left" in capsys.readouterr().err and not any(tmp_path.iterdir())


@pytest.mark.parametrize(("number", "kind"), [(errno.ESTALE, Outage), (errno.EACCES, InputError)])
def test_a_failing_mount_is_an_outage_and_a_forbidden_file_is_wrong_input(
    reference, monkeypatch, number, kind
):
    monkeypatch.setattr(epath.Path, "read_bytes", failing(number))
    with pytest.raises(kind):
        assert run_description(reference, "pretrain") == {}
        Run(reference)


def test_every_file_of_a_store_is_synced_before_its_manifest_appears(tmp_path, monkeypatch):
    synced, flush = set(), paths._flush_to_disk

    def record(path):
        flush(path)
        if not (tmp_path / "store.json").exists():
            synced.add(Path(path).stat().st_ino)

    monkeypatch.setattr(paths, "_flush_to_disk", record)
    write_corpus(tmp_path)
    assert [name for name in contents_of(tmp_path) if (tmp_path / name).stat().st_ino not in synced] == []


@pytest.mark.parametrize(
    ("opener", "name"),
    [(TokenStore.open, "store"), (load_model, "structbert-export"), (tokenizer_of, "structbert-export")],
)
def test_a_failing_mount_does_not_make_a_store_or_a_model_damaged(monkeypatch, opener, name):
    for kind, method in itertools.product([Path, type(epath.Path())], ["read_bytes", "read_text"]):
        monkeypatch.setattr(kind, method, failing(errno.ESTALE))
    with pytest.raises(Outage):
        opener(str(CHECKOUT / "tests/released/fixtures" / name))
