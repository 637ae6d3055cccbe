"""Saves a state in the background, with a checksum of each array."""

import contextlib
import os
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from structxl_jax.errors import Outage
from structxl_jax.files.paths import flush_tree, write_failure
from structxl_jax.training.devices import hosts
from structxl_jax.training.runs import checksums
from structxl_jax.training.runs.checkpoint_folder import RECORD, CheckpointFolder, sealed
from structxl_jax.training.runs.state import TrainState

SAVE_TIMEOUT_SECONDS = 1800
_STRAGGLER_SECONDS = 60


class Saver(contextlib.AbstractContextManager["Saver"]):
    """Every host must call it alike. Leaving the context waits for the save in progress."""

    def __init__(self, folder: CheckpointFolder, rolling_count: int) -> None:
        self._folder, self._rolling_count = folder, rolling_count
        options = ocp.options.AsyncOptions(SAVE_TIMEOUT_SECONDS, create_directories_asynchronously=False)
        handler = ocp.CompositeCheckpointHandler()
        self._writers = _Writers(handler)
        self._orbax = ocp.AsyncCheckpointer(handler, async_options=options)
        self._finisher = ThreadPoolExecutor(1, "checkpoint")
        self._pending: Future[None] | None = None

    def save(self, step: int, state: TrainState, notes: dict[str, Any], kept: bool) -> None:
        """Returns once the state is copied off the devices. `notes` come back on a resume."""
        self.wait()
        items = {name: tree for name, tree in state._asdict().items() if jax.tree.leaves(tree)}
        record = {"step": step, "kept": kept, "notes": notes, "arrays": checksums.describe(items)}
        arrays = {name: ocp.args.PyTreeSave(storable(name, tree)) for name, tree in items.items()}
        arguments = ocp.args.Composite(**arrays, **{RECORD: ocp.args.JsonSave(sealed(record))})
        with self._explained(step):
            self._orbax.save(self._folder.at(step), args=arguments)
        self._pending = self._finisher.submit(self._finish, step)

    def check(self) -> None:
        """Raises if the save in the background has failed."""
        if self._pending is not None and self._pending.done():
            self.wait()

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After a failure on one host of many, the others may never finish their part.
        if kind is None or jax.process_count() == 1:
            self.wait()
        self._finisher.shutdown(wait=False)

    def _finish(self, step: int) -> None:
        with self._explained(step):
            try:
                self._orbax.wait_until_finished()
            finally:
                self._writers.wait()
            _tell_the_launcher()
            if hosts.is_first_host():
                flush_tree(self._folder.at(step))
                self._folder.prune(self._rolling_count)

    @contextlib.contextmanager
    def _explained(self, step: int) -> Iterator[None]:
        try:
            yield
        except Outage:
            raise
        except Exception as error:  # tensorstore reports a full disk or an outage as a ValueError
            raise write_failure(self._folder.at(step), error) from error


class _Writers:
    """Orbax reports an item's failure while the others still write, where the next start will clear up."""

    def __init__(self, handler: Any) -> None:
        self._started: list[Any] = []
        start = handler.async_save

        async def noted(*arguments: Any, **keywords: Any) -> list[Any]:
            self._started = await start(*arguments, **keywords)
            return self._started

        handler.async_save = noted  # orbax looks a handler up by its exact class

    def wait(self) -> None:
        started, self._started = self._started, []
        deadline = time.monotonic() + _STRAGGLER_SECONDS
        # An item's own writers are chained in the same way.
        for writer in (own for item in started for own in getattr(item, "_futures", [item])):
            with contextlib.suppress(Exception):
                writer.result(max(0, deadline - time.monotonic()))


def _tell_the_launcher() -> None:
    """Failures with a checkpoint between them are no crash loop, so it starts counting anew."""
    if file := os.environ.get("STRUCTXL_SAVED_FILE"):
        with contextlib.suppress(OSError):
            Path(file).touch()


def storable(item: str, tree: Any) -> Any:
    """Parameters are stored as their own tree. The rest goes by path, free of any library's classes."""
    return (
        tree if item == "params" else {name.replace("/", "."): x for name, x in by_path(item, tree).items()}
    )


def by_path(item: str, tree: Any) -> dict[str, Any]:
    return checksums.named_leaves({item: tree})
