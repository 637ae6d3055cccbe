import errno
import fcntl
import json
import os
import threading

import pytest
from etils import epath

from structxl_jax.config.schema import PretrainConfig
from structxl_jax.errors import InputError, StructXLError
from structxl_jax.training.runs import lock
from structxl_jax.training.runs.run import RecordedData, Run, claim_run
from tests.training.toy import contents_of, toy_config, toy_spec


def claim(workdir, spec):
    with claim_run(workdir, spec) as claimed:
        return claimed.run


def test_a_run_describes_itself_wherever_it_is_opened_from(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    claim("new/my run", toy_spec())
    run = Run(tmp_path / "new" / "my run")
    assert run.config(PretrainConfig) == toy_config()
    assert (run.kind, run.facts, run.sources) == ("pretrain", {"parameters": 20}, [("abc", 1.0, "store")])
    assert (run.path / "tokenizer" / "vocabulary.txt").read_text() == "a\nb\n"
    with pytest.raises(InputError, match="no checkpoint yet"):
        run.params()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (
            toy_spec({"seed": 1, "train.steps": 20}),
            "seed is 0 there and 1 here; train.steps is 12 there and 20",
        ),
        (toy_spec(fingerprint="xyz"), "fingerprint abc.* there and .*fingerprint xyz"),
        (
            toy_spec()._replace(sources=[RecordedData("abc", 0.5, "store")]),
            "weight 1.* there and .*weight 0.5",
        ),
        (toy_spec()._replace(kind="finetune"), "a run of `pretrain`"),
    ],
)
def test_another_run_is_refused_with_what_differs_and_nothing_changes(finished, spec, message):
    before = contents_of(finished)
    with pytest.raises(InputError, match=message):
        claim(finished, spec)
    assert contents_of(finished) == before


def test_keys_of_execution_may_change_and_the_data_may_move(finished):
    spec = toy_spec({"execution.accumulation": 2, "train.log_every": 1})
    assert claim(finished, spec._replace(sources=[RecordedData("abc", 1.0, "elsewhere")])).checkpoints.steps()


def edit_description(workdir, edit):
    description = json.loads((workdir / "run.json").read_text())
    edit(description)
    (workdir / "run.json").write_text(json.dumps(description))


def test_a_key_that_an_older_run_lacks_means_its_default(finished):
    edit_description(finished, lambda description: description["config"]["model"].pop("dropout"))
    claim(finished, toy_spec())
    with pytest.raises(InputError, match=r"model.dropout is 0.1 there"):
        claim(finished, toy_spec({"model.dropout": 0.2}))


def test_a_newer_format_is_refused(finished):
    edit_description(finished, lambda description: description.update(format_version=2))
    with pytest.raises(InputError, match="format 2"):
        claim(finished, toy_spec())


@pytest.mark.parametrize("text", ["", "{", "[]", '{"format_version": 1}', None])
def test_an_unreadable_or_lost_description_is_not_taken_for_a_new_run(finished, text):
    (finished / "run.json").unlink() if text is None else (finished / "run.json").write_text(text)
    before = contents_of(finished)
    with pytest.raises(InputError, match=r"run\.json"):
        claim(finished, toy_spec())
    assert contents_of(finished) == before


@pytest.mark.parametrize("workdir", [".", "thesis.txt", "thesis.txt/run"])
def test_a_users_files_are_left_alone(tmp_path, workdir):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(InputError, match="--workdir"):
        claim(tmp_path / workdir, toy_spec())
    assert contents_of(tmp_path) == {"thesis.txt": b"years of work"}


def test_a_start_that_was_killed_while_creating_the_run_is_no_obstacle(tmp_path):
    (tmp_path / "run.json.partial").write_text("{")
    (tmp_path / "lock").write_text("process 1")
    claim(tmp_path, toy_spec())
    (tmp_path / "tokenizer" / "vocabulary.txt").write_text("a")
    claim(tmp_path, toy_spec())
    assert (tmp_path / "tokenizer" / "vocabulary.txt").read_text() == "a\nb\n"


def test_a_second_trainer_is_refused_until_the_first_has_left(tmp_path):
    with claim_run(tmp_path, toy_spec()):
        saving = tmp_path / "checkpoints" / "4.orbax-checkpoint-tmp"
        saving.mkdir()
        with pytest.raises(InputError, match=r"in use by another trainer \(process \d+"):
            claim(tmp_path, toy_spec())
        assert saving.exists()
    claim(tmp_path, toy_spec())
    assert not saving.exists()


def test_a_trainer_of_an_earlier_release_and_one_of_this_keep_each_other_out(tmp_path):
    with (tmp_path / "lock").open("a+") as earlier:
        with claim_run(tmp_path, toy_spec()), pytest.raises(BlockingIOError):
            fcntl.flock(earlier, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(earlier, fcntl.LOCK_EX | fcntl.LOCK_NB)
        (tmp_path / "lock").write_text("process 7 on elsewhere\n")
        with pytest.raises(InputError, match=r"\(process 7 on elsewhere\)"):
            claim(tmp_path, toy_spec())


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_a_disk_without_locks_is_held_by_a_lease(tmp_path, monkeypatch, number):
    def unsupported(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.02)
    with claim_run(tmp_path, toy_spec()), pytest.raises(InputError, match=r"in use .*, lease"):
        claim(tmp_path, toy_spec())


class TestLease:
    @pytest.fixture(autouse=True)
    def quick(self, monkeypatch):
        monkeypatch.setattr(lock, "RENEW_SECONDS", 0.02)

    def test_a_live_one_is_refused(self, tmp_path):
        with lock.Lease(epath.Path(tmp_path)), pytest.raises(InputError, match="in use"):
            lock.Lease(epath.Path(tmp_path))
        assert not (tmp_path / "lock").exists()

    def test_a_silent_one_is_taken_over(self, tmp_path, monkeypatch):
        monkeypatch.setattr(lock, "SILENCE_SECONDS", 0.1)
        (tmp_path / "lock").write_text("the dead\n1\n")
        with lock.Lease(epath.Path(tmp_path)):
            assert "the dead" not in (tmp_path / "lock").read_text()

    def test_a_holder_that_was_taken_over_stops(self, tmp_path):
        with lock.Lease(epath.Path(tmp_path)) as lease, pytest.raises(StructXLError, match="the heir"):
            for _ in range(10_000):
                (tmp_path / "lock").write_text("the heir\n1\n")
                threading.Event().wait(0.01)
                lease.check()
        assert "the heir" in (tmp_path / "lock").read_text()
