"""Paths, local or in Google Cloud Storage: the one way to open one, and the one way to write a file whole."""

import contextlib
import errno
import importlib.util
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from etils import epath

from structxl_jax.errors import InputError, Outage, StructXLError, first_line

PARTIAL = ".partial"  # ends the name of what is still being written
# These blame the disk or the machine, and not the path that was given.
_OUTAGE_ERRNOS = (
    *(errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.ENOMEM, errno.EMFILE, errno.ENFILE),
    *(errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.ECONNABORTED, errno.EHOSTDOWN),  # of a mount
)


def is_remote(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


def open_path(path: epath.PathLike) -> epath.Path:
    """A local path, or one in a bucket that exists. Any use of the second may raise an `Outage`."""
    name = os.fspath(path)
    if not is_remote(name):
        return epath.Path(name).expanduser().resolve()  # orbax takes only absolute paths
    if not name.startswith("gs://"):
        raise InputError(f"{name}: only gs:// is supported. Give a local path, or mount the storage.")
    if importlib.util.find_spec("gcsfs") is None:
        raise InputError(f"{name}: gs:// needs gcsfs. Run `pip install 'structxl-jax[gcs]'`.")
    bucket = name.removeprefix("gs://").partition("/")[0]
    try:
        _buckets().info(bucket)
    except Outage:
        raise
    except Exception as error:
        raise InputError(
            f"{name}: the bucket {bucket} does not exist or cannot be read ({first_line(error)}). "
            "Check its name and this machine's credentials."
        ) from error
    return epath.Path(name)


def _buckets() -> Any:
    from structxl_jax.files.buckets import Buckets  # gcsfs is optional, and slow to import

    return Buckets()


def raise_if_outage(error: BaseException, place: object) -> None:
    """Raises an `Outage` if the disk or the machine is at fault. Call it before blaming the user's path."""
    if isinstance(error, OSError) and error.errno in _OUTAGE_ERRNOS:
        raise Outage(place, os.strerror(error.errno)) from error


@contextlib.contextmanager
def local_file(path: epath.PathLike) -> Iterator[Path]:
    """The file itself, or for one in a bucket a copy of the same name that lasts as long as the block."""
    if not is_remote(path):
        yield Path(path)
        return
    source = open_path(path)
    with tempfile.TemporaryDirectory() as folder:
        yield Path(source.copy(Path(folder, source.name)))


def upload(file: Path, path: epath.PathLike) -> None:
    """Atomic, unlike writing to an open object, which an interruption would leave half written."""
    _buckets().put_file(os.fspath(file), os.fspath(path))


def cache_folder() -> Path:
    """StructXL's folder in the user's cache."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "structxl"


def scratch_name(path: Path) -> Path:
    """A name beside `path` that no other process uses, to be renamed to it."""
    return path.with_name(f"{path.name}.{uuid.uuid4().hex}{PARTIAL}")


@contextlib.contextmanager
def replacing(path: epath.PathLike) -> Iterator[IO[bytes]]:
    """A file to write. A reader sees the old content or all of the new, whenever the writer dies."""
    if is_remote(path):
        with tempfile.TemporaryDirectory() as folder:
            with (local := Path(folder, "upload")).open("wb") as file:
                yield file
            upload(local, path)
        return
    scratch = scratch_name(Path(path))
    scratch.parent.mkdir(parents=True, exist_ok=True)
    try:
        with scratch.open("wb") as file:
            yield file
        _flush_to_disk(scratch)
        scratch.replace(path)
        _flush_to_disk(scratch.parent)
    finally:
        scratch.unlink(missing_ok=True)


def write_whole(path: epath.PathLike, content: str | bytes) -> None:
    encoded = content.encode() if isinstance(content, str) else content
    if is_remote(path):
        _buckets().pipe_file(os.fspath(path), encoded)  # needs no room on this host's disk
        return
    with replacing(path) as file:
        file.write(encoded)


def write_json(path: epath.PathLike, content: object) -> None:
    write_whole(path, json.dumps(content, indent=2) + "\n")


def flush_tree(folder: epath.PathLike) -> None:
    """Makes a local folder survive a power cut."""
    if is_remote(folder):
        return
    for parent, _, files in os.walk(folder):
        for name in [*files, ""]:
            _flush_to_disk(epath.Path(parent) / name)
    _flush_to_disk(Path(folder).parent)


def _flush_to_disk(path: epath.PathLike) -> None:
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
