"""Tests against the emulator. test_buckets.py runs them where only loopback exists."""

import errno
import io
import itertools
import json
import os
import threading
from pathlib import Path

import numpy as np
import pytest

from structxl_jax.data.store import TokenStore
from structxl_jax.errors import InputError, StructXLError
from structxl_jax.files.paths import names_in, open_path, write_whole
from structxl_jax.files.staging import staged
from structxl_jax.interop.load import load_model
from structxl_jax.training.observer import Observer
from structxl_jax.training.runs import lock
from structxl_jax.training.runs.restoring import restore_newest
from structxl_jax.training.runs.run import Run
from tests.finetuning.small import flags, records, write_pretrained
from tests.interop.folders import command, refusal
from tests.interop.texts import sentences
from tests.training.bucket_emulator import Cut, emulated_bucket, hurry
from tests.training.small_runs import logged, parameter_bytes, pretrain_words
from tests.training.test_disks import failing
from tests.training.toy import contents_of, run_toy, shared_trainer

FOR_GOOD = float("inf")


@pytest.fixture(scope="session")
def emulator():
    with emulated_bucket() as emulator:
        hurry()
        yield emulator


@pytest.fixture(autouse=True)
def bucket(emulator, request):
    yield open_path(f"gs://bucket/{request.node.name}")
    emulator.cuts_off = lambda request: False


def copy(folder, target):
    for name, content in contents_of(folder).items():
        write_whole(target / name, content)
    return target


def test_a_run_is_held_by_a_lease_and_falls_back_from_damage(bucket, reference, caplog):
    run_toy(bucket)
    folder = Run(bucket).checkpoints
    assert [step for step in folder.steps() if folder.has_carry(step)] == [8]
    with lock.held(bucket), pytest.raises(InputError, match="in use by another"):
        lock.SILENCE_SECONDS, short = 30, lock.SILENCE_SECONDS
        run_toy(bucket)
    lock.SILENCE_SECONDS = short

    (folder.at(10) / "params" / "half").write_text("a save that was never committed")
    for file in (folder.at(12) / "params" / "d").iterdir():
        file.write_bytes(b"torn")
    run_toy(bucket)
    assert folder.names() == ["12", "12.damaged", "4", "8"] and "DAMAGED" in caplog.text
    assert (parameter_bytes(bucket), logged(bucket)) == (parameter_bytes(reference), logged(reference))


def test_an_outage_at_any_request_of_a_restore_damages_nothing(bucket, emulator):
    run_toy(bucket, {"train.steps": 2, "train.checkpoint_every": 1})
    folder, like = Run(bucket).checkpoints, shared_trainer().abstract_state
    for after in itertools.count(0, 3):
        emulator.cuts_off = cut = Cut([""], after, FOR_GOOD)
        try:
            restored = restore_newest(folder, like)
        except StructXLError as failure:
            assert failure.exit_code == 1 and "damaged" not in str(failure)
        else:
            assert restored.step == 2
            if not cut.count:
                break
    emulator.cuts_off = lambda request: False  # or the outage may begin with the listing below
    assert after > 20 and folder.names() == ["1", "2"]


def test_logs_that_hang_and_then_fail_stop_nothing_and_lose_nothing(bucket, emulator, reference, monkeypatch):
    trained = threading.Event()

    class Waiting(Observer):
        def stepped(self, step, *_):
            if step == 12:
                trained.set()

    def hanging(path, content):
        assert trained.wait(120), "training waited for the logs"
        raise ConnectionError("reset")

    with monkeypatch.context() as patch:
        patch.setattr("structxl_jax.training.runs.logs.write_whole", hanging)
        assert run_toy(bucket, observer=Waiting())["step"] == 12
    assert logged(bucket) == []
    run_toy(bucket)
    assert logged(bucket) == logged(reference)


def test_an_outage_exits_1_wherever_a_wrong_path_exits_2(bucket, emulator, store, capsys):
    data = copy(store, bucket / "store")
    assert "does not exist" in refusal(capsys, *pretrain_words(data, "gs://no-such-bucket/run", {}))
    assert "has no store.json" in refusal(capsys, *pretrain_words(bucket / "nothing", bucket / "run", {}))
    for words, after in itertools.product(
        [
            pretrain_words(data, bucket / "run", {}),
            ["export", "--model", bucket / "nothing", "--out", bucket / "out"],
            ["report", bucket / "nothing", "--out", bucket / "page.html"],
            ["finetune", "--config=classify", f"--data={bucket}/a.csv", "--init=.", f"--workdir={bucket}/b"],
        ],
        (0, 1, 3),
    ):
        emulator.cuts_off = Cut([""], after, FOR_GOOD)
        code, _, message = command(capsys, *words)
        assert (code, "Storage cannot be used just now" in message) == (1, True), (words, message)


