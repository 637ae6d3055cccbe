"""Reads a file, a folder of them or a TFDS split as records with named fields. No row is dropped."""

import collections
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from io import BufferedReader
from typing import Any, NamedTuple, Self

from structxl_jax.data.labelled.in_memory import InMemory
from structxl_jax.errors import InputError
from structxl_jax.files import datasets, json_records, tables
from structxl_jax.files.archives import open_bytes
from structxl_jax.files.faults import Faults
from structxl_jax.files.lines import Line, decode, is_encoding, read_lines
from structxl_jax.files.sources import (
    NOT_TEXT,
    TFDS_PREFIX,
    AnyPath,
    TextSource,
    asking_bucket,
    entries,
    locate,
)
from structxl_jax.paths import raise_if_outage
from structxl_jax.text.corpus.formats import JSON_LIST, JSON_OBJECT

logger = logging.getLogger(__name__)

# Examples are held in memory, and a small archive can unpack to any size.
MAX_ROWS = 10_000_000
MAX_CHARACTERS = 1 << 32
MAX_CELL_CHARACTERS = 1 << 23
MAX_SPARE_BLANK_LINES = 1 << 21  # A spreadsheet may save all of its million rows.
_TXT = re.compile(r"\.txt(\.\w+)?$", re.IGNORECASE)
_NOT_A_CLASS = "unsup"  # IMDB's reviews without a label


class Record(NamedTuple):
    place: str
    fields: Mapping[str, Any]


class Several(str):
    """A name for messages, which stands for files that are read one after another, as shards are."""

    parts: Sequence[str]

    def __new__(cls, name: str, parts: Sequence[str]) -> Self:
        own = super().__new__(cls, name)
        own.parts = parts
        return own


@dataclass(frozen=True)
class Reading:
    """What the reader must know of the task."""

    known_cells: Callable[[Sequence[str]], int]  # of a header: 2 with texts and label, 1 with texts, else 0
    encoding: str = ""
    unquoted: bool = False
    numbered: bool = False  # whether the task can use a table with no header, whose columns are 1, 2, ...
    class_names: bool = True  # for TFDS
    texts_in_files: bool = True  # whether a folder's files are texts, and not files of records
    skip: bool = False  # records that cannot be read
    # From a file's first lines and all of them, its records. None leaves the file to the usual formats.
    own_format: Callable[[list[Line], Iterable[Line], Faults], Iterator[tuple[int, Any]] | None] | None = None


class _Faults(Faults):
    """The corpus readers' messages, with this command's cures."""

    def error(self, number: int | None, cause: str, cure: str) -> InputError:
        cure = cure.replace("--encoding ", "--config.data.encoding=")
        return super().error(number, cause, cure.removesuffix(", or pass another --format"))

    def bad_record(self, number: int, cause: str, cure: str) -> None:
        if not self.skip:
            raise self.error(number, cause, cure)
        super().bad_record(number, cause, cure)


def read_records(name: str, reading: Reading) -> Iterator[Record]:
    if reading.encoding and not is_encoding(reading.encoding):
        raise InputError(f"config: data.encoding is {reading.encoding!r}. Give one such as cp1252.")
    size = 0
    for count, record in enumerate(_read(name, reading), 1):
        lengths = [0, *_text_lengths(record.fields)]
        size += sum(lengths)
        if max(lengths) > MAX_CELL_CHARACTERS:
            raise _past_limit(record.place, MAX_CELL_CHARACTERS, "characters in one cell", "Shorten it")
        if count > MAX_ROWS:
            raise _past_limit(record.place, MAX_ROWS, "rows in one set")
        if size > MAX_CHARACTERS:
            raise _past_limit(record.place, MAX_CHARACTERS, "characters in one set")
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
    if isinstance(name, Several):
        return itertools.chain.from_iterable(_read(part, reading) for part in name.parts)
    if isinstance(name, InMemory):
        return _placed(enumerate(name.rows()), _Faults(name, skip=False, unit="row"))
    if name.startswith(TFDS_PREFIX):
        faults = _Faults(name, skip=False)
        records = datasets.tfds_records(name.removeprefix(TFDS_PREFIX), faults, reading.class_names)
        return _placed(records, faults)
    path = locate(name)
    return _read_folder(path, reading) if path.is_dir() else _read_file(name, reading, _records_in)


