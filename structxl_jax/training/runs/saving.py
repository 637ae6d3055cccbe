"""Saves the training state in the background, with a checksum of each array.

Orbax writes the checkpoints, and `CheckpointFolder` prunes them. Orbax's `CheckpointManager` cannot drop a
single item of a step, it deletes old steps before the new one is synced to disk, and in a bucket it deletes
a step that is still marked as committed, so that a kill could leave one that looks damaged.
"""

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
from structxl_jax.training.runs.checkpoint_folder import RECORD, CheckpointFolder, with_crc32
from structxl_jax.training.runs.state import TrainState

SAVE_TIMEOUT_SECONDS = 1800
_STRAGGLER_SECONDS = 60  # after one writer has failed, how long to wait for the others


class Saver(contextlib.AbstractContextManager["Saver"]):
    """Every host must make the same calls. Leaving the context waits for the save in progress."""

    def __init__(self, folder: CheckpointFolder, rolling_count: int) -> None:
        self._folder, self._rolling_count = folder, rolling_count
        self._writers: list[ocp.Future] = []  # of the save in progress
        options = ocp.options.AsyncOptions(SAVE_TIMEOUT_SECONDS, create_directories_asynchronously=False)
        self._checkpointer = ocp.AsyncCheckpointer(_StateHandler(self._writers), async_options=options)
        self._finisher = ThreadPoolExecutor(1, "checkpoint")
        self._pending: Future[None] | None = None

    def save(self, step: int, state: TrainState, notes: dict[str, Any], kept: bool) -> None:
        """Returns once the state is copied off the devices. A resume gets the `notes` back."""
        self.wait()
        items = {name: tree for name, tree in state._asdict().items() if jax.tree.leaves(tree)}
        record = {"step": step, "kept": kept, "notes": notes, "arrays": checksums.describe(items)}
        arrays = {name: ocp.args.PyTreeSave(storable(name, tree)) for name, tree in items.items()}
        arguments = _StateArgs(**arrays, **{RECORD: ocp.args.JsonSave(with_crc32(record))})
        with self._reporting_failure(step):
            self._checkpointer.save(self._folder.at(step), args=arguments)
        self._pending = self._finisher.submit(self._finish, step)

    def check(self) -> None:
        """Raises if the save in the background has failed."""
        if self._pending is not None and self._pending.done():
            self.wait()

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        # After a failure on one host of many, the others may never finish their part.
        if error_type is None or jax.process_count() == 1:
            self.wait()
        self._finisher.shutdown(wait=False)

    def _finish(self, step: int) -> None:
        with self._reporting_failure(step):
            self._checkpointer.wait_until_finished()
            self._writers.clear()
            _tell_the_launcher()
            if hosts.is_first_host():
                flush_tree(self._folder.at(step))
                self._folder.prune(self._rolling_count)

    @contextlib.contextmanager
    def _reporting_failure(self, step: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # tensorstore reports a full disk or an outage as a ValueError
            self._wait_for_writers()
            if isinstance(error, Outage):
                raise
            raise write_failure(self._folder.at(step), error) from error

    def _wait_for_writers(self) -> None:
        """Orbax raises at the first failure. Writers that go on would race with the next start's cleanup."""
        deadline = time.monotonic() + _STRAGGLER_SECONDS
        while self._writers:
            with contextlib.suppress(Exception):
                self._writers.pop().result(max(0, deadline - time.monotonic()))


class _StateHandler(ocp.CompositeCheckpointHandler):
    """Orbax's handler of several items, which also adds each background writer that it starts to a list."""

    def __init__(self, writers: list[ocp.Future]) -> None:
        registry = ocp.type_handlers.create_type_handler_registry((jax.Array, _ArrayHandler(writers)))
        trees = {
            name: ocp.PyTreeCheckpointHandler(type_handler_registry=registry) for name in TrainState._fields
        }
        super().__init__(**trees, **{RECORD: ocp.JsonCheckpointHandler()})
        self.writers = writers

    async def async_save(self, directory: Any, args: Any) -> list[ocp.Future]:
        started = await super().async_save(directory, args)
        self.writers.extend(started)
        return started


@ocp.args.register_with_handler(_StateHandler, for_save=True, for_restore=True)
class _StateArgs(ocp.args.Composite):
    """Orbax accepts a handler only if a class of arguments is registered for it."""


class _ArrayHandler:
    """Wraps orbax's default array handler in the same way: an item's future hides several writers."""

    def __init__(self, writers: list[ocp.Future]) -> None:
        self.default, self.writers = ocp.type_handlers.get_type_handler(jax.Array), writers

    def __getattr__(self, name: str) -> Any:
        return getattr(self.default, name)

    async def serialize(self, *arguments: Any) -> list[ocp.Future]:
        started = await self.default.serialize(*arguments)
        self.writers.extend(started)
        return started


def _tell_the_launcher() -> None:
    """A new checkpoint resets the launcher's count of failures: the run is not in a crash loop."""
    if file := os.environ.get("STRUCTXL_SAVED_FILE"):
        with contextlib.suppress(OSError):
            Path(file).touch()


def storable(item: str, tree: Any) -> Any:
    """Parameters keep their tree. Other items are flattened by path, so no library's class is stored."""
    if item == "params":
        return tree
    return {path.replace("/", "."): leaf for path, leaf in by_path(item, tree).items()}


def by_path(item: str, tree: Any) -> dict[str, Any]:
    return checksums.named_leaves({item: tree})
