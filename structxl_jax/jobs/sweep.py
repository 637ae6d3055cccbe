"""`sweep`: a grid of fine-tuning runs, then more seeds of the best, as one command that can be resumed."""

import dataclasses
import itertools
import operator
import statistics
from typing import Any

from structxl_jax.config.keys import Values, dotted, number_list, require
from structxl_jax.config.resolve import ConfigSource, StoredConfig, kept_values, resolve, resolve_part
from structxl_jax.config.schema import (
    FinetuneConfig,
    GridConfig,
    SweepConfig,
    TaskSetup,
    may_change_on_resume,
)
from structxl_jax.config_files import read_config
from structxl_jax.errors import InputError
from structxl_jax.files.paths import open_path
from structxl_jax.interop.load import kept_checkpoints, load_model
from structxl_jax.interop.runs import stored_sets
from structxl_jax.jobs.adapt import is_adapting
from structxl_jax.jobs.arguments import Name, Overrides, Result, Table, as_keys, as_name
from structxl_jax.jobs.evaluations.test_set import score_test_set
from structxl_jax.jobs.finetune import checked_input, train
from structxl_jax.jobs.initial_model import InitialModel, file_stamp, require_unchanged
from structxl_jax.jobs.messages import messages
from structxl_jax.jobs.trials import Trial, Trials, claim_trials, or_worst, stored_trials_config, trial_runs
from structxl_jax.tasks.sets import StoredSets, TrainingSets
from structxl_jax.training import upgrade
from structxl_jax.training.devices import hosts
from structxl_jax.training.runs.logs import without_tables
from structxl_jax.training.runs.run import Run

Point = dict[str, Any]  # of the grid, by the axes' names

# Each axis: its key under `sweep`, the key that it sets, and its name in tables and folders.
_AXES = [
    ("batch_sizes", "train.batch_size", "batch"),
    ("learning_rates", "optimizer.learning_rate", "rate"),
    ("epochs", "train.epochs", "epochs"),
    ("dropouts", "model.dropout", "dropout"),
]
_KEYS = {name: key for _, key, name in _AXES} | {"seed": "seed"}


@messages()
def sweep(
    config: Name,
    data: Table,
    init: Name,
    workdir: Name,
    *,
    dev: Table | None = None,
    every_checkpoint: bool = False,
    overrides: Overrides = None,
) -> Result:
    """Fine-tunes `init` over a grid, and then repeats the best settings with more seeds.

    Returns those seeds' median dev scores, the best run as `model`, and every trial.

    Args:
        every_checkpoint: sweeps each kept checkpoint of the run `init`, and lists them under `checkpoints`.

    The others are those of `finetune`.
    """
    init, workdir = as_name("init", init), as_name("workdir", workdir)
    models = kept_checkpoints(init) if every_checkpoint else []
    steps = {int(model.rpartition("/")[2]): model for model in models}
    first = f"{workdir}/step{min(steps)}" if steps else workdir  # the others are swept as it was
    grid = Grid.load(as_name("config", config), as_keys(overrides), first)
    _, sets = checked_input(grid.source, grid.stored, data, dev, _stored_sets(first))
    hosts.start_jax()
    if not every_checkpoint:
        return _sweep_model(grid, sets, init, workdir)
    return {
        "checkpoints": [
            {"step": step} | _sweep_model(grid, sets, model, f"{workdir}/step{step}")
            for step, model in steps.items()
        ]
    }


@dataclasses.dataclass(frozen=True)
class Grid:
    source: ConfigSource[SweepConfig]
    stored: StoredConfig | None
    points: list[Point]
    seeds: range

    @classmethod
    def load(cls, name: str, overrides: Values, workdir: str | None = None) -> "Grid":
        source = read_config(SweepConfig, "finetune", name, overrides)
        if is_adapting(source):
            raise InputError(f"--config {name} takes no steps, so there is nothing to sweep. Use finetune.")
        stored = stored_trials_config(workdir, "sweep", source, upgrade.sweep_config) if workdir else None
        grid, setup = (
            resolve_part(source, stored, GridConfig, "sweep."),
            resolve_part(source, stored, TaskSetup),
        )
        # A key that is overridden by itself is no longer an axis, nor are epochs where steps replace them.
        fixed = {"train.epochs": setup.train.epochs} if setup.train.steps and not stored else {}
        fixed |= source.overrides
        axes = {name: [fixed[key]] if key in fixed else _numbers(grid, axis) for axis, key, name in _AXES}
        points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
        for point in points:
            resolve_part(source.with_overrides(_keys_of(point)), stored, TaskSetup)
        return cls(source, stored, points, range(setup.seed, setup.seed + grid.seeds))

    def trial_config(self, settings: Point) -> tuple[ConfigSource[FinetuneConfig], StoredConfig | None]:
        grid_keys = dotted(GridConfig(), "sweep.")
        source: Any = self.source.without(grid_keys).with_overrides(_keys_of(settings))
        kept = {k: v for k, v in kept_values(self.source, self.stored).items() if k not in grid_keys}
        return dataclasses.replace(source, schema=FinetuneConfig), StoredConfig(source.recipe, kept)


