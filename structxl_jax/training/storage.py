"""Small files in a run directory, which may be local or in a bucket."""

import contextlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etils import epath

from structxl_jax.errors import StructXLError, first_line

PARTIAL = ".partial"


def is_remote(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


def cache_folder() -> Path:
    """Where this user's files go that can be made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "structxl"


def write_whole(path: epath.Path, text: str) -> None:
    """A reader sees the old text or the new, whenever the writer dies."""
    if is_remote(path):
        path.write_text(text)  # an object appears whole
        return
    partial = path.with_name(path.name + PARTIAL)
    partial.write_text(text)
    _flush_to_disk(partial)
    partial.replace(path)


def flush_tree(folder: epath.Path) -> None:
    """Makes a local folder survive a power cut."""
    if is_remote(folder):
        return
    for parent, _, files in os.walk(folder):
        for name in [*files, ""]:
            _flush_to_disk(epath.Path(parent) / name)
    _flush_to_disk(folder.parent)


def _flush_to_disk(path: epath.Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def names_in(folder: epath.Path) -> list[str]:
    """Empty only if the folder is empty or not there: one that cannot be read raises."""
    try:
        return sorted(child.name for child in folder.iterdir() if child.name)
    except FileNotFoundError:
        return []


def json_line(values: dict[str, Any]) -> str:
    """Strict JSON: a number that is not finite becomes null."""
    return json.dumps(finite_or_none(values), allow_nan=False) + "\n"


def finite_or_none(values: dict[str, Any]) -> dict[str, Any]:
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in values.items()}


@contextlib.contextmanager
def writing(what: object) -> Iterator[None]:
    """Turns a failure to write, such as a full disk, into one message."""
    try:
        yield
    except OSError as error:
        raise write_failure(what, error) from error


def write_failure(what: object, error: BaseException) -> StructXLError:
    return StructXLError(
        f"could not write {what}: {first_line(error)}. What was saved before is intact. "
        "Free some space or restore access, then run the same command again."
    )
