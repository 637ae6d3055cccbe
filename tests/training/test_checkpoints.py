import contextlib
import logging
import re
import resource
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from etils import epath

from structxl_jax.errors import InputError, StructXLError
from structxl_jax.training.runs import checksums, restoring
from structxl_jax.training.runs.checkpoint_folder import CheckpointFolder
from structxl_jax.training.runs.logs import Logs
from structxl_jax.training.runs.run import Run
from structxl_jax.training.runs.saving import Saver
from tests.manual.pages import blocks
from tests.processes import CHECKOUT
from tests.training.toy import (
    assert_same_bits,
    assert_same_run,
    contents_of,
    lines_of,
    run_toy,
    shared_trainer,
    toy_trainer,
)


def tear(checkpoint):
    for path in (checkpoint / "params").rglob("d/*"):
        path.write_bytes(path.read_bytes()[:5])


def warnings_in(caplog):
    return " ".join(record.getMessage() for record in caplog.records if record.levelno == logging.WARNING)


def test_a_damaged_newest_checkpoint_is_moved_aside_and_the_one_before_is_used(finished, reference, caplog):
    for moved in ("12.damaged", "12.damaged-again"):
        tear(finished / "checkpoints" / "12")
        run_toy(finished)
        assert (finished / "checkpoints" / moved / "optimizer").is_dir()
    assert re.search("step 12 is DAMAGED.*back to step 8", warnings_in(caplog))
    assert_same_run(finished, reference)


def test_with_all_damaged_the_run_refuses_and_changes_nothing(finished):
    for checkpoint in (finished / "checkpoints").iterdir():
        tear(checkpoint)
    before = contents_of(finished)
    for attempt in (lambda: run_toy(finished), Run(finished).params):
        with pytest.raises(InputError, match=r"no intact checkpoint.*step 12.*step 8.*step 4"):
            attempt()
    assert contents_of(finished) == before


def test_checkpoints_that_were_all_moved_aside_are_not_a_fresh_start(finished):
    for checkpoint in list((finished / "checkpoints").iterdir()):
        checkpoint.rename(checkpoint.with_suffix(".damaged"))
    with pytest.raises(InputError, match="no intact checkpoint"):
        run_toy(finished)


@pytest.mark.parametrize(
    "cause",
    [PermissionError("Permission denied"), ValueError("ABORTED: Stale file handle"), TimeoutError("late")],
)
def test_a_checkpoint_that_cannot_be_reached_is_not_called_damaged(finished, monkeypatch, cause):
    def denied(*_):
        raise Exception("while reading an array") from cause

    monkeypatch.setattr(restoring, "_read_item", denied)
    with pytest.raises(StructXLError, match=f"12 cannot be read: {cause}"):
        run_toy(finished)
    assert Run(finished).checkpoints.steps() == [4, 8, 12]


def test_a_resume_without_the_carry_warns_that_it_is_not_exact(finished, reference, caplog):
    for step in ("8", "12"):
        shutil.rmtree(finished / "checkpoints" / step)
    run_toy(finished)
    assert "not exact" in warnings_in(caplog)
    assert lines_of(finished, "starts.jsonl")[-1]["exact"] is False
    assert lines_of(finished)[-1]["loss"] != lines_of(reference)[-1]["loss"]


def test_reading_parameters_needs_nothing_else_and_changes_nothing(finished, reference, caplog):
    for item in [*finished.glob("checkpoints/*/optimizer"), *finished.glob("checkpoints/*/carry")]:
        shutil.rmtree(item)
    tear(finished / "checkpoints" / "12")
    before, run = contents_of(finished), Run(finished)
    assert_same_bits(run.params(), Run(reference).params(8))
    assert "DAMAGED" in warnings_in(caplog) and contents_of(finished) == before
    with pytest.raises(InputError, match="damaged"):
        run.params(12)
    with pytest.raises(InputError, match="4, 8, 12"):
        run.params(5)


def test_valid_files_of_another_step_are_caught_by_the_checksums(finished, caplog):
    shutil.rmtree(finished / "checkpoints/12/params")
    shutil.copytree(finished / "checkpoints/4/params", finished / "checkpoints/12/params")
    assert Run(finished).params()[0] == 8
    assert "does not match its checksum" in warnings_in(caplog)