def _sweep_model(grid: Grid, sets: TrainingSets, init: str, workdir: str) -> Result:
    stamp, model = file_stamp(init), load_model(init)
    initial = InitialModel.of(model, stamp).record
    axes = {axis: dict.fromkeys(str(point[name]) for point in grid.points) for axis, _, name in _AXES}
    first = _keys_of(grid.points[0]) | {f"sweep.{axis}": ",".join(values) for axis, values in axes.items()}
    config = resolve(grid.source.with_overrides(first), grid.stored, model, announce=True)
    del model  # each trial loads its own
    values = dotted(config)
    # With another grid, the winner might be a trial whose checkpoints were discarded.
    identity = {key: values[key] for key in dotted(FinetuneConfig()) if _is_fixed(key)}
    identity |= {"the grid": grid.points, "seed": grid.seeds[0], "--init": initial["fingerprint"]}
    identity |= {"--data": [examples.fingerprint for examples in sets.sources]}
    with claim_trials(
        workdir, "sweep", identity, StoredConfig(grid.source.recipe, values), grid.stored
    ) as trials:
        result = _search(trials, grid, sets, sets.task.best_by, init, initial)
        return result | score_test_set(sets, config, result["model"])


def _search(
    trials: Trials, grid: Grid, sets: TrainingSets, best_by: str, init: str, initial: Values
) -> Result:
    names = sets.task.score_names

    def trial(point: Point, repeat: int) -> Trial:
        settings = point | {"seed": grid.seeds[repeat]}
        folder = "_".join(f"{name}{value:g}" for name, value in point.items()) + f"_seed{settings['seed']}"

        def scores(run: str) -> dict[str, Any]:
            hosts.on_first_host(lambda: require_unchanged(init, initial, str(trials.path)))
            return without_tables(train(*grid.trial_config(settings), sets, init, run))

        return (
            settings
            | trials.run(folder, scores, dict.fromkeys(["step", "examples", *names]))
            | {"run": folder}
        )

    # A grid of Base models would fill a disk.
    merit = operator.itemgetter(best_by)
    tried, repeats = trials.search([grid.points], len(grid.seeds), trial, merit, discard_losers=True)
    table = [
        {column: done[column] for column in [*_KEYS, "step", *names, "run"]} for done in tried + repeats[1:]
    ]
    trials.write_results(table)
    by_seed = {name: [done[name] for done in repeats if done[name] is not None] for name in names}
    best = max(repeats, key=lambda done: or_worst(merit(done)))
    return {
        "examples": repeats[0]["examples"],
        **{name: statistics.median(values) if values else None for name, values in by_seed.items()},
        "by_seed": by_seed,
        "settings": {key: best[name] for _, key, name in _AXES},
        "model": str(trials.path / best["run"]),
        "trials": table,
    }


def _stored_sets(workdir: str) -> StoredSets | None:
    """Those of its first trials, which may be of an earlier release than its last."""
    folder = open_path(workdir)
    runs = trial_runs(folder) if (folder / "sweep.json").exists() else []
    stored = filter(None, (stored_sets(Run(run)) for run in runs))
    return max(stored, key=lambda sets: sets.splits_by_exact_text, default=None)


def _is_fixed(key: str) -> bool:
    return key not in _KEYS.values() and not may_change_on_resume(key)


def _keys_of(point: Point) -> dict[str, Any]:
    return {_KEYS[name]: value for name, value in point.items()}


def _numbers(grid: GridConfig, axis: str) -> list[float]:
    values = number_list(f"sweep.{axis}", getattr(grid, axis), int if axis == "batch_sizes" else float)
    require(bool(values), f"sweep.{axis} is empty. Give numbers with commas between them.")
    return values
