"""The experiment trackers that `train.report_to` can name. Each gets a run's config and numbers, no more."""

import importlib
import os
import re
import time
from collections.abc import Mapping
from typing import ClassVar, NamedTuple, Protocol

from structxl_jax.config.keys import Values, require
from structxl_jax.errors import InputError, StoppedBySignal, first_line, suggest

STEP = "step"  # one of the numbers of each line
_PROJECT = "structxl"  # unless the library's own settings name one
_UPLOAD_SECONDS = 20.0


class TrackedRun(NamedTuple):
    id: str  # the same at every start
    name: str
    kind: str
    config: Values


class Tracker(Protocol):
    """Opens the tracker's record of a run, or makes one. It leaves the program's own active run alone."""

    opt_outs: ClassVar[Mapping[str, str]]  # the variables that turn off the library's telemetry
    last_step: int  # that it held when it was opened, or -1

    def __init__(self, run: TrackedRun) -> None: ...

    def send(self, numbers: Mapping[str, float]) -> None: ...

    def end(self, exit_code: int) -> None: ...


class _WeightsAndBiases:
    opt_outs: ClassVar[Mapping[str, str]] = {"WANDB_ERROR_REPORTING": "false"}

    def __init__(self, run: TrackedRun) -> None:
        import wandb

        chosen = wandb.setup().settings
        is_online = chosen.mode not in ("offline", "dryrun", "disabled")
        # Or else `init` would ask for a key, in the middle of the progress bar.
        if is_online and wandb.run is None and not wandb.login(prompt=False, verify=False):
            raise InputError("it has no API key. Run `wandb login`, or set WANDB_MODE=offline")
        self._run = wandb.init(
            id=run.id,
            project=chosen.project or _PROJECT,
            name=chosen.run_name or run.name,
            job_type=chosen.run_job_type or run.kind,
            config=dict(run.config),
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(
                console="off",  # messages quote the user's texts
                save_code=False,
                disable_code=True,
                disable_git=True,
                disable_job_creation=True,
                label_disable=True,
                sagemaker_disable=True,
                sync_tensorboard=False,
                host="",
                x_disable_meta=True,
                x_disable_machine_info=True,
                x_disable_stats=True,  # its monitor also asks a cloud metadata server
                x_save_requirements=False,
                quiet=True,
                finish_timeout=_UPLOAD_SECONDS,
            ),
        )
        # W&B's own step only rises, so it would drop the steps that a resume takes again.
        self._run.define_metric("*", step_metric=STEP)
        self.last_step = int(self._run.summary.get(STEP, -1))

    def send(self, numbers: Mapping[str, float]) -> None:
        self._run.log(dict(numbers))

    def end(self, exit_code: int) -> None:
        self._run.finish(exit_code)


class _MLflow:
    opt_outs: ClassVar[Mapping[str, str]] = {"MLFLOW_DISABLE_TELEMETRY": "true"}

    def __init__(self, run: TrackedRun) -> None:
        import mlflow

        # Unlike `mlflow.start_run`, a client adds no tags for the user, the program or its repository.
        self._client = client = mlflow.MlflowClient()
        if not (experiment := os.environ.get("MLFLOW_EXPERIMENT_ID")):  # `mlflow.set_experiment` sets it
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or _PROJECT
            known = client.get_experiment_by_name(name)
            experiment = known.experiment_id if known else client.create_experiment(name)
        tags = {"structxl.id": run.id, "structxl.kind": run.kind}
        found = client.search_runs([experiment], f"tags.`structxl.id` = '{run.id}'")
        record = found[0] if found else client.create_run(experiment, tags=tags, run_name=run.name)
        self._id, self.last_step = record.info.run_id, int(record.data.metrics.get(STEP, -1))
        client.update_run(self._id, "RUNNING")
        params = [
            mlflow.entities.Param(key, str(value))
            for key, value in run.config.items()
            if key not in record.data.params  # MLflow refuses to change one
        ]
        client.log_batch(self._id, params=params, synchronous=True)

    def send(self, numbers: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now, step = time.time_ns() // 1_000_000, int(numbers[STEP])
        # A name may hold a file's, and MLflow allows few characters.
        metrics = [Metric(re.sub(r"[^\w/. -]", "_", key), value, now, step) for key, value in numbers.items()]
        self._client.log_batch(self._id, metrics, synchronous=True)

    def end(self, exit_code: int) -> None:
        status = {0: "FINISHED", StoppedBySignal.exit_code: "KILLED"}.get(exit_code, "FAILED")
        self._client.set_terminated(self._id, status)


# Each name is also that of the library's module, and of the extra that installs it.
TRACKERS: dict[str, type[Tracker]] = {"wandb": _WeightsAndBiases, "mlflow": _MLflow}


def load_trackers(report_to: str) -> dict[str, type[Tracker]]:
    """The entries that the key names, with their libraries imported."""
    names = list(dict.fromkeys(report_to.replace(",", " ").split()))
    for name in names:
        require(name in TRACKERS, f"train.report_to holds {name}, no tracker. {suggest(name, TRACKERS)}")
    for name in names:
        for variable, value in TRACKERS[name].opt_outs.items():
            os.environ.setdefault(variable, value)
        try:
            # W&B leaves a folder of its name, which Python would import if the library is missing.
            if not importlib.import_module(name).__file__:
                raise ImportError(f"No module named {name!r}")
        except ImportError as error:
            raise InputError(
                f"config: train.report_to holds {name}, which cannot be imported ({first_line(error)}). "
                f"Install it with `pip install 'structxl-jax[{name}]'`."
            ) from error
    return {name: TRACKERS[name] for name in names}
