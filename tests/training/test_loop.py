import os
import shutil
import signal
import struct

import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter

from structxl_jax.errors import StoppedBySignal, StructXLError
from structxl_jax.training.devices import utilization
from structxl_jax.training.observer import Observer
from structxl_jax.training.runs.run import Run
from tests.training.test_step import advance
from tests.training.toy import (
    assert_same_bits,
    assert_same_run,
    contents_of,
    lines_of,
    run_toy,
    shared_trainer,
)
from tests.training.toy_data import ToyBatches


class SignalAt(Observer):
    def __init__(self, step, number=signal.SIGTERM):
        self.step, self.number = step, number

    def stepped(self, step, losses, tokens_per_second):
        if step == self.step:
            os.kill(os.getpid(), self.number)


def unexpected(*_):
    raise AssertionError("this should not have been needed")


def test_each_line_holds_the_weighted_means_of_its_interval(reference):
    _, steps = advance(shared_trainer(), 12)
    lines = lines_of(reference)
    assert [line["step"] for line in lines] == [0, 3, 6, 9, 12]
    assert [line["step"] for line in lines if "heldout_loss" in line] == [0, 6, 12]
    assert lines[0]["loss"] == lines[0]["heldout_loss"] > lines[-1]["heldout_loss"]
    for line in lines[1:]:
        interval = steps[line["step"] - 3 : line["step"]]
        error, size = (
            np.divide(*np.sum([s.terms[name] for s in interval], axis=0)) for name in ("error", "size")
        )
        assert (line["error"], line["loss"]) == pytest.approx((error, error + 0.1 * size))
        assert line["gradient_norm"] == pytest.approx(np.mean([step.gradient_norm for step in interval]))
        assert line["tokens"] == 64 * line["step"]
        assert "utilization" not in line


def test_tensorboard_gets_the_same_figures_in_its_own_framing(reference, tmp_path):
    (file,) = (reference / "tensorboard").iterdir()
    content, losses, writer = file.read_bytes(), {}, RecordWriter(str(tmp_path / "again"))
    while content:
        (length,) = struct.unpack("<Q", content[:8])
        record, content = content[12 : 12 + length], content[16 + length :]
        writer.write(record)
        event = Event.FromString(record)
        for value in event.summary.value:
            if value.tag == "train/loss":
                losses[event.step] = value.simple_value
    writer.close()
    assert (tmp_path / "again").read_bytes() == file.read_bytes()
    assert losses == pytest.approx({line["step"]: line["loss"] for line in lines_of(reference)})


def test_a_finished_run_only_reports_its_result(finished):
    before = contents_of(finished)
    result = run_toy(finished, evaluate=unexpected, batches=unexpected, initial_params=unexpected)
    assert result == {"step": 12, "loss": lines_of(finished)[-1]["heldout_loss"]}
    assert contents_of(finished) == before


def test_a_resume_from_within_an_interval_repeats_no_line_and_changes_no_bit(finished, reference):
    shutil.rmtree(finished / "checkpoints" / "12")
    with (finished / "metrics.jsonl").open("a") as log:
        log.write('{"step": 15, "lo')
    run_toy(finished, {"execution.data_workers": 2}, initial_params=unexpected)
    assert_same_run(finished, reference)
    starts = [
        (start["step"], start["exact"], start["changed"]) for start in lines_of(finished, "starts.jsonl")
    ]
    assert starts == [(0, True, {}), (8, True, {"execution.data_workers": 2})]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_the_same_command_goes_on(tmp_path, reference, number):
    handler = signal.getsignal(number)
    with pytest.raises(StoppedBySignal, match="step 10 was saved"):
        run_toy(tmp_path, observer=SignalAt(8, number))
    assert signal.getsignal(number) is handler
    run_toy(tmp_path)
    assert_same_run(tmp_path, reference)


