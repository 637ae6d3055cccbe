"""Writes the file that `--out` names, without overwriting a user's work.

Predictions that someone has corrected by hand still look like our output. So the checksum of each output is
kept in the user's cache, and without --overwrite a file is replaced only if it still has that checksum.
"""

import contextlib
import glob
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from structxl_jax.errors import InputError, first_line
from structxl_jax.files.paths import PARTIAL, cache_folder, is_remote, raise_if_outage, replacing, write_whole
from structxl_jax.files.sources import AnyPath


def require_replaceable(out: AnyPath, overwrite: bool) -> None:
    with _writing(out):
        if not overwrite and out.exists() and not _is_empty_or_unedited(out):
            raise InputError(
                f"--out {out} exists, and StructXL did not write it or it has been edited since. "
                "Give another file, or pass --overwrite."
            )


@contextlib.contextmanager
def output_file(out: AnyPath) -> Iterator[IO[bytes]]:
    """The file to write. It appears whole or not at all."""
    with _writing(out):
        if not is_remote(out):  # remove the partial files of a killed writer
            for scratch in Path(out).parent.glob(f"{glob.escape(out.name)}.{'[0-9a-f]' * 32}{PARTIAL}"):
                scratch.unlink(missing_ok=True)
        with replacing(out) as file:
            yield file
            file.flush()
            checksum = _checksum(Path(file.name))
    with contextlib.suppress(OSError):  # without a cache, the next command needs --overwrite
        write_whole(_checksum_file(out), checksum)


def _is_empty_or_unedited(out: AnyPath) -> bool:
    with out.open("rb") as file:
        is_empty = not file.read(1)
    return is_empty or (_checksum_file(out).is_file() and _checksum_file(out).read_text() == _checksum(out))


def _checksum_file(out: AnyPath) -> Path:
    name = os.fspath(out) if is_remote(out) else os.path.realpath(out)
    return cache_folder() / "outputs" / hashlib.sha256(os.fsencode(name)).hexdigest()


def _checksum(path: AnyPath) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def _writing(out: AnyPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise_if_outage(error, out)
        cause = error.strerror or first_line(error)
        raise InputError(f"{out} cannot be written: {cause}. Give another --out.") from error
