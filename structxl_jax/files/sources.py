"""Turns files, folders, globs, `-` and `tfds:NAME` into an ordered list of sources."""

import contextlib
import dataclasses
import glob
import logging
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from etils import epath

from structxl_jax.errors import InputError, StructXLError, first_line
from structxl_jax.files.paths import is_remote, open_path, raise_if_outage

logger = logging.getLogger(__name__)

AnyPath: TypeAlias = Path | epath.Path

STANDARD_INPUT = "-"
TFDS_PREFIX = "tfds:"
# Passed over in a folder, never when named.
NOT_TEXT = re.compile(
    r"\..*|__MACOSX|__pycache__|_SUCCESS|_(common_)?metadata|Thumbs\.db|desktop\.ini|~\$.*|.*~"
    r"|(README|LICEN[CS]E|COPYING)(\.(md|txt|rst))?",
    re.IGNORECASE,
)


@dataclasses.dataclass(frozen=True)
class TextSource:
    name: str
    """What messages call it."""
    path: str
    size: int | None = None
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
    # A bucket lists a folder that was made in the console as its own entry.
    return sorted(entry for entry in folder.iterdir() if entry != folder)


@contextlib.contextmanager
def asking_bucket(name: str) -> Iterator[None]:
    """A request that fails is no fault of the user's, or of the file."""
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
    passed_over: list[AnyPath] = []
    for name in [os.fspath(each) for each in inputs]:
        if name == STANDARD_INPUT or name.startswith(TFDS_PREFIX):
            sources[name] = TextSource("standard input" if name == STANDARD_INPUT else name, name)
            continue
        try:
            with asking_bucket(name):
                files = [
                    file for path in _expand(name) for file in _walk(path, is_output, passed_over, set())
                ]
                for file in files:
                    sources.setdefault(os.path.realpath(file), _source(file))
        except OSError as error:
            raise_if_outage(error, name)
            raise InputError(f"{error.filename}: {error.strerror}. Fix it, or leave it out.") from error
        if not files and is_output(locate(name)):
            raise InputError(f"{name}: is a token store, or --out itself. Pass text, and a new --out.")
        if not files:
            raise InputError(f"{name}: holds no files to read. Pass files of text, or a folder of them.")
    if passed_over:
        others = f" and {len(passed_over) - 1} more like it" if len(passed_over) > 1 else ""
        logger.info("Not reading %s%s. To read such a file, name it as an input.", passed_over[0], others)
    if not sources:
        raise InputError("no input. Pass files, folders, globs, - or tfds:NAME.")
    return list(sources.values())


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
    path: AnyPath, is_output: Callable[[AnyPath], bool], passed_over: list[AnyPath], seen: set[AnyPath]
) -> Iterator[AnyPath]:
    if not path.is_dir():
        yield path
    elif not is_output(path) and path.resolve() not in seen:  # A link may lead back up.
        seen.add(path.resolve())
        for child in entries(path):
            if NOT_TEXT.fullmatch(child.name):
                passed_over.append(child)
            else:
                yield from _walk(child, is_output, passed_over, seen)
