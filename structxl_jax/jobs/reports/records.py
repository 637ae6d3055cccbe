"""What a report shows of a run, read from its directory. Nothing is changed, so the run may be live."""

import dataclasses
import itertools
import math
import os
from collections.abc import Sequence
from typing import Any

from etils import epath

from structxl_jax.config.keys import flatten
from structxl_jax.errors import InputError
from structxl_jax.files.paths import is_remote, names_in, open_path
from structxl_jax.interop.runs import EPOCH_FACT, HEAD_FACT, INIT_FACT
from structxl_jax.jobs.trials import stored_results
from structxl_jax.training.runs.checkpoint_folder import BEST, DamagedCheckpoint
from structxl_jax.training.runs.logs import METRICS, STARTS, heldout_scores, read_lines
from structxl_jax.training.runs.run import Run, is_run

UNTRAINED = "_untrained"  # a comparison's run of no steps; no variant's folder lacks a rate
PROBE_SCORES = {
    "trigram_accuracy": "Trigram preference, %",
    "cloze_accuracy": "Cloze accuracy, %",
    "cloze_loss": "Cloze loss, nats",
    "order_accuracy": "Sentence order probe, %",
}
# The sentence-order probe is at chance even for BERT-Base, so no table shows it.
TELLING_PROBES = {key: title for key, title in PROBE_SCORES.items() if key != "order_accuracy"}


@dataclasses.dataclass(frozen=True)
class RunRecord:
    name: str
    path: epath.Path
    config: dict[str, Any]  # by dotted key, and the data and the initial model as if they were keys
    facts: dict[str, Any]
    lines: list[dict[str, Any]]
    starts: list[dict[str, Any]]
    best: dict[str, Any]  # of a fine-tuning run: the step and its dev scores
    probes: dict[str, Any]  # of a comparison's trial

    @property
    def is_tuned(self) -> bool:
        return HEAD_FACT in self.facts

    @property
    def steps_per_epoch(self) -> int:
        """Older runs do not record it, but most of them have one feature an example."""
        examples = self.facts.get("train_examples", 1)
        return self.facts.get(EPOCH_FACT) or math.ceil(examples / self.config["train.batch_size"])

    @property
    def last(self) -> dict[str, Any]:
        return self.lines[-1] if self.lines else {"step": 0}

    @property
    def heldout(self) -> dict[str, Any]:
        """The newest evaluation."""
        return next((heldout_scores(line) for line in reversed(self.lines) if "heldout_loss" in line), {})


def read_runs(workdirs: Sequence[str]) -> list[RunRecord]:
    """A folder of runs, as `sweep` and `compare` write, stands for all of them."""
    paths = list(dict.fromkeys(path for workdir in workdirs for path in _runs_in(workdir)))
    # A run is named by what follows the folders that all share.
    levels = zip(*(path.parts[:-1] for path in paths), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    return [_read(path, "/".join(path.parts[shared:])) for path in paths]


def _runs_in(workdir: str) -> list[epath.Path]:
    path = open_path(workdir if is_remote(workdir) else os.path.abspath(workdir))  # noqa: PTH100
    if is_run(path):
        return [path]
    names = sorted(set(names_in(path)) - {UNTRAINED}) if path.is_dir() else []
    if runs := [path / name for name in names if (path / name).is_dir() and is_run(path / name)]:
        return runs
    raise InputError(f"{workdir} is not a run directory, and holds none. Give a run's --workdir.")


def _read(path: epath.Path, name: str) -> RunRecord:
    run = Run(path)
    data = ", ".join(
        f"{epath.Path(source.path).name} ({source.fingerprint[:8]})"
        + f" at {source.weight:.3g}" * (source.weight != 1)
        for source in run.sources
    )
    origin = {"--data": data, "--init": run.facts.get(INIT_FACT, {}).get("name", "")}
    return RunRecord(
        name,
        path,
        origin | flatten(run.config_values),
        run.facts,
        read_lines(path / METRICS),
        read_lines(path / STARTS),
        _best(run),
        stored_results(path.parent, "compare").get(path.name, {}),
    )


def _best(run: Run) -> dict[str, Any]:
    try:
        return run.checkpoints.record(run.checkpoints.steps()[-1])["notes"].get(BEST, {})
    except (DamagedCheckpoint, IndexError):  # a sweep keeps the scores of the trials that it discarded
        return stored_results(run.path.parent, "sweep").get(run.path.name, {})
