"""Turns files, folders, globs, `-` and `tfds:NAME` into a list of sources, and opens each as bytes."""

import bz2
import contextlib
import dataclasses
import functools
import glob
import gzip
import io
import logging
import lzma
import os
import re
import stat
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, cast

from etils import epath

from structxl_jax.errors import InputError, StructXLError, first_line
from structxl_jax.files.faults import Faults
from structxl_jax.files.paths import is_remote, open_path, raise_if_outage

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

logger = logging.getLogger(__name__)

AnyPath: TypeAlias = Path | epath.Path

STANDARD_INPUT = "-"
TFDS_PREFIX = "tfds:"
_HIDDEN = re.compile(
    r"\..*|__MACOSX|__pycache__|_SUCCESS|_(common_)?metadata|Thumbs\.db|desktop\.ini|~\$.*|.*~", re.IGNORECASE
)
# Skipped inside a folder, but read when named as an input.
NOT_TEXT = re.compile(_HIDDEN.pattern + r"|(README|LICEN[CS]E|COPYING)(\.(md|txt|rst))?", re.IGNORECASE)

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError)
_PEEKED_BYTES = 1 << 18
_MAX_LAYERS = 3  # a download may be compressed again by its server
_open_zstd = functools.partial(zstd.open, options={zstd.DecompressionParameter.window_log_max: 31})
# Not xopen: it takes a text that starts with "BZh" for bzip2, and does not know pzstd's first frame.
_COMPRESSIONS: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", _open_zstd),
}


@dataclasses.dataclass(frozen=True)
class TextSource:
    name: str  # as the user spelled it, for messages
    path: str
    size: int | None = None  # None for a pipe or a TFDS data set
    modified: int | None = None

    @property
    def is_dataset(self) -> bool:
        return self.size is None and self.path.startswith(TFDS_PREFIX)

    @property
    def is_pipe(self) -> bool:
        """Whether it can be read only once."""
        return self.size is None and not self.is_dataset


def locate(name: str) -> AnyPath:
    """A local path keeps the user's spelling, for messages."""
    return open_path(name) if is_remote(name) else Path(name)


def entries(folder: AnyPath) -> list[AnyPath]:
    # A bucket lists a folder that was made in the console as an entry of itself.
    return sorted(entry for entry in folder.iterdir() if entry != folder)


@contextlib.contextmanager
def asking_bucket(name: str) -> Iterator[None]:
    """Reports a failed request to a bucket as a failure to retry (exit code 1), and not as wrong input."""
    try:
        yield
    except Exception as error:
        if not is_remote(name) or isinstance(error, StructXLError):
            raise
        if isinstance(error, FileNotFoundError):
            raise InputError(f"{name}: no such file or folder. Check the path.") from error
        raise StructXLError(f"could not read {name}: {first_line(error)}. Run the command again.") from error


def find_sources(
    inputs: Sequence[str | os.PathLike[str]], is_output: Callable[[AnyPath], bool] = lambda _: False
) -> list[TextSource]:
    """Inputs keep their order, and a folder or glob is read in order of names. No file comes twice."""
    sources: dict[object, TextSource] = {}
    skipped: list[AnyPath] = []
    for name in [os.fspath(each) for each in inputs]:
        if name == STANDARD_INPUT or name.startswith(TFDS_PREFIX):
            sources[name] = TextSource("standard input" if name == STANDARD_INPUT else name, name)
            continue
        try:
            with asking_bucket(name):
                files = [file for path in _expand(name) for file in _walk(path, is_output, skipped, set())]
                for file in files:
                    sources.setdefault(os.path.realpath(file), _source(file))
        except OSError as error:
            raise_if_outage(error, name)
            raise InputError(f"{error.filename}: {error.strerror}. Fix it, or leave it out.") from error
        if not files and is_output(locate(name)):
            raise InputError(
                f"{name}: is a token store or the --out folder. Pass files of text as the input."
            )
        if not files:
            raise InputError(f"{name}: holds no files to read. Pass files of text, or a folder of them.")
    if skipped:
        others = f" and {len(skipped) - 1} more" if len(skipped) > 1 else ""
        logger.info(
            "Skipping %s%s: hidden files, READMEs and the like are read only when named as inputs.",
            skipped[0],
            others,
        )
    if not sources:
        raise InputError("no input. Pass files, folders, globs, - or tfds:NAME.")
    return list(sources.values())


