"""A folder of several runs, which remembers what they are for and which of them have finished."""

import contextlib
import json
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from etils import epath

from structxl_jax.devices import hosts
from structxl_jax.errors import Diverged, InputError, first_line
from structxl_jax.paths import open_path, raise_if_outage, write_json, write_whole, writing
from structxl_jax.runs import lock
from structxl_jax.runs.beginning import peek
from structxl_jax.runs.run import CHECKPOINTS, contents, is_run, make_workdir
from structxl_jax.settings import Beginning, Values

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


def stored_results(folder: epath.Path, command: str) -> dict[str, Any]:
    """For a reader. Empty if the folder is not that command's."""
    return peek(folder / f"{command}.json", FORMAT_VERSION).get("results", {})


def journal_beginning(
    workdir: str, command: str, recover: Callable[[Values, list[epath.Path]], Values]
) -> Beginning | None:
    """None until a trial has started. `recover` makes up for the config that the first release left out."""
    folder = open_path(workdir)
    stored = peek(folder / f"{command}.json", FORMAT_VERSION)
    if not stored.get("identity") or not _has_started(stored, folder):
        return None
    values = stored.get("config") or recover(stored["identity"], trial_runs(folder))
    if not values:
        return None
    return Beginning(stored.get("config_name"), values)


def trial_runs(folder: epath.Path) -> list[epath.Path]:
    return [folder / name for name in contents(folder) if is_run(folder / name)]


def _has_started(stored: Mapping[str, Any], folder: epath.Path) -> bool:
    return bool(stored.get("results") or trial_runs(folder))


@contextlib.contextmanager
def claim_journal(
    workdir: str, command: str, identity: Values, now: Beginning, begun: Beginning | None
) -> Iterator["Journal"]:
    """Holds the folder, and starts its journal or checks that `identity` repeats what that began with."""
    folder = open_path(workdir)
    file, checks = folder / f"{command}.json", [lambda: None]
    with contextlib.ExitStack() as stack:

        def claim() -> dict[str, Any]:
            _continued(file, identity, now, begun)  # a refusal leaves not even a lock
            make_workdir(folder)
            with writing(folder):
                checks.append(stack.enter_context(lock.held(folder)))
                content = _continued(file, identity, now, begun)  # the last holder may have added results
                write_json(file, content)
            return content

        content = hosts.on_first_host(claim)
        yield Journal(file, content, checks[-1])


def _continued(file: epath.Path, identity: Values, now: Beginning, begun: Beginning | None) -> dict[str, Any]:
    fresh = {"format_version": FORMAT_VERSION, "config_name": now.origin, "config": now.values}
    fresh |= {"identity": identity, "results": {}}
    try:
        if not (names := contents(file.parent)):
            return fresh
        if file.name not in names:
            raise InputError(f"{file.parent} is not empty and has no {file.name}. Give a new --workdir.")
        stored = json.loads(file.read_bytes())
        version, before, _ = stored["format_version"], stored["identity"], stored["results"]
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise_if_outage(error, file)
        raise InputError(f"{file} cannot be read ({first_line(error)}). Give another --workdir.") from error
    if version != FORMAT_VERSION:
        raise InputError(f"{file} has format {version}, not {FORMAT_VERSION}. Upgrade structxl-jax.")
    if not _has_started(stored, file.parent):
        return fresh
    config = {**(begun.values if begun else {}), **stored.get("config", {})}
    # A key that is not there is one of a variant that this start adds, or one that its runs will check.
    for key, value in identity.items():
        if (there := config.get(key, before.get(key, value))) != value:
            raise InputError(
                f"{file.parent} holds other runs: {key} is {there!r} there and {value!r} here. "
                "Give the same settings to resume them, or another --workdir."
            )
    return fresh | stored | {"config": {**now.values, **config}, "identity": {**before, **identity}}


class Journal:
    """Every host must call it alike."""

    def __init__(self, file: epath.Path, content: dict[str, Any], check_lock: Callable[[], None]) -> None:
        self.path, self._name, self._content, self._check_lock = file.parent, file.name, content, check_lock
        self.results: dict[str, Any] = content["results"]

    def trial(
        self, name: str, train: Callable[[str], Mapping[str, Any]], if_diverged: Mapping[str, Any]
    ) -> dict[str, Any]:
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

    def write(self, name: str, text: str) -> None:
        hosts.on_first_host(lambda: self._write(name, text))

    def discard_checkpoints(self, name: str) -> None:
        def discard() -> None:
            with writing(self.path / name):
                if (folder := self.path / name / CHECKPOINTS).exists():
                    folder.rmtree()

        hosts.on_first_host(discard)

    def _write(self, name: str, text: str) -> None:
        self._check_lock()
        with writing(self.path / name):
            write_whole(self.path / name, text)