def test_a_run_stopped_on_four_devices_goes_on_with_two_and_with_one(tmp_path, reference):
    for stop, execution in [(1, {"devices": 4, "fsdp": 2}), (5, {"devices": 2, "strategy": "pmap"})]:
        with pytest.raises(StoppedBySignal):
            run_toy(tmp_path, {"execution": execution}, SignalAt(stop))
    run_toy(tmp_path, {"execution.accumulation": 2})
    assert [start["devices"] for start in lines_of(tmp_path, "starts.jsonl")] == [4, 2, 1]
    losses = [[line["loss"] for line in lines_of(run)] for run in (tmp_path, reference)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    jax.tree.map(
        lambda x, y: np.testing.assert_allclose(x, y, atol=1e-5),
        *(Run(r).params() for r in (tmp_path, reference)),
    )


def test_zero_steps_evaluate_and_save_the_given_parameters(tmp_path):
    given = {"dense": {"kernel": np.eye(4, dtype=np.float32), "bias": np.ones(4, np.float32)}}

    def evaluate(step, params):
        return {"loss": np.sum(params["dense"]["bias"]), "broken": float("nan")}

    result = run_toy(tmp_path, {"train.steps": 0}, initial_params=lambda: given, evaluate=evaluate)
    assert result == {"step": 0, "loss": 4, "broken": None}
    assert_same_bits(Run(tmp_path).params(), (0, given))
    assert [(line["step"], line["loss"]) for line in lines_of(tmp_path)] == [(0, 4)]


def test_skipped_steps_are_counted_and_left_out_of_the_means(tmp_path):
    run_toy(tmp_path, {"train.max_skipped_streak": 4}, batches=ToyBatches(poisoned=(1, 3, 4, 5, 7)))
    lines = lines_of(tmp_path)[1:]
    assert [line["skipped_steps"] for line in lines] == [1, 4, 5, 5]
    assert [line["loss"] is None for line in lines] == [False, True, False, False]


def test_a_streak_of_skipped_steps_stops_the_run_with_its_checkpoint_intact(tmp_path, reference):
    with pytest.raises(StructXLError, match="3 steps in a row, up to step 8") as failure:
        run_toy(tmp_path, {"train.max_skipped_streak": 3}, batches=ToyBatches(poisoned=range(5, 12)))
    assert failure.value.exit_code == 1
    assert_same_bits(Run(tmp_path).params(), Run(reference).params(4))


def test_checkpoints_roll_by_time_and_only_the_newest_keep_the_carry(tmp_path, reference):
    run_toy(tmp_path, {"train.rolling_minutes": 1e-9, "train.checkpoint_every": 5})
    folder = tmp_path / "checkpoints"
    assert sorted(path.name for path in folder.iterdir()) == ["10", "12", "5"]
    assert [path.parent.name for path in folder.glob("*/carry")] == ["10"]
    assert_same_run(tmp_path, reference)


def test_a_rolling_checkpoint_is_there_between_kept_ones(tmp_path):
    run_toy(tmp_path, {"train.rolling_minutes": 1e-9, "train.checkpoint_every": 0, "train.rolling_count": 3})
    assert Run(tmp_path).checkpoints.steps() == [8, 10, 12]


def test_utilization_is_logged_on_a_known_chip_and_the_profiler_leaves_a_trace(tmp_path, monkeypatch):
    monkeypatch.setitem(utilization.PEAK_TERAFLOPS, "cpu", 2)
    execution = {"devices": 2, "profile_start": 1, "profile_steps": 2}
    run_toy(tmp_path, {"train.steps": 4, "execution": execution}, flops_per_step=1e6)
    line = lines_of(tmp_path)[-1]
    assert line["utilization"] == pytest.approx(line["tokens_per_second"] / 64 * 1e6 / 4e12)
    assert list(tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb"))


def test_chips_with_similar_names_are_told_apart():
    kinds = ["TPU v5 lite", "TPU v5", "NVIDIA A100-SXM4-80GB", "NVIDIA H100 PCIe", "cpu"]
    assert [utilization.peak_flops(kind) for kind in kinds] == [197e12, 459e12, 312e12, None, None]
