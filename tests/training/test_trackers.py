"""`train.report_to`, with W&B offline and MLflow on a folder."""

import json
import os
import shutil
import struct
import sys
import threading
from unittest import mock

import pytest

import structxl_jax
from structxl_jax.errors import InputError, StoppedBySignal
from structxl_jax.training.runs import reporting
from structxl_jax.training.runs.logs import chart_name
from structxl_jax.training.runs.trackers import TRACKERS
from tests.training.small_runs import SMALL_MODEL
from tests.training.test_loop import SignalAt
from tests.training.toy import assert_same_run, lines_of, run_toy

pytestmark = pytest.mark.full


@pytest.fixture(autouse=True)
def on_this_machine(tmp_path, monkeypatch):
    others = {key: value for key, value in os.environ.items() if not key.startswith(("WANDB_", "MLFLOW_"))}
    folders = {f"WANDB_{kind}DIR": str(tmp_path) for kind in ("", "CONFIG_", "CACHE_", "DATA_")}
    settings = {
        "WANDB_MODE": "offline",
        "WANDB_PROJECT": "moods",
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_TRACKING_URI": str(tmp_path / "mlruns"),
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_EXPERIMENT_NAME": "moods",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ, others | folders | settings, clear=True):
        yield


@pytest.fixture
def wandb():
    yield (module := pytest.importorskip("wandb"))
    module.teardown()


@pytest.fixture
def stand_in(monkeypatch):
    class Tracker:
        opt_outs, last_step, steps, ends = {"WANDB_SOME_TELEMETRY": "off"}, -1, [], []

        def __init__(self, run):
            pass

        def send(self, numbers):
            self.steps.append(numbers["step"])

        def end(self, exit_code):
            self.ends.append(exit_code)

    monkeypatch.setitem(TRACKERS, "json", Tracker)  # any module will do
    return Tracker


def numbers_of(line):
    return {key if key == "step" else chart_name(key): value for key, value in line.items()}


def stop_and_lose_step_6(workdir, name):
    """Leaves the checkpoint of step 4, and a line for step 6 that averages other steps than a resume's."""
    with pytest.raises(StoppedBySignal):
        run_toy(workdir, {"train.report_to": name, "train.log_every": 1}, SignalAt(6))
    for checkpoint in (workdir / "checkpoints").iterdir():
        if int(checkpoint.name) > 4:
            shutil.rmtree(checkpoint)
    return next(line for line in lines_of(workdir) if line["step"] == 6)


def wandb_records(file):
    """The file is a LevelDB log: blocks of 32 KB, in which a record may have several parts."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, place, parts = file.read_bytes(), 7, b""
    while place + 7 <= len(content):
        if (left := -place % 32768) in range(1, 7):
            place += left
            continue
        _, size, kind = struct.unpack_from("<IHB", content, place)
        parts, place = parts + content[place + 7 : place + 7 + size], place + 7 + size
        if kind in (1, 4):  # whole, or the last part
            yield Record.FromString(parts)
            parts = b""


def values_of(items):
    values = {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}
    return {key: value for key, value in values.items() if not key.startswith("_")}


def test_wandb_gets_the_config_and_the_lines_under_one_id(wandb, tmp_path):
    workdir, own = tmp_path / "run", wandb.init(id="own", settings={"x_disable_stats": True})
    lost = stop_and_lose_step_6(workdir, "wandb")
    run_toy(workdir, {"train.report_to": "wandb"})
    assert wandb.run is own
    own.log({"is_open": 1})
    wandb.teardown()

    (run_id,) = {start["tracker_id"] for start in lines_of(workdir, "starts.jsonl")}
    files = sorted(tmp_path.glob(f"wandb/offline-run-*/run-{run_id}.wandb"), key=os.path.getmtime)
    records = [record for file in files for record in wandb_records(file)]
    history = [values_of(record.history.item) for record in records if record.HasField("history")]
    latest = {numbers["step"]: numbers for numbers in history}
    assert [latest[line["step"]] for line in lines_of(workdir)] == list(map(numbers_of, lines_of(workdir)))
    assert numbers_of(lost) in history and lost["loss"] != latest[6]["train/loss"]
    assert [record.exit.exit_code for record in records if record.HasField("exit")] == [42, 0]
    assert ("*", "step") in {(record.metric.glob_name, record.metric.step_metric) for record in records}
    run = next(record.run for record in records if record.HasField("run"))
    assert (run.project, run.display_name, values_of(run.config.update)["train.steps"]) == (
        "moods",
        "run",
        12,
    )
    assert not run.host and not run.git.commit
    kinds = {record.WhichOneof("record_type") for record in records}
    assert kinds <= {"header", "run", "config", "telemetry", "metric", "history", "summary", "exit"}
    assert not [path for file in files for path in (file.parent / "files").iterdir()]


def test_mlflow_gets_the_config_and_the_lines_in_one_run(tmp_path):
    mlflow, workdir = pytest.importorskip("mlflow"), tmp_path / "run"
    client = mlflow.MlflowClient()
    with mlflow.start_run() as own:
        lost = stop_and_lose_step_6(workdir, "mlflow")
        ours = [own.info.experiment_id], "tags.`structxl.kind` = 'pretrain'"
        assert [run.info.status for run in client.search_runs(*ours)] == ["KILLED"]
        run_toy(workdir, {"train.report_to": "mlflow"})
        assert mlflow.active_run() is own and client.get_run(own.info.run_id).info.status == "RUNNING"
    (run,) = client.search_runs(*ours)
    assert (run.info.run_name, run.info.status, run.data.params["train.steps"]) == ("run", "FINISHED", "12")
    assert set(run.data.tags) == {"mlflow.runName", "structxl.id", "structxl.kind"}
    latest = {}
    for key in run.data.metrics:
        for metric in sorted(
            client.get_metric_history(run.info.run_id, key), key=lambda each: each.timestamp
        ):
            latest.setdefault(metric.step, {})[key] = metric.value
    lines = lines_of(workdir)
    assert [latest[line["step"]] for line in lines] == list(map(numbers_of, lines))
    assert lost["loss"] != latest[6]["train/loss"]
    steps = [metric.step for metric in client.get_metric_history(run.info.run_id, "step")]
    assert (steps.count(3), steps.count(6)) == (1, 2)


def test_a_key_that_a_resume_adds_sends_the_earlier_lines_and_changes_no_result(
    stand_in, reference, tmp_path
):
    with pytest.raises(StoppedBySignal):
        run_toy(tmp_path / "run", observer=SignalAt(5))
    assert not stand_in.steps and "WANDB_SOME_TELEMETRY" not in os.environ
    run_toy(tmp_path / "run", {"train.report_to": "json"})
    assert (stand_in.steps, stand_in.ends, os.environ["WANDB_SOME_TELEMETRY"]) == (
        [0, 3, 6, 9, 12],
        [0],
        "off",
    )
    assert_same_run(tmp_path / "run", reference)


def test_a_tracker_that_fails_catches_up_later(stand_in, tmp_path, monkeypatch, caplog):
    send, failures = stand_in.send, [OSError("the server is down")]

    def failing(self, numbers):
        if numbers["step"] == 6 and failures:
            raise failures.pop()
        send(self, numbers)

    monkeypatch.setattr(stand_in, "send", failing)
    for name in ("POLL_SECONDS", "RETRY_SECONDS"):
        monkeypatch.setattr(reporting, name, 0.001)
    run_toy(tmp_path / "run", {"train.report_to": "json"})
    assert stand_in.steps == [0, 3, 6, 9, 12]
    assert "could not report to json: the server is down. Training goes on." in caplog.messages


def test_a_tracker_that_hangs_holds_nothing_up(stand_in, reference, tmp_path, monkeypatch, caplog):
    released = threading.Event()
    monkeypatch.setattr(stand_in, "__init__", lambda *_: released.wait(60) and None)
    monkeypatch.setattr(reporting, "CLOSING_SECONDS", 0.01)
    run_toy(tmp_path / "run", {"train.report_to": "json"})
    assert not stand_in.steps and "json may lack some of this run's metrics" in caplog.text
    released.set()
    assert_same_run(tmp_path / "run", reference)


@pytest.mark.parametrize(
    ("names", "message"),
    [("wandb,mlfow", "Did you mean mlflow"), *((name, rf"structxl-jax\[{name}\]") for name in TRACKERS)],
)
def test_a_wrong_name_or_a_missing_extra_is_refused_at_once(names, message, tmp_path, monkeypatch):
    for name in TRACKERS:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(InputError, match=message):
        run_toy(tmp_path / "run", {"train.report_to": names})
    with pytest.raises(InputError, match=message):
        structxl_jax.sweep("classify", "no data", "no model", "run", overrides={"train.report_to": names})
    assert not (tmp_path / "run").exists()


def test_a_command_without_the_key_needs_no_tracker(stand_in, store, monkeypatch):
    keys = SMALL_MODEL | {"train.steps": 0, "execution.devices": 1}
    result = structxl_jax.pretrain("bert:tiny", store, "run", overrides=keys | {"train.report_to": "json"})
    assert stand_in.steps == [0]
    monkeypatch.delitem(TRACKERS, "json")
    assert structxl_jax.pretrain("bert:tiny", store, "run", overrides=keys) == result
    assert structxl_jax.load("run").tokens(["w7"]) == [["[CLS]", "w7", "[SEP]"]]