def documents_under(folder: str) -> list[AnyPath]:
    """Its files at any depth, in order of names. To a search, a README is a document like any other."""
    try:
        with asking_bucket(folder):
            return list(_walk(locate(folder), lambda _: False, [], set(), _HIDDEN))
    except OSError as error:
        raise_if_outage(error, folder)
        raise InputError(f"{error.filename}: {error.strerror}. Restore access to it.") from error


def _source(file: AnyPath) -> TextSource:
    status = file.stat()
    if not isinstance(status, os.stat_result):
        return TextSource(str(file), str(file), status.length, status.mtime)
    stamp = (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else ()
    return TextSource(str(file), str(Path(file).absolute()), *stamp)


def _expand(name: str) -> list[AnyPath]:
    if os.path.lexists(name):  # First, because a file's name may hold * or [.
        return [Path(name)]
    if not is_remote(name):
        matches = glob.glob(os.path.expanduser(name), recursive=True)  # noqa: PTH111, PTH207
    elif (path := open_path(name)).exists():
        return [path]
    elif "**" in name:
        raise InputError(
            f"{name}: ** does not work in a bucket. Pass the folder, or write a * for each level."
        )
    else:
        bucket, _, pattern = name.removeprefix("gs://").partition("/")
        matches = [str(match) for match in epath.Path(f"gs://{bucket}").glob(pattern)]
    if not matches:
        cause = "no file matches" if re.search(r"[*?\[]", name) else "no such file or folder"
        raise InputError(f"{name or repr(name)}: {cause}. Check the path.")
    return [locate(match) for match in sorted(matches)]


def _walk(
    path: AnyPath,
    is_output: Callable[[AnyPath], bool],
    skipped: list[AnyPath],
    seen: set[AnyPath],
    skips: re.Pattern[str] = NOT_TEXT,
) -> Iterator[AnyPath]:
    if not path.is_dir():
        yield path
    elif not is_output(path) and path.resolve() not in seen:  # A link may lead back up.
        seen.add(path.resolve())
        for child in entries(path):
            if skips.fullmatch(child.name):
                skipped.append(child)
            else:
                yield from _walk(child, is_output, skipped, seen, skips)


class _CountingReader(io.RawIOBase):
    """Reports the size of each read, for a progress bar."""

    def __init__(self, file: BinaryIO, name: str, on_read: Callable[[int], None]) -> None:
        self._file, self._name, self._on_read = file, name, on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with asking_bucket(self._name):
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self._on_read(len(data))
        return len(data)


def open_stored(source: TextSource) -> contextlib.AbstractContextManager[BinaryIO]:
    """The source's bytes, still compressed."""
    if source.path == STANDARD_INPUT:
        return contextlib.nullcontext(sys.stdin.buffer)
    with asking_bucket(source.path):
        return cast(BinaryIO, locate(source.path).open("rb"))


@contextlib.contextmanager
def open_bytes(
    source: TextSource, faults: Faults, on_read: Callable[[int], None] = lambda _: None
) -> Iterator[tuple[io.BufferedReader, list[str]]]:
    """The decompressed content, and the names of its compressions. `on_read` counts compressed bytes."""
    try:
        with open_stored(source) as file:
            stream: io.BufferedReader = io.BufferedReader(
                _CountingReader(file, source.path, on_read), _PEEKED_BYTES
            )
            layers = []
            for name, (magic, decompress) in [*_COMPRESSIONS.items()] * _MAX_LAYERS:
                if re.match(magic, stream.peek()):
                    stream = io.BufferedReader(decompress(stream), _PEEKED_BYTES)
                    layers.append(name)
            yield stream, layers
    except READ_ERRORS as error:
        raise unreadable(error, 1, faults) from error


def unreadable(error: Exception, number: int, faults: Faults) -> InputError:
    if isinstance(error, OSError) and error.strerror:
        return faults.error(None, error.strerror, "Fix that, or leave the file out")
    cause = f"the file is cut short or damaged ({error})"
    return faults.error(number, cause, "Download or copy it again")
