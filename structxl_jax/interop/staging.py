"""Writes an export to a scratch folder and then moves it into place, so a killed export can be rerun."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock
from etils import epath

from structxl_jax.errors import InputError, first_line
from structxl_jax.files.paths import (
    flush_tree,
    is_remote,
    names_in,
    open_path,
    raise_if_outage,
    upload,
    write_json,
    write_whole,
)
from structxl_jax.training.runs.lock import LOCK, lock_file

# In a bucket, the list of an unfinished upload's files. On a disk, it ends the scratch folder's name.
_UNFINISHED = "export.partial"
_JOURNAL = "files.json"  # in the scratch folder: the size and time of each file that is to be moved
_FILE_SUFFIXES = (
    *(".onnx", ".ort", ".safetensors", ".bin", ".pt", ".pth", ".pt2", ".pte", ".torchscript", ".ckpt"),
    *(".h5", ".hdf5", ".keras", ".pb", ".tflite", ".gguf", ".ggml", ".mlmodel", ".mlpackage", ".engine"),
    *(".trt", ".xml", ".msgpack", ".npy", ".npz", ".pkl", ".pickle", ".joblib", ".zip", ".tar", ".gz"),
    *(".tgz", ".bz2", ".xz", ".zst", ".7z", ".json", ".jsonl", ".yaml", ".yml", ".txt", ".md", ".html"),
    *(".csv", ".tsv", ".parquet"),
)


def require_empty(out: epath.PathLike, flag: str = "--out") -> epath.Path:
    """Refuses an --out that holds anything but the leftovers of an unfinished export."""
    folder = open_path(out)
    try:
        if os.fspath(out).lower().endswith(_FILE_SUFFIXES) and not folder.is_dir():
            raise InputError(
                f"{flag} {out} names a file, but an export is a folder with safetensors weights. "
                f"Give a folder's name, such as {folder.name.partition('.')[0] or 'model'}, "
                "or end this one with a slash."
            )
        names = names_in(folder)
        if is_remote(folder):
            names = [] if _UNFINISHED in names else names
        elif names:
            ours = {*_scratch_folders(Path(folder)), *_leftovers(Path(folder))}
            names = [name for name in names if Path(folder, name) not in ours]
    except OSError as error:
        raise_if_outage(error, out)
        raise InputError(f"{out} cannot be used: {first_line(error)}. Give another {flag}.") from error
    if names:
        raise InputError(f"{out} is not empty (it holds {names[0]}). Give a new or empty {flag}.")
    return folder


@contextlib.contextmanager
def staged(folder: epath.Path, last: str) -> Iterator[Path]:
    """An empty local folder to write in. Its files then move to `folder`, and `last` after all others."""
    if is_remote(folder):
        with tempfile.TemporaryDirectory() as temporary:
            yield (staging := Path(temporary))
            _upload(staging, folder, file_names(staging, last))
        return
    local = Path(folder)
    inside, beside = _scratch_folders(local)
    # A folder that exists may be a mount point or someone's working directory, so it is filled, not replaced.
    scratch = inside if local.exists() else beside
    staging = scratch / "model"
    scratch.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as locks:
        try:
            for existing in filter(Path.is_dir, (inside, beside)):
                lock_file(existing / LOCK, locks)
        except filelock.Timeout:
            raise InputError(
                f"another export is writing {folder}. Wait for it, or give another --out."
            ) from None
        for leftover in _leftovers(local):
            (shutil.rmtree if leftover.is_dir() else os.remove)(leftover)
        for stale in {inside, beside, staging} - {scratch}:
            shutil.rmtree(stale, ignore_errors=True)
        try:
            require_empty(f"{local}/")  # another export may have ended since this one looked
            staging.mkdir()
            yield staging
            flush_tree(staging)
            write_json(
                scratch / _JOURNAL, {name: _stamp(staging / name) for name in file_names(staging, last)}
            )
        except BaseException:
            shutil.rmtree(scratch, ignore_errors=True)
            raise
        if scratch == beside:
            staging.rename(local)
        else:
            for entry in sorted(staging.iterdir(), key=lambda path: path.name == last):
                entry.rename(local / entry.name)
    shutil.rmtree(scratch)  # NFS cannot remove a folder while a file in it is open


def _scratch_folders(local: Path) -> tuple[Path, Path]:
    return local / f".{_UNFINISHED}", local.parent / f".{local.name}.{_UNFINISHED}"


def _leftovers(local: Path) -> list[Path]:
    """The entries that an unfinished export moved there, and that nobody has changed or added to since."""
    stamps: dict[str, list[int]] = {}
    for journal in (scratch / _JOURNAL for scratch in _scratch_folders(local)):
        stamps |= json.loads(journal.read_bytes()) if journal.exists() else {}

    def is_ours(path: Path) -> bool:
        if path.is_dir() and not path.is_symlink():
            return all(map(is_ours, path.iterdir()))
        return stamps.get(path.relative_to(local).as_posix()) == _stamp(path)

    moved = {name.partition("/")[0] for name in stamps}
    return [local / name for name in names_in(epath.Path(local)) if name in moved and is_ours(local / name)]


def _stamp(file: Path) -> list[int]:
    """Tells whether a file has changed. A rename leaves it the same."""
    status = file.lstat()
    return [status.st_size, status.st_mtime_ns]


def file_names(staging: Path, last: str) -> list[str]:
    names = (file.relative_to(staging).as_posix() for file in staging.rglob("*") if file.is_file())
    return sorted(names, key=lambda name: (name == last, name))


def _upload(staging: Path, folder: epath.Path, names: list[str]) -> None:
    """A bucket cannot rename a folder. What an outage leaves is marked, for the next try to replace."""
    marker = folder / _UNFINISHED
    for name in marker.read_text().splitlines() if marker.exists() else ():
        (folder / name).unlink(missing_ok=True)
    write_whole(marker, "\n".join(names))
    for name in names:
        upload(staging / name, folder / name)
    marker.unlink()