def visible_entries(folder: AnyPath) -> list[AnyPath]:
    """A folder called License is a class, though a file of that name is no example."""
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
            yield from _read_file(str(file), reading, _records_in)
        return
    visible = visible_entries(folder)
    classes = [entry for entry in visible if entry.is_dir() and entry.name != _NOT_A_CLASS]
    present = {*visible, *(entry for entry in entries(folder) if entry.is_dir())}
    if classes and (others := sorted(entry.name for entry in present - set(classes))):
        logger.info("%s: not a class, and not read: %s.", folder, ", ".join(others[:10]))
    for parent in classes or [folder]:
        for file in _files_under(parent):
            (text,) = _read_file(str(file), reading, _whole_text)
            label = {"label": parent.name} if classes else {}
            yield Record(text.place, {"id": file.relative_to(folder).as_posix(), **text.fields, **label})


_Parser = Callable[[BufferedReader, Reading, Faults], Iterator[Record]]


def _read_file(name: str, reading: Reading, parse: _Parser) -> Iterator[Record]:
    faults = _Faults(name, reading.skip)
    with open_bytes(TextSource(name, name), faults) as (stream, _):
        yield from parse(stream, reading, faults)
    if faults.skipped:
        logger.warning("%s: %d records could not be read, and are skipped.", name, faults.skipped)


def _lines(stream: BufferedReader, reading: Reading, faults: Faults, max_size: int) -> Iterator[Line]:
    size = blank = 0
    for number, line in read_lines(decode(stream, reading.encoding, faults), faults):
        size, blank = size + len(line), blank + (not line.strip())
        if size > max_size:
            raise _past_limit(f"{faults.source}, line {number}", max_size, "characters in one file")
        if number - blank > 2 * MAX_ROWS:
            raise _past_limit(f"{faults.source}, line {number}", 2 * MAX_ROWS, "lines in one file")
        if blank > number - blank + MAX_SPARE_BLANK_LINES:
            raise _past_limit(
                f"{faults.source}, line {number}", MAX_SPARE_BLANK_LINES, "blank lines", "Remove them"
            )
        yield number, line


def _whole_text(stream: BufferedReader, reading: Reading, faults: Faults) -> Iterator[Record]:
    lines = _lines(stream, reading, faults, MAX_CELL_CHARACTERS)
    yield Record(faults.source, {"text": "\n".join(line for _, line in lines)})


def _records_in(stream: BufferedReader, reading: Reading, faults: Faults) -> Iterator[Record]:
    if datasets.is_parquet(stream):
        return _placed(datasets.parquet_records(stream, [], faults), faults)
    lines: Iterator[Line] = _lines(stream, reading, faults, MAX_CHARACTERS)
    lines, ahead = itertools.tee(itertools.dropwhile(lambda line: not line[1].strip(), lines))
    if not (head := list(itertools.islice((line for line in ahead if line[1].strip()), 200))):
        return iter(())
    first = head[0][1].strip()
    if JSON_OBJECT.match(first) and first.endswith("}") and len(head) > 1:
        return _placed(json_records.json_lines(lines, faults), faults)
    if JSON_OBJECT.match(first) or JSON_LIST.match(first):
        return _placed(json_records.json_file(lines, reading.known_cells, faults), faults)
    own = reading.own_format and reading.own_format(head, lines, faults)
    return _placed(own or _table(head, lines, reading, faults), faults)


def _placed(records: Iterator[tuple[int, Any]], faults: Faults) -> Iterator[Record]:
    for number, fields in records:
        if not isinstance(fields, Mapping):
            raise faults.error(number, "not an object with fields", 'Write it as {"text": ..., "label": ...}')
        yield Record(f"{faults.source}, {faults.unit} {number}", fields)


def _table(
    head: list[Line], lines: Iterable[Line], reading: Reading, faults: Faults
) -> Iterator[tuple[int, dict[str, str]]]:
    expected = not _TXT.search(faults.source) or head[0][1] == "text"
    table = tables.find_table(head, reading.known_cells, expected)
    if not (expected or table.is_named or (table.delimiter == "\t" and table.evenness > 0.9)):
        yield from ((number, {"text": line}) for number, line in lines if line.strip())
        return
    # An unknown header's names go into the message.
    table = table._replace(has_header=table.is_named or not reading.numbered)
    if table.delimiter == "\t":
        lines = list(lines)  # Its last line may be the first to show that a quote is only a character.
        below = [line for number, line in lines if line and number >= table.first_line]
        table = table._replace(is_quoted=not reading.unquoted and tables.is_quoted(below))
    rows = tables.read_rows(lines, table, faults)
    if not (first := next(rows, None)):
        return
    header = [cell.strip() if table.has_header else "" for cell in first[1]]
    if twice := [name for name, count in collections.Counter(header).items() if name and count > 1]:
        raise faults.error(first[0], f'two columns are named "{twice[0]}"', "Rename one")
    names = [name or str(number) for number, name in enumerate(header, 1)]
    for number, row in rows if table.has_header else itertools.chain([first], rows):
        yield number, dict(zip(names, row, strict=False))  # a short row fails where its column is needed
