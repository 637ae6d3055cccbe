"""A grid of fine-tuning runs, then more seeds of the best, as one command that can be resumed."""

import dataclasses
import itertools
import statistics
from collections.abc import Mapping
from typing import Any

from etils import epath

from structxl_jax.config import dotted, may_change_on_resume, number_list, require
from structxl_jax.data.spreadsheets import spreadsheet_text
from structxl_jax.devices import hosts
from structxl_jax.errors import Diverged
from structxl_jax.experiment.finetuning import finetune
from structxl_jax.experiment.initial_model import file_stamp, require_unchanged
from structxl_jax.experiment.testing import score_test_set
from structxl_jax.finetune_config import FinetuneConfig, GridConfig, SweepConfig, TaskSetup
from structxl_jax.interop.load import load_model
from structxl_jax.interop.runs import stored_sets
from structxl_jax.paths import open_path
from structxl_jax.runs.beginning import run_beginning
from structxl_jax.runs.journal import Journal, claim_journal, journal_beginning, trial_runs
from structxl_jax.runs.run import Run
from structxl_jax.settings import Beginning, Settings, Values
from structxl_jax.tasks.sets import StoredSets, TrainingSets
from structxl_jax.training.observer import NewObserver

Trial = dict[str, Any]

# Each axis: its key under `sweep`, the key that it sets, and its name in tables and folders.
_AXES = [
    ("batch_sizes", "train.batch_size", "batch"),
    ("learning_rates", "optimizer.learning_rate", "rate"),
    ("epochs", "train.epochs", "epochs"),
    ("dropouts", "model.dropout", "dropout"),
]
_KEYS = {name: key for _, key, name in _AXES} | {"seed": "seed"}


@dataclasses.dataclass(frozen=True)
class Sweep:
    settings: Settings[SweepConfig]
    begun: Beginning | None
    grid: list[Trial]
    seeds: range

    @classmethod
    def load(cls, name: str, overrides: Mapping[str, Any], workdir: str | None = None) -> "Sweep":
        settings = Settings.load(SweepConfig, "finetune", name, overrides)
        if begun := journal_beginning(workdir, "sweep", _recovered) if workdir else None:
            begun = begun._replace(values=dotted(SweepConfig()) | dict(begun.values))
        settings = settings.resuming(begun)
        grid, seed = settings.part(GridConfig, "sweep."), settings.part(TaskSetup).seed
        # A key that is overridden by itself is no longer an axis, nor are epochs where steps replace them.
        fixed = {
            *overrides,
            *(["train.epochs"] if settings.part(TaskSetup).train.steps and not begun else []),
        }
        axes = {
            label: [settings.values[key]] if key in fixed else _numbers(grid, axis)
            for axis, key, label in _AXES
        }
        points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
        for point in points:
            settings.choosing(_keys_of(point)).part(TaskSetup)
        return cls(settings, begun, points, range(seed, seed + grid.seeds))

    def run(self, sets: TrainingSets, model: str, workdir: str, progress: NewObserver) -> dict[str, Any]:
        stamp, loaded = file_stamp(model), load_model(model)
        fitted, fingerprint = self.settings.finetuning(loaded), loaded.fingerprint
        step = loaded.history.step if loaded.history else None
        del loaded  # each trial loads its own
        for point in self.grid:
            _ = fitted.choosing(_keys_of(point)).config  # checks the model's keys too
        config = dotted(fitted.choosing(_keys_of(self.grid[0]) | _axes_of(self.grid)).config)
        # With another grid, the winner might be a trial whose checkpoints were discarded.
        identity = {key: config[key] for key in dotted(FinetuneConfig()) if _is_fixed(key)}
        identity |= {"the grid": self.grid, "seed": self.seeds[0], "--init": fingerprint}
        identity |= {"--data": [source.fingerprint for source in sets.sources]}
        now = Beginning(self.settings.origin, config)
        with claim_journal(workdir, "sweep", identity, now, self.begun) as journal:
            fitted.choosing(_keys_of(self.grid[0])).announced()
            initial = {"fingerprint": fingerprint, "stamp": stamp, "step": step}
            result = self._run(journal, sets, model, initial, progress)
            return result | score_test_set(sets, self.settings.part(TaskSetup), result["model"])

    def _run(
        self, journal: Journal, sets: TrainingSets, model: str, initial: Values, progress: NewObserver
    ) -> dict[str, Any]:
        names, best_by = sets.kind.score_names, sets.kind.best_by(self.settings.part(TaskSetup).task)
        shared: Any = self.settings.without(dotted(GridConfig(), "sweep."))
        shared = dataclasses.replace(shared, kind=FinetuneConfig)

        def result_of(point: Trial, seed: int) -> Trial:
            trial = point | {"seed": seed}
            folder = "_".join(f"{label}{value:g}" for label, value in point.items()) + f"_seed{seed}"

            def train(run: str) -> dict[str, Any]:
                hosts.on_first_host(lambda: require_unchanged(model, initial, str(journal.path)))
                with progress() as observer:
                    scores = finetune(shared.choosing(_keys_of(trial)), sets, model, run, observer)
                return {name: own for name, own in scores.items() if not isinstance(own, dict)}

            no_scores = dict.fromkeys(["step", "examples", *names])
            return trial | journal.trial(folder, train, no_scores) | {"run": folder}

        def merit(trial: Trial) -> float:
            return -float("inf") if trial[best_by] is None else trial[best_by]

        trials: list[Trial] = []
        for point in self.grid:
            trials.append(result_of(point, self.seeds[0]))
            best, *beaten = sorted(trials, key=merit, reverse=True)
            for trial in beaten:  # a grid of Base models would fill a disk
                journal.discard_checkpoints(trial["run"])
        if best["step"] is None:
            raise Diverged(f"{journal.path}: every trial diverged. Sweep lower rates, in another --workdir.")
        point = {label: best[label] for _, _, label in _AXES}
        repeats = [best, *(result_of(point, seed) for seed in self.seeds[1:])]
        trials += repeats[1:]
        columns = [*_KEYS, "step", *names, "run"]
        table = [columns, *([trial[column] for column in columns] for trial in trials)]
        journal.write("results.csv", spreadsheet_text(table))
        by_seed = {name: [trial[name] for trial in repeats if trial[name] is not None] for name in names}
        return {
            "examples": best["examples"],
            **{name: statistics.median(values) if values else None for name, values in by_seed.items()},
            "by_seed": by_seed,
            "settings": _keys_of(point),
            "model": str(journal.path / max(repeats, key=merit)["run"]),
            "trials": [dict(zip(columns, row, strict=True)) for row in table[1:]],
        }