def harms(content, random, flips):
    yield content[: len(content) // 2]
    for bit in random.integers(8 * len(content), size=flips):
        yield content[: bit // 8] + bytes([content[bit // 8] ^ 1 << bit % 8]) + content[bit // 8 + 1 :]


@pytest.mark.parametrize("flips", [1, pytest.param(8, marks=pytest.mark.full)])
def test_no_flipped_bit_or_truncation_in_any_file_restores_wrong(finished, flips):
    for step in ("4", "12"):
        shutil.rmtree(finished / "checkpoints" / step)
    folder, like = Run(finished).checkpoints, shared_trainer().abstract_state
    intact = restoring.restore_newest(folder, like)
    random, refused = np.random.default_rng(flips), set()
    for name, content in sorted(contents_of(finished / "checkpoints" / "8").items()):
        for harmed in harms(content, random, flips):
            (folder.at(8) / name).write_bytes(harmed)
            try:
                restored = restoring.restore_newest(folder, like)
            except InputError as refusal:
                assert "damaged" in str(refusal)
                refused.add(name.split("/")[0])
            else:
                assert_same_bits(restored.state, intact.state)
                assert (restored.notes, restored.exact) == (intact.notes, True)
        (folder.at(8) / name).write_bytes(content)
    assert refused == {"params", "optimizer", "carry", "record"}


@pytest.mark.parametrize("computed_by", ["numpy", "jax"])
def test_the_checksum_is_the_documented_one_however_the_array_is_sharded(monkeypatch, computed_by):
    def documented(array):
        names = {"words": array.reshape(-1).view(f"uint{8 * array.itemsize}").tolist()}
        exec(*blocks(CHECKOUT / "docs/run-format.md", "python"), names)
        return names["checksum"]

    if computed_by == "jax":
        monkeypatch.setattr(checksums, "_MAX_NUMPY_SIZE", -1)
    else:
        monkeypatch.delattr(checksums, "_checksums_on_devices")
    values = np.random.default_rng(0).normal(size=(8, 3, 2))
    arrays = [values.astype(np.float32), values.astype(jnp.bfloat16), values > 0]
    by_row = toy_trainer({"execution.devices": 8}).placement.by_row
    arrays += [*jax.device_put(arrays, by_row), np.array(-7, np.int32), np.zeros((0, 2), np.float32)]
    actual = [leaf["checksum"] for leaf in checksums.describe(arrays).values()]
    assert actual == [documented(np.asarray(array)) for array in arrays]


def test_a_checkpoint_has_the_files_that_earlier_releases_wrote(reference):
    def names(checkpoint):
        return {path.relative_to(checkpoint) for pattern in ("*", "*/*") for path in checkpoint.glob(pattern)}

    assert names(reference / "checkpoints/12") == names(
        CHECKOUT / "tests/released/fixtures/continued/checkpoints/7"
    )


def test_a_carry_saved_in_bfloat16_resumes_in_float32(tmp_path):
    trainer, folder = shared_trainer(), CheckpointFolder(epath.Path(tmp_path))
    state = trainer.init_state()
    state.carry["memory"] = jnp.full((16, 4), 1.5, jnp.bfloat16)
    with Saver(folder, 2) as saver:
        saver.save(1, state, {}, kept=False)
    memory = restoring.restore_newest(folder, trainer.abstract_state).state.carry["memory"]
    assert_same_bits(memory, np.full((16, 4), 1.5, np.float32))


@contextlib.contextmanager
def no_room_for_files_over(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_save_that_runs_out_of_room_says_so_and_removes_nothing(finished):
    folder, state = Run(finished).checkpoints, shared_trainer().init_state()
    state.carry["memory"] = jnp.asarray(np.random.default_rng(0).normal(size=(16, 2**18)), jnp.float32)
    before = contents_of(finished)
    failure = pytest.raises(StructXLError, match=r"could not write .*16.*intact")
    with failure, no_room_for_files_over(2**23), Saver(folder, 2) as saver:
        saver.save(16, state, {}, kept=True)
    folder.remove_leftovers()
    assert contents_of(finished) == before


class FailingWriter:
    def result(self, timeout=None):
        raise OSError("No space left on device")


@pytest.mark.parametrize(
    ("handler", "method"),
    [(ocp.type_handlers.ArrayHandler, "serialize"), (ocp.JsonCheckpointHandler, "async_save")],
)
def test_a_failed_save_is_reported_only_when_nothing_writes_any_more(tmp_path, monkeypatch, handler, method):
    """Orbax never waits for a writer that stands after a failed one, in the same item or among the items."""
    start, slow_writers = getattr(handler, method), []

    async def start_with_a_failure(*arguments, **keywords):
        slow_writers.append(pool.submit(time.sleep, 0.2))
        return [*await start(*arguments, **keywords), FailingWriter(), slow_writers[-1]]

    monkeypatch.setattr(handler, method, start_with_a_failure)
    state, saver = shared_trainer().init_state(), Saver(CheckpointFolder(epath.Path(tmp_path)), 2)
    with ThreadPoolExecutor(3) as pool:
        with pytest.raises(StructXLError, match="could not write"), saver:
            saver.save(1, state, {}, kept=True)
        assert slow_writers and all(writer.done() for writer in slow_writers)


def test_a_whole_checkpoint_is_reported_to_the_launcher(tmp_path, monkeypatch):
    monkeypatch.setenv("STRUCTXL_SAVED_FILE", str(tmp_path / "saved"))
    with Saver(CheckpointFolder(epath.Path(tmp_path)), 2) as saver:
        assert not (tmp_path / "saved").exists()
        saver.save(1, shared_trainer().init_state(), {}, kept=False)
    assert (tmp_path / "saved").exists()


def test_a_log_that_was_torn_by_a_full_disk_is_whole_again_once_there_is_room(tmp_path, monkeypatch):
    lines = [{"step": step, "note": 1.5} for step in range(4)]
    # Pytest would capture the warning into a file, for which there is no room.
    monkeypatch.setattr("structxl_jax.training.runs.logs.logger.disabled", True)
    with Logs(epath.Path(tmp_path), 0, {"step": 0}, []) as logs:
        logs.write(lines[0])
        with no_room_for_files_over(30):
            logs.write(lines[1])
            logs.write(lines[2])
        assert logs.unlogged() == lines[1:3]
        logs.write(lines[3])
        assert (logs.unlogged(), lines_of(tmp_path)) == ([], lines)


def test_a_resume_logs_the_lines_that_only_its_checkpoint_has(tmp_path, reference, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("structxl_jax.training.runs.logs.write_whole", full)
        run_toy(tmp_path)
    shutil.rmtree(tmp_path / "checkpoints" / "12")
    run_toy(tmp_path)
    assert_same_run(tmp_path, reference)
