"""Local copies of folders in a bucket, for what must be memory-mapped or built piece by piece."""

import contextlib
import fcntl
import hashlib
import logging
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from etils import epath

from structxl_jax.errors import InputError
from structxl_jax.files.paths import (
    PARTIAL,
    cache_folder,
    is_remote,
    names_in,
    open_path,
    replacing,
    upload,
    writing,
)

logger = logging.getLogger(__name__)

_PARALLEL_TRANSFERS = 8
_CHUNK_BYTES = 2**25


def staged(path: str, manifest: str) -> str:
    """A local path as it is; for a folder in a bucket, a copy on this host's disk, made once.

    `manifest` names a file in the folder that changes whenever its content does. It is copied last, so an
    unfinished copy never passes for the folder.
    """
    if not is_remote(path):
        return path
    source = open_path(path)
    try:
        content = (source / manifest).read_bytes()
    except FileNotFoundError:
        raise InputError(f"{path} has no {manifest}. Copy the whole prepared folder to the bucket.") from None
    target = _root() / hashlib.sha256(content).hexdigest()[:16]
    with writing(target):
        target.mkdir(parents=True, exist_ok=True)
        with target.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # processes on one host share the copy
            if not (target / manifest).exists():
                _download_all(source, target, manifest)
    return str(target)


@contextlib.contextmanager
def built_locally(path: epath.PathLike, manifest: str) -> Iterator[Path]:
    """A local path as it is; for a folder in a bucket, one on this host's disk that is then uploaded.

    The same path gets the same local folder, so unfinished work continues. `manifest` is uploaded last.
    """
    if not is_remote(path):
        yield Path(path)
        return
    target = open_path(path)
    local = _root() / f"for-{hashlib.sha256(os.fsencode(target)).hexdigest()[:16]}"
    names = names_in(target)
    if manifest in names or (names and not local.exists()):
        raise InputError(f"{target}: is not empty (it holds {names[0]}). Choose another --out.")
    if (local / manifest).exists():  # its upload failed, and the inputs may have changed since
        shutil.rmtree(local)
        local.mkdir()
    yield local
    files = {file.relative_to(local).as_posix() for file in local.rglob("*") if file.is_file()}
    logger.info("Copying %s to %s.", local, target)
    with writing(target):
        with ThreadPoolExecutor(_PARALLEL_TRANSFERS) as pool:
            list(pool.map(lambda name: upload(local / name, target / name), files - {manifest}))
        upload(local / manifest, target / manifest)
    shutil.rmtree(local)


def _root() -> Path:
    return Path(os.environ.get("STRUCTXL_STAGE_DIR") or cache_folder() / "stores")


def _download_all(source: epath.Path, target: Path, manifest: str) -> None:
    for abandoned in target.rglob(f"*{PARTIAL}"):
        abandoned.unlink()
    sizes = {name: (source / name).stat().length for name in _files(source) if not (target / name).exists()}
    needed, free = sum(sizes.values()), shutil.disk_usage(target).free
    if needed > free:
        raise InputError(
            f"{source} needs {needed / 1e9:.1f} GB in {target.parent}, which has {free / 1e9:.1f} GB free. "
            "Set STRUCTXL_STAGE_DIR to a larger disk, or mount the bucket and give that path."
        )
    logger.info("Copying %s (%.1f GB) to %s.", source, needed / 1e9, target)
    with ThreadPoolExecutor(_PARALLEL_TRANSFERS) as pool:
        list(pool.map(lambda name: _download(source / name, target / name), sizes.keys() - {manifest}))
    _download(source / manifest, target / manifest)


def _files(folder: epath.Path) -> Iterator[str]:
    # epath's walk drops the gs:// from what it finds.
    for name in names_in(folder):
        child = folder / name
        yield from (f"{name}/{inner}" for inner in _files(child)) if child.is_dir() else [name]


def _download(source: epath.Path, target: Path) -> None:
    with source.open("rb") as reader, replacing(target) as writer:
        shutil.copyfileobj(reader, writer, _CHUNK_BYTES)
