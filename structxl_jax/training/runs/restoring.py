"""Restores checkpoints and verifies their checksums. After damage it warns, and uses an older one."""

import asyncio
import contextlib
import functools
import logging
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from structxl_jax.config.keys import nest
from structxl_jax.errors import InputError, Outage, StructXLError, first_line
from structxl_jax.files.paths import writing
from structxl_jax.training.devices import hosts
from structxl_jax.training.runs import checksums
from structxl_jax.training.runs.checkpoint_folder import CARRY, CheckpointFolder, DamagedCheckpoint
from structxl_jax.training.runs.saving import by_path, storable
from structxl_jax.training.runs.state import Params, TrainState

logger = logging.getLogger(__name__)

# Statuses of tensorstore and XLA that mean a failure to read, and not a damaged file.
NOT_DAMAGE = re.compile(
    r"\b(ABORTED|CANCELLED|DEADLINE_EXCEEDED|INTERNAL|PERMISSION_DENIED|RESOURCE_EXHAUSTED|UNAUTHENTICATED"
    r"|UNAVAILABLE|UNKNOWN): "
)


class Restored(NamedTuple):
    step: int
    state: TrainState
    notes: dict[str, Any]
    exact: bool  # false if the checkpoint's carry had been pruned


def restore_newest(folder: CheckpointFolder, like: TrainState) -> Restored | None:
    """The newest intact checkpoint, sharded as `like` says, or None if none was ever saved."""
    damaged: dict[int, str] = {}
    for step in reversed(hosts.on_first_host(folder.steps)):
        try:
            restored = _restore(folder, step, like)
        except DamagedCheckpoint as damage:
            damaged[step] = str(damage)
            continue
        # Rename damaged checkpoints only once an intact one is found: otherwise nothing may change.
        hosts.on_first_host(functools.partial(_set_aside, folder, damaged, step))
        return restored
    moved_aside = hosts.on_first_host(folder.set_aside_names)
    if damaged or moved_aside:
        raise _none_intact(folder, damaged)
    return None


def restore_step(folder: CheckpointFolder, step: int, like: TrainState) -> Restored:
    """Restores one step of another run, whose folder is left unchanged."""
    try:
        return _restore(folder, step, like)
    except DamagedCheckpoint as damage:
        raise InputError(f"{folder.at(step)} is damaged: {damage}. Give another checkpoint.") from damage


def read_params(folder: CheckpointFolder, step: int | None = None) -> tuple[int, Params]:
    """A step's parameters as NumPy arrays; by default the newest intact ones. It changes nothing."""
    steps = folder.steps()
    if not steps:
        raise InputError(
            f"{folder.path} holds no checkpoint yet. Let the run reach one, or name another run."
        )
    if step is not None and step not in steps:
        raise InputError(f"{folder.path} has no step {step}. Choose from: {', '.join(map(str, steps))}.")
    damaged: dict[int, str] = {}
    for candidate in reversed(steps) if step is None else [step]:
        try:
            params = _read_params(folder, candidate)
        except DamagedCheckpoint as damage:
            damaged[candidate] = str(damage)
            continue
        for newer, cause in damaged.items():
            logger.warning("%s is DAMAGED: %s. Using step %d instead.", folder.at(newer), cause, candidate)
        return candidate, params
    raise _none_intact(folder, damaged)


def _read_params(folder: CheckpointFolder, step: int) -> Params:
    with _reading(folder.at(step)):
        described = {k: v for k, v in folder.record(step)["arrays"].items() if k.startswith("params/")}
        like = nest({path: np.empty((), array["dtype"]) for path, array in described.items()}, "/")
        arguments = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), like["params"])
        params = _read_item(folder.at(step) / "params", like["params"], arguments)
    _verify({"params": params}, described)
    return params


def _restore(folder: CheckpointFolder, step: int, like: TrainState) -> Restored:
    items: dict[str, Any] = {}
    problem = None
    try:
        with _reading(folder.at(step)):
            record = folder.record(step)
            for name, tree in like._asdict().items():
                if jax.tree.leaves(tree) and (name != CARRY or folder.has_carry(step)):
                    items[name] = _restore_item(folder.at(step), name, tree, record["arrays"])
    except DamagedCheckpoint as damage:
        problem = str(damage)
    # A host reads only its own shards, so the others may have seen nothing wrong.
    if problems := list(filter(None, hosts.gather(problem))):
        raise DamagedCheckpoint(problems[0])
    _verify(items, record["arrays"])
    exact = CARRY in items or not jax.tree.leaves(like.carry)
    if CARRY not in items:
        items[CARRY] = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype, device=x.sharding), like.carry)
    state = jax.tree.map(lambda leaf, wanted: leaf.astype(wanted.dtype), TrainState(**items), like)
    return Restored(step, state, record["notes"], exact)