def test_a_store_is_prepared_into_a_bucket_and_staged_from_it(bucket, emulator, tmp_path, capsys):
    write_whole(bucket / "corpus.txt", "\n\n".join(" ".join(sentences(5, seed)) for seed in range(50)))
    words = ["prepare", bucket / "corpus.txt", "--vocab-size=300", "--workers=1", "--out"]
    emulator.cuts_off = Cut(["upload/"], 3, FOR_GOOD)
    code, _, message = command(capsys, *words, bucket / "store")
    assert code == 1, message
    emulator.cuts_off = lambda request: False
    assert "store.json" not in names_in(bucket / "store")
    assert command(capsys, *words, bucket / "store")[0] == command(capsys, *words, tmp_path / "store")[0] == 0
    assert "is not empty" in refusal(capsys, *words, bucket / "store")

    local = Path(staged(str(bucket / "store"), "store.json"))
    (local / "store.json").unlink()  # as if copying had been cut short
    assert TokenStore.open(staged(str(bucket / "store"), "store.json")).path == local
    assert contents_of(local) == contents_of(tmp_path / "store")


def test_an_export_that_an_outage_cut_short_is_replaced_by_the_next(bucket, emulator, tmp_path, capsys):
    relative, absolute = (write_pretrained(tmp_path / name, name) for name in ("relative", "absolute"))
    emulator.cuts_off = Cut(["/config.json"], 0, FOR_GOOD)
    assert command(capsys, "export", "--model", relative, "--out", bucket)[0] == 1
    emulator.cuts_off = lambda request: False
    assert "model.safetensors" in names_in(bucket)
    code, result, _ = command(capsys, "export", "--model", absolute, "--out", bucket)
    assert code == 0 and names_in(bucket) == result["files"]


def test_every_command_reads_and_writes_a_bucket(bucket, tmp_path, capsys, monkeypatch):
    def run(*words):
        code, result, message = command(capsys, *words)
        assert code == 0, message
        return result

    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    run("export", "--model", write_pretrained(tmp_path / "model", "absolute"), "--out", bucket / "model")
    assert "is not empty" in refusal(capsys, "export", "--model", bucket / "model", "--out", bucket / "model")
    for name in ("train", "dev"):
        write_whole(bucket / f"data/{name}.jsonl", "".join(json.dumps(r) + "\n" for r in records("classes")))
    write_whole(
        bucket / "mine.py",
        "from structxl_jax.config_files import shipped_config\n"
        "def get_config(): return shipped_config('classify')\n",
    )
    data, tuned = ["--data", bucket / "data"], bucket / "tuned"
    start = ["--config", bucket / "mine.py", *flags(train__steps=2), "--init", bucket / "model"]
    scores = run("finetune", *start, *data, "--workdir", tuned)
    run("export", "--model", tuned, "--out", bucket / "export")
    assert load_model(bucket / "export").fingerprint == load_model(tuned).fingerprint
    run("predict", "--model", bucket / "export", *data, "--out", bucket / "p.csv")
    scored = run("evaluate", "--config=classify", *data, "--predictions", bucket / "p.csv")
    assert scored["accuracy"] == scores["accuracy"]
    run(
        "embed",
        "--model",
        tuned,
        "--data",
        bucket / "p.csv",
        "--text-columns=sentence1",
        "--out",
        bucket / "v.npy",
    )
    assert np.load(io.BytesIO((bucket / "v.npy").read_bytes())).shape == (13, 32)
    assert (tuned / "dev_predictions.jsonl").exists()
    run("report", tuned, "--out", bucket / "page.html")
    assert "tuned" in (bucket / "page.html").read_text()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", failing(errno.ENOSPC))
        assert command(capsys, "predict", "--model", tuned, *data, "--out", "p.csv")[0] == 1
        assert command(capsys, "report", tuned, "--out", "page.html")[0] == 1
    assert not any(empty.iterdir())
