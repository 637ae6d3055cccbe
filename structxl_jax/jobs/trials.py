"""Runs the trials of `sweep` and `compare`, in a folder that remembers which of them have finished."""

import contextlib
import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from etils import epath

from structxl_jax.config.keys import Values, flatten
from structxl_jax.config.resolve import ConfigSource, StoredConfig
from structxl_jax.errors import Diverged, InputError, first_line
from structxl_jax.files.paths import open_path, raise_if_outage, write_json, write_whole, writing
from structxl_jax.files.spreadsheets import spreadsheet_text
from structxl_jax.training import upgrade
from structxl_jax.training.devices import hosts
from structxl_jax.training.runs import lock
from structxl_jax.training.runs.run import CHECKPOINTS, contents, is_run, make_workdir
from structxl_jax.training.runs.stored_config import peek, run_description

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_TRIAL_COMMANDS = {"sweep": "finetune", "compare": "pretrain"}

Point = TypeVar("Point")  # of a grid
Trial = dict[str, Any]  # its settings and its scores


class Trials:
    """Every host must call it alike."""

    def __init__(self, file: epath.Path, content: dict[str, Any], check_lock: Callable[[], None]) -> None:
        self.path, self._name, self._content, self._check_lock = file.parent, file.name, content, check_lock
        self.results: dict[str, Any] = content["results"]

    def search(
        self,
        grids: Sequence[Sequence[Point]],
        seeds: int,
        trial: Callable[[Point, int], Trial],
        merit: Callable[[Trial], float | None],
        discard_losers: bool = False,
    ) -> tuple[list[Trial], list[Trial]]:
        """Tries each grid's points with the first seed, and then its best point with the other seeds.

        `trial` gets a point and the seed's number, from 0. Returns the grids' trials, and then the best
        points' trials, seed by seed.
        """
        tried, winners = [], []
        for grid in grids:
            results: list[tuple[Point, Trial]] = []
            for point in grid:
                results.append((point, trial(point, 0)))
                best, *losers = sorted(results, key=lambda pair: or_worst(merit(pair[1])), reverse=True)
                for _, loser in losers if discard_losers else ():
                    self._discard_checkpoints(loser["run"])
            tried += [result for _, result in results]
            winners.append(best)
        if all(result.get("step") is None for result in tried):
            raise Diverged(
                f"{self.path}: every trial diverged. Try lower learning rates, in a new --workdir."
            )
        repeats = [trial(point, seed) if seed else first for seed in range(seeds) for point, first in winners]
        return tried, repeats

    def run(self, name: str, train: Callable[[str], Mapping[str, Any]], if_diverged: Trial) -> Trial:
        """The stored result, or else that of `train`, which gets the trial's run directory."""
        if name not in self.results:
            logger.info("\nTrial %s:", name)
            try:
                self.results[name] = train(str(self.path / name))
            except Diverged:
                logger.warning("trial %s diverged, and has no scores.", name)
                self.results[name] = if_diverged
            self.write(self._name, json.dumps(self._content, indent=2) + "\n")
        return self.results[name]

    def write_results(self, records: Sequence[Mapping[str, Any]]) -> None:
        table = [list(records[0]), *(list(record.values()) for record in records)]
        self.write("results.csv", spreadsheet_text(table))

    def write(self, name: str, text: str) -> None:
        def write() -> None:
            self._check_lock()
            with writing(self.path / name):
                write_whole(self.path / name, text)

        hosts.on_first_host(write)

    def _discard_checkpoints(self, name: str) -> None:
        def discard() -> None:
            with writing(self.path / name):
                if (folder := self.path / name / CHECKPOINTS).exists():
                    folder.rmtree()

        hosts.on_first_host(discard)


def or_worst(merit: float | None) -> float:
    """A trial that diverged has none, and ranks last."""
    return -float("inf") if merit is None else merit


def stored_results(folder: epath.Path, command: str) -> dict[str, Any]:
    """For a reader. Empty if the folder is not that command's."""
    return peek(folder / f"{command}.json", FORMAT_VERSION).get("results", {})


def stored_trials_config(
    workdir: str,
    command: str,
    source: ConfigSource[Any],
    recover: Callable[[Values, list[tuple[str, Values]]], Values],
) -> StoredConfig | None:
    """None until a trial has started. `recover` is `upgrade`'s, for a folder that kept no config."""
    folder = open_path(workdir)
    stored = peek(folder / f"{command}.json", FORMAT_VERSION)
    if not stored.get("identity") or not _has_started(stored, folder):
        return None
    if not (values := stored.get("config")):
        runs = [(run.name, run_description(run, _TRIAL_COMMANDS[command])) for run in trial_runs(folder)]
        values = recover(stored["identity"], [(name, flatten(run["config"])) for name, run in runs if run])
    if not values:
        return None
    recipe = upgrade.recipe_name(stored.get("config_name"), values, source, has_init=True)
    return StoredConfig(recipe, upgrade.config_values(source.schema, values))


def trial_runs(folder: epath.Path) -> list[epath.Path]:
    return [folder / name for name in contents(folder) if is_run(folder / name)]


@contextlib.contextmanager
def claim_trials(
    workdir: str, command: str, identity: Values, config: StoredConfig, stored: StoredConfig | None
) -> Iterator[Trials]:
    """Holds the folder. A new one keeps `config`; in one that has begun, `identity` must be as it was."""
    folder = open_path(workdir)
    file, checks = folder / f"{command}.json", [lambda: None]
    with contextlib.ExitStack() as stack:

        def claim() -> dict[str, Any]:
            _continued(file, identity, config, stored)  # a refusal leaves not even a lock
            make_workdir(folder)
            with writing(folder):
                checks.append(stack.enter_context(lock.held(folder)))
                content = _continued(file, identity, config, stored)  # the last holder may have added results
                write_json(file, content)
            return content

        content = hosts.on_first_host(claim)
        yield Trials(file, content, checks[-1])


def _has_started(content: Mapping[str, Any], folder: epath.Path) -> bool:
    return bool(content.get("results") or trial_runs(folder))


def _continued(
    file: epath.Path, identity: Values, config: StoredConfig, stored: StoredConfig | None
) -> dict[str, Any]:
    """What the folder's file is to hold from now on."""
    fresh = {"format_version": FORMAT_VERSION, "config_name": config.recipe, "config": config.values}
    fresh |= {"identity": identity, "results": {}}
    try:
        if not (names := contents(file.parent)):
            return fresh
        if file.name not in names:
            raise InputError(f"{file.parent} is not empty and has no {file.name}. Give a new --workdir.")
        content = json.loads(file.read_bytes())
        version, before, _ = content["format_version"], content["identity"], content["results"]
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise_if_outage(error, file)
        raise InputError(f"{file} cannot be read ({first_line(error)}). Give another --workdir.") from error
    if version != FORMAT_VERSION:
        raise InputError(f"{file} has format {version}, not {FORMAT_VERSION}. Upgrade structxl-jax.")
    if not _has_started(content, file.parent):
        return fresh
    began_with = {**(stored.values if stored else {}), **content.get("config", {})}
    # A key that is not there is one of a variant that this start adds, or one that its runs will check.
    for key, value in identity.items():
        if (there := began_with.get(key, before.get(key, value))) != value:
            raise InputError(
                f"{file.parent} holds other runs: {key} is {there!r} there and {value!r} here. "
                "Give the same settings to resume them, or another --workdir."
            )
    return fresh | content | {"config": {**config.values, **began_with}, "identity": {**before, **identity}}
