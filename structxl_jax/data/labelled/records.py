"""Reads a file, a folder of them or a TFDS split of labelled data as records with named fields."""

import contextlib
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from structxl_jax.data.labelled.in_memory import InMemory
from structxl_jax.errors import InputError
from structxl_jax.files.faults import Faults
from structxl_jax.files.lines import Line, require_encoding
from structxl_jax.files.names import NameChoice
from structxl_jax.files.paths import raise_if_outage
from structxl_jax.files.records import TABLES, OpenFile, Request, TableRow, open_file
from structxl_jax.files.sources import (
    NOT_TEXT,
    TFDS_PREFIX,
    AnyPath,
    TextSource,
    asking_bucket,
    entries,
    locate,
)
from structxl_jax.files.tfds import tfds_records

logger = logging.getLogger(__name__)

# Examples are held in memory, and a small archive can unpack to any size.
MAX_RECORDS = 10_000_000
MAX_CHARACTERS = 1 << 32
MAX_CELL_CHARACTERS = 1 << 23
MAX_SPARE_BLANK_LINES = 1 << 21  # A spreadsheet may save all of its million rows.
_CUSTOM_FORMAT_LINES = 200
_TABLE_NAME = re.compile(r"\.(csv|tsv|jsonl|parquet)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
_NOT_A_CLASS = "unsup"  # IMDB's reviews without a label


def config_flag(option: str) -> str:
    """How a command with a config spells an option, ready for its value: `--config.data.encoding=`."""
    return f"--config.data.{option}="


class Record(NamedTuple):
    place: str  # for messages, as in "reviews.csv, line 12"
    fields: Mapping[str, Any]


class ShardedFiles(str):
    """Files that are read as one, such as the shards of a split. The string is their name in messages."""

    parts: Sequence[str]

    def __new__(cls, name: str, parts: Sequence[str]) -> Self:
        self = super().__new__(cls, name)
        self.parts = parts
        return self


@dataclass(frozen=True)
class Reading:
    """How a task wants its files read."""

    header_score: Callable[[Sequence[str]], int]  # scores a header: 2 with texts and label, 1 with texts
    encoding: str = ""
    unquoted: bool = False
    numbered: bool = False  # whether the task can use a table with no header, whose columns are 1, 2, ...
    class_names: NameChoice = lambda _: True  # whether class names replace class numbers
    texts_in_files: bool = True  # whether a folder's files are texts, and not files of records
    skip: bool | None = None  # --skip-bad-records; None where the command has no such flag
    # A task's extra format, such as CoNLL. Takes the first lines and all lines; returns None for other files.
    custom_format: Callable[[list[Line], Iterable[Line], Faults], Iterator[tuple[int, Any]] | None] | None = (
        None
    )
    labelled: bool = True  # whether the file must hold labels
    format: str = "auto"
    keeps_blanks: bool = False  # whether empty rows and lines are records, unless they end the file
    flag: Callable[[str], str] = config_flag

    def faults(self, name: str, unit: str = "line") -> Faults:
        return Faults(name, self.skip, unit=unit, flag=self.flag, max_cell=MAX_CELL_CHARACTERS)


def read_records(name: str, reading: Reading) -> Iterator[Record]:
    if reading.encoding:
        require_encoding(reading.encoding, reading.flag)
    size = 0
    for count, record in enumerate(_read(name, reading), 1):
        lengths = [0, *_text_lengths(record.fields)]
        size += sum(lengths)
        if max(lengths) > MAX_CELL_CHARACTERS:
            raise _past_limit(record.place, MAX_CELL_CHARACTERS, "characters in one cell", "Shorten it")
        if count > MAX_RECORDS:
            raise _past_limit(record.place, MAX_RECORDS, "records in one data set")
        if size > MAX_CHARACTERS:
            raise _past_limit(record.place, MAX_CHARACTERS, "characters in one data set")
        yield record


def _past_limit(place: str, limit: int, what: str, cure: str = "Split it, or take a sample") -> InputError:
    return InputError(f"{place}: more than the limit of {limit:,} {what}. {cure}.")


def _text_lengths(value: Any) -> Iterator[int]:
    for item in value if isinstance(value, list) else value.values():
        if isinstance(item, str | bytes):
            yield len(item)
        elif isinstance(item, list | dict):
            yield from _text_lengths(item)


def _read(name: str, reading: Reading) -> Iterator[Record]:
    if isinstance(name, ShardedFiles):
        return itertools.chain.from_iterable(_read(part, reading) for part in name.parts)
    if isinstance(name, InMemory):
        return _with_places(enumerate(name.rows(reading.class_names)), reading.faults(name, "row"))
    if name.startswith(TFDS_PREFIX):
        faults = reading.faults(name)
        return _with_places(tfds_records(name.removeprefix(TFDS_PREFIX), faults, reading.class_names), faults)
    path = locate(name)
    return _read_folder(path, reading) if path.is_dir() else _read_file(name, reading)


def visible_entries(folder: AnyPath) -> list[AnyPath]:
    """Without hidden files, READMEs and the like. A folder called License stays, since it may be a class."""
    try:
        with asking_bucket(str(folder)):
            return [
                entry
                for entry in entries(folder)
                if not NOT_TEXT.fullmatch(entry.name) or (entry.name[0].isalpha() and entry.is_dir())
            ]
    except OSError as error:
        raise_if_outage(error, folder)
        raise InputError(f"{folder}: {error.strerror}. Restore access to it.") from error


def _files_under(folder: AnyPath) -> Iterator[AnyPath]:
    for entry in visible_entries(folder):
        yield from _files_under(entry) if entry.is_dir() else [entry]


def _read_folder(folder: AnyPath, reading: Reading) -> Iterator[Record]:
    """A subfolder is a class, and each file in it a text. A folder with none holds texts without labels."""
    if not reading.texts_in_files:
        for file in _files_under(folder):
            yield from _read_file(str(file), reading)
        return
    visible = visible_entries(folder)
    classes = [entry for entry in visible if entry.is_dir() and entry.name != _NOT_A_CLASS]
    present = {*visible, *(entry for entry in entries(folder) if entry.is_dir())}
    if classes and (others := sorted(entry.name for entry in present - set(classes))):
        logger.info(
            "%s: each subfolder is a class. These other entries are not read: %s.",
            folder,
            ", ".join(others[:10]),
        )
    tables = [entry for entry in visible if _TABLE_NAME.search(entry.name)]
    if not classes and 2 * len(tables) > len(visible):
        raise InputError(
            f"{folder} holds tables, but each file of a folder would be read as one text. "
            f"Give a table itself, such as {tables[-1]}."
        )
    for parent in classes or [folder]:
        for file in _files_under(parent):
            label = {"label": parent.name} if classes else {}
            fields = {"id": file.relative_to(folder).as_posix(), "text": _whole_text(str(file), reading)}
            yield Record(str(file), TableRow(fields | label))


@contextlib.contextmanager
def _open(name: str, reading: Reading, format: str, max_size: int) -> Iterator[tuple[OpenFile, Faults]]:
    faults = reading.faults(name)
    request = Request(
        lambda cells, _: reading.header_score(cells),
        None if format == "auto" else format,
        reading.encoding,
        expects_table=True,
        unknown_header=not reading.numbered,  # so that its names go into the message
        unquoted=reading.unquoted,
        keeps_blanks=reading.keeps_blanks,
        class_names=reading.class_names,
        check_limits=lambda lines: _within_limits(lines, name, max_size),
    )
    with open_file(TextSource(name, name), request, faults) as file:
        yield file, faults
    if faults.skipped:
        logger.warning("%s: skipped %d records that could not be read.", name, faults.skipped)


def _within_limits(lines: Iterator[Line], name: str, max_size: int) -> Iterator[Line]:
    size = blank = 0
    for number, line in lines:
        size, blank = size + len(line), blank + (not line.strip())
        if size > max_size:
            raise _past_limit(f"{name}, line {number}", max_size, "characters in one file")
        if number - blank > 2 * MAX_RECORDS:
            raise _past_limit(f"{name}, line {number}", 2 * MAX_RECORDS, "lines in one file")
        if blank > number - blank + MAX_SPARE_BLANK_LINES:
            raise _past_limit(f"{name}, line {number}", MAX_SPARE_BLANK_LINES, "blank lines", "Remove them")
        yield number, line


def open_text(name: str, reading: Reading) -> contextlib.AbstractContextManager[tuple[OpenFile, Faults]]:
    """A file that is one text."""
    return _open(name, reading, "text", MAX_CELL_CHARACTERS)


def _whole_text(name: str, reading: Reading) -> str:
    with open_text(name, reading) as (file, _):
        return "\n".join(line for _, line in file.lines)


def _read_file(name: str, reading: Reading) -> Iterator[Record]:
    with _open(name, reading, reading.format, MAX_CHARACTERS) as (file, faults):
        if file.is_empty:
            return
        records = None
        if reading.custom_format and reading.format == "auto" and file.format in (*TABLES, "text"):
            head = [line for line in file.head if line[1]][:_CUSTOM_FORMAT_LINES]
            records = reading.custom_format(head, file.lines, faults)
        yield from _with_places(file.records() if records is None else records, faults)


def _with_places(records: Iterator[tuple[int, Any]], faults: Faults) -> Iterator[Record]:
    for number, fields in records:
        if not isinstance(fields, Mapping):
            raise faults.error(number, "not an object with fields", 'Write it as {"text": ..., "label": ...}')
        yield Record(f"{faults.source}, {faults.unit} {number}", fields)