def begun_sets(workdir: str) -> StoredSets | None:
    """Those of its first trials, which may be of an earlier release than its last."""
    folder = open_path(workdir)
    trials = trial_runs(folder) if (folder / "sweep.json").exists() else []
    stored = filter(None, (stored_sets(Run(trial)) for trial in trials))
    return max(stored, key=lambda own: own.splits_by_exact_text, default=None)


def _is_fixed(key: str) -> bool:
    return key not in _KEYS.values() and not may_change_on_resume(key)


def _keys_of(trial: Trial) -> dict[str, Any]:
    return {_KEYS[label]: value for label, value in trial.items()}


def _axes_of(grid: list[Trial]) -> dict[str, str]:
    """The keys under `sweep` that make this grid."""
    values = {axis: dict.fromkeys(str(point[label]) for point in grid) for axis, _, label in _AXES}
    return {f"sweep.{axis}": ",".join(own) for axis, own in values.items()}


def _recovered(identity: Values, folders: list[epath.Path]) -> Values:
    """The first release's identity is from before the model was known, and a trial has what was used."""
    trial = next(filter(None, (run_beginning(folder, "finetune") for folder in folders)), None)
    if trial is None:
        return {}
    # A trial has counted out its steps and evaluations for its own batch size and epochs.
    own = {"train.steps": identity["train.steps"], "train.eval_every": 0, "seed": identity["seed"]}
    return {**trial.values, **own, **_axes_of(identity["the grid"]), "sweep.seeds": 5}


def _numbers(grid: GridConfig, axis: str) -> list[float]:
    values = number_list(f"sweep.{axis}", getattr(grid, axis), int if axis == "batch_sizes" else float)
    require(bool(values), f"sweep.{axis} is empty. Give numbers with commas between them.")
    return values
