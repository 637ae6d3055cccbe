"""The folder of checkpoints: which are complete, their records, and pruning old ones."""

import contextlib
import json
import zlib
from typing import Any

from etils import epath

from structxl_jax.errors import InputError, first_line
from structxl_jax.files.paths import is_remote, names_in, raise_if_outage

RECORD, CARRY = "record", "carry"
BEST = "best"  # a key of a record's notes: the step that has scored best so far, with its scores
DAMAGED, DISCARDED = ".damaged", ".discarded"
UNFINISHED = ".orbax-checkpoint-tmp"
COMMITTED = "commit_success.txt"  # a bucket cannot rename, so there orbax writes this file last


class DamagedCheckpoint(Exception):
    """A checkpoint's files no longer hold what was saved."""


def with_crc32(record: dict[str, Any]) -> dict[str, Any]:
    return {"crc32": zlib.crc32(json.dumps(record, sort_keys=True).encode()), "record": record}


class CheckpointFolder:
    def __init__(self, path: epath.Path) -> None:
        self.path = path

    def at(self, step: int) -> epath.Path:
        return self.path / str(step)

    def names(self) -> list[str]:
        try:
            return names_in(self.path)
        except OSError as error:
            raise_if_outage(error, self.path)
            raise InputError(
                f"{self.path} cannot be read: {first_line(error)}. Restore access to it."
            ) from error

    def steps(self) -> list[int]:
        """The steps whose saving was finished, ascending."""
        return sorted(int(name) for name in self.names() if name.isdecimal() and self._is_committed(name))

    def has_carry(self, step: int) -> bool:
        """Also false if pruning was interrupted while it deleted the carry."""
        return CARRY in names_in(self.at(step)) and self._is_committed(f"{step}/{CARRY}")

    def set_aside_names(self) -> list[str]:
        return [name for name in self.names() if DAMAGED in name]

    def record(self, step: int) -> dict[str, Any]:
        try:
            stored = json.loads((self.at(step) / RECORD / "metadata").read_bytes())
            intact = with_crc32(stored["record"]) == stored and stored["record"]["step"] == step
        except (
            FileNotFoundError,
            NotADirectoryError,
            ValueError,
            KeyError,
            TypeError,
            RecursionError,
        ) as error:
            raise DamagedCheckpoint(f"its record cannot be read ({first_line(error)})") from error
        if not intact:
            raise DamagedCheckpoint("its record does not match its checksum")
        return stored["record"]

    def best_steps(self, steps: list[int]) -> list[int]:
        """The best step so far according to each of these checkpoints, where its record has one."""
        best = []
        for step in steps:
            with contextlib.suppress(DamagedCheckpoint, KeyError):
                best.append(self.record(step)["notes"][BEST]["step"])
        return best

    def kept_steps(self) -> list[int]:
        """The steps that a running trainer will never prune, and the best step."""
        steps, kept = self.steps(), []
        for step in steps:
            with contextlib.suppress(DamagedCheckpoint):
                kept += [step] * self.record(step)["kept"]
        return sorted({*kept, *self.best_steps(steps)[-1:]})

    def set_aside(self, step: int) -> str:
        """Keeps a damaged checkpoint under a name that no resume reads."""
        taken, name = self.names(), f"{step}{DAMAGED}"
        while name in taken:
            name += "-again"
        self.at(step).rename(self.path / name)
        return str(self.path / name)

    def remove_leftovers(self) -> None:
        """Removes what a killed process was writing or deleting."""
        for name in self.names():
            uncommitted = name.isdecimal() and not self._is_committed(name)
            if uncommitted or name.endswith(DISCARDED) or UNFINISHED in name:
                (self.path / name).rmtree()

    def prune(self, rolling_count: int) -> None:
        """Keeps the newest few whole. Of the older ones, the kept and the best lose only their carry."""
        steps = self.steps()
        best = self.best_steps(steps[-rolling_count:])  # a resume may go back to any of these
        for step in steps[:-rolling_count]:
            try:
                kept = self.record(step)["kept"] or step in best
            except DamagedCheckpoint:
                continue  # without its record, we cannot tell that it may go
            unwanted = self.at(step) / CARRY if kept else self.at(step)
            if unwanted.exists():
                self._discard(unwanted)

    def _discard(self, folder: epath.Path) -> None:
        # Uncommit it first, so that a kill during the deletion leaves nothing that looks damaged.
        if is_remote(folder):
            (folder / COMMITTED).unlink(missing_ok=True)
        else:
            folder = folder.rename(self.path / f"{folder.name}{DISCARDED}")
        folder.rmtree()

    def _is_committed(self, name: str) -> bool:
        return not is_remote(self.path) or COMMITTED in names_in(self.path / name)