def _restore_item(checkpoint: epath.Path, item: str, like: Any, described: dict[str, Any]) -> Any:
    wanted = by_path(item, like)
    stored = {path: tuple(v["shape"]) for path, v in described.items() if path.split("/")[0] == item}
    if differing := set(stored.items()) ^ {(path, leaf.shape) for path, leaf in wanted.items()}:
        raise InputError(
            f"{checkpoint} holds other arrays than this model has, such as {min(differing)[0]}. "
            "Resume it with the version of StructXL that wrote it."
        )
    # Read in the stored dtype, which the checksum needs: train.dtype=auto differs between devices.
    as_stored = jax.tree.unflatten(
        jax.tree.structure(like),
        [leaf.update(dtype=jnp.dtype(described[path]["dtype"])) for path, leaf in wanted.items()],
    )
    target = storable(item, as_stored)
    tree = _read_item(checkpoint / item, target, ocp.checkpoint_utils.construct_restore_args(target))
    leaves = jax.tree.leaves(tree) if item == "params" else [tree[name] for name in target]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


class _AwaitsAllReads:
    """When one read fails, orbax abandons the others, and their tracebacks would bury our warning."""

    async def deserialize(self, *arguments: Any, **options: Any) -> Any:
        earlier = asyncio.all_tasks()
        try:
            return await super().deserialize(*arguments, **options)  # type: ignore[misc]
        except Exception:
            while others := asyncio.all_tasks() - earlier:
                await asyncio.gather(*others, return_exceptions=True)
            raise


class _ArrayReader(_AwaitsAllReads, ocp.type_handlers.ArrayHandler):
    pass


class _NumpyReader(_AwaitsAllReads, ocp.type_handlers.NumpyHandler):
    pass


def _read_item(path: epath.Path, like: Any, restore_args: Any) -> Any:
    readers = ocp.type_handlers.create_type_handler_registry(
        (jax.Array, _ArrayReader()), (np.ndarray, _NumpyReader())
    )
    # The handler, unlike a Checkpointer, waits at no barrier that a host with a damaged file would miss.
    handler = ocp.PyTreeCheckpointHandler(type_handler_registry=readers)
    return handler.restore(path, args=ocp.args.PyTreeRestore(like, restore_args=restore_args))


@contextlib.contextmanager
def _reading(checkpoint: epath.Path) -> Iterator[None]:
    """Tells a damaged file from one that cannot be reached just now."""
    try:
        yield
    except (DamagedCheckpoint, StructXLError, MemoryError):
        raise
    except Exception as error:  # a torn file surfaces as almost any type
        causes: list[BaseException] = [error]
        while cause := causes[-1].__cause__:
            causes.append(cause)
        if failed := next(filter(_is_failure_to_read, reversed(causes)), None):
            raise StructXLError(
                f"{checkpoint} cannot be read: {first_line(failed)}. Restore access to it and run again."
            ) from error
        raise DamagedCheckpoint(f"it cannot be decoded ({first_line(causes[-1])})") from error


def _is_failure_to_read(error: BaseException) -> bool:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return False
    # etils reaches buckets through TensorFlow where that is installed.
    from_client = type(error).__module__.startswith(("gcsfs", "aiohttp", "google", "tensorflow"))
    return from_client or isinstance(error, OSError | Outage) or bool(NOT_DAMAGE.search(str(error)))


def _verify(items: dict[str, Any], described: dict[str, Any]) -> None:
    for path, description in checksums.describe(items).items():
        if description != described[path]:
            raise DamagedCheckpoint(f"{path} does not match its checksum")


def _set_aside(folder: CheckpointFolder, damaged: dict[int, str], used: int) -> None:
    for step, cause in damaged.items():
        with writing(folder.path):
            moved = folder.set_aside(step)
        logger.warning(
            "the checkpoint of step %d is DAMAGED: %s. It was moved to %s, and the run goes back to step %d.",
            *(step, cause, moved, used),
        )


def _none_intact(folder: CheckpointFolder, damaged: dict[int, str]) -> InputError:
    causes = "; ".join(f"step {step}: {cause}" for step, cause in damaged.items())
    return InputError(
        f"{folder.path} has no intact checkpoint: all are damaged ({causes or 'see STEP.damaged'}). "
        "Nothing was changed. Restore one from a backup, or start again with another --workdir."
    )
