"""Reads a file, a folder of them or a TFDS split as records with named fields. No row is dropped."""

import itertools
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from structxl_jax.errors import InputError
from structxl_jax.text.corpus import datasets, json_records, tables
from structxl_jax.text.corpus.archives import READ_ERRORS, Stream, open_bytes
from structxl_jax.text.corpus.faults import Faults
from structxl_jax.text.corpus.formats import JSON_LIST, JSON_OBJECT
from structxl_jax.text.corpus.lines import Line, choose_encoding, is_encoding, read_lines
from structxl_jax.text.corpus.sources import NOT_TEXT, TFDS_PREFIX, Source

logger = logging.getLogger(__name__)

_MOST_LINES_ABOVE_HEADER = 10
_NOT_A_CLASS = "unsup"  # IMDB's reviews without a label


class Record(NamedTuple):
    place: str
    fields: Mapping[str, Any]


@dataclass(frozen=True)
class Reading:
    """What the reader must know of the task."""

    known_cells: Callable[[Sequence[str]], int]  # of a header: 2 with texts and label, 1 with texts, else 0
    encoding: str = ""
    unquoted: bool = False
    numbered: bool = False  # whether the task can use a table with no header, whose columns are 1, 2, ...
    class_names: bool = True  # for TFDS
    texts_in_files: bool = True  # whether a folder's files are texts, and not files of records


class _Faults(Faults):
    """The corpus readers' messages, with this command's cures."""

    def error(self, number: int | None, cause: str, cure: str) -> InputError:
        cure = cure.replace("--encoding ", "--config.data.encoding=")
        return super().error(number, cause, cure.removesuffix(", or pass another --format"))

    def bad_record(self, number: int, cause: str, cure: str) -> None:
        raise self.error(number, cause, cure)


def read_records(name: str, reading: Reading) -> Iterator[Record]:
    if reading.encoding and not is_encoding(reading.encoding):
        raise InputError(f"config: data.encoding is {reading.encoding!r}. Give one such as cp1252.")
    if name.startswith(TFDS_PREFIX):
        faults = _Faults(name, skip=False)
        return _placed(
            datasets.tfds_records(name.removeprefix(TFDS_PREFIX), faults, reading.class_names), faults
        )
    return (
        _read_folder(Path(name), reading) if Path(name).is_dir() else _read_file(name, reading, _records_in)
    )


def visible_entries(folder: Path) -> list[Path]:
    """A folder called License is a class, though a file of that name is no example."""
    try:
        return sorted(
            entry
            for entry in folder.iterdir()
            if not NOT_TEXT.fullmatch(entry.name) or (entry.name[0].isalpha() and entry.is_dir())
        )
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Restore access to it.") from error


def _files_under(folder: Path) -> Iterator[Path]:
    for entry in visible_entries(folder):
        yield from _files_under(entry) if entry.is_dir() else [entry]


def _read_folder(folder: Path, reading: Reading) -> Iterator[Record]:
    """A subfolder is a class, and each file in it a text. A folder with none holds texts without labels."""
    if not reading.texts_in_files:
        for file in _files_under(folder):
            yield from _read_file(str(file), reading, _records_in)
        return
    entries = visible_entries(folder)
    classes = [entry for entry in entries if entry.is_dir() and entry.name != _NOT_A_CLASS]
    present = {*entries, *filter(Path.is_dir, folder.iterdir())}
    if classes and (others := sorted(entry.name for entry in present - set(classes))):
        logger.info("%s: not a class, and not read: %s.", folder, ", ".join(others[:10]))
    for parent in classes or [folder]:
        for file in _files_under(parent):
            (text,) = _read_file(str(file), reading, _whole_text)
            label = {"label": parent.name} if classes else {}
            yield Record(text.place, {"id": file.relative_to(folder).as_posix(), **text.fields, **label})


_Parser = Callable[[Stream, Reading, Faults], Iterator[Record]]


def _read_file(name: str, reading: Reading, parse: _Parser) -> Iterator[Record]:
    faults = _Faults(name, skip=False)
    try:
        with open_bytes(Source(name, name), lambda _: None) as (stream, _):
            yield from parse(stream, reading, faults)
    except READ_ERRORS as error:
        cause = getattr(error, "strerror", None) or f"the archive is cut short or damaged ({error})"
        raise faults.error(None, cause, "Give a file that can be read") from error


def _lines(stream: Stream, reading: Reading, faults: Faults) -> Iterator[Line]:
    return read_lines(stream, choose_encoding(stream.head, reading.encoding or None, faults), faults)


def _whole_text(stream: Stream, reading: Reading, faults: Faults) -> Iterator[Record]:
    yield Record(faults.source, {"text": "\n".join(line for _, line in _lines(stream, reading, faults))})


def _records_in(stream: Stream, reading: Reading, faults: Faults) -> Iterator[Record]:
    if datasets.is_parquet(stream):
        return _placed(datasets.parquet_records(stream, [], faults), faults)
    lines = list(itertools.dropwhile(lambda line: not line[1].strip(), _lines(stream, reading, faults)))
    first = lines[0][1].strip() if lines else ""
    if JSON_OBJECT.match(first) and first.endswith("}") and any(line.strip() for _, line in lines[1:]):
        return _placed(json_records.json_lines(lines, faults), faults)
    if JSON_OBJECT.match(first) or JSON_LIST.match(first):
        return _placed(json_records.json_file(lines, reading.known_cells, faults), faults)
    return _placed(_table(lines, reading, faults), faults) if lines else iter(())


def _placed(records: Iterator[tuple[int, Any]], faults: Faults) -> Iterator[Record]:
    for number, fields in records:
        if not isinstance(fields, Mapping):
            raise faults.error(number, "not an object with fields", 'Write it as {"text": ..., "label": ...}')
        yield Record(f"{faults.source}, {faults.unit} {number}", fields)


def _table(lines: list[Line], reading: Reading, faults: Faults) -> Iterator[tuple[int, dict[str, str]]]:
    filled = list(itertools.islice((line for line in lines if line[1].strip()), 200))
    start, delimiter, has_header = _find_header(filled, reading, faults)
    if start > filled[0][0]:
        logger.info("%s: the header is on line %d. What stands above it is not read.", faults.source, start)
    below = [line for line in lines if line[0] >= start]
    if not delimiter:
        rows: Iterator[tuple[int, list[str]]] = ((number, [line]) for number, line in below)
    elif delimiter == "\t" and (reading.unquoted or not tables.is_quoted([t for _, t in below if t])):
        rows = ((number, line.split("\t")) for number, line in below)
    else:
        rows = tables.quoted_rows(iter(below), delimiter, faults)
    rows = (row for row in rows if any(map(str.strip, row[1])))
    if not (first := next(rows, None)):
        return
    header = [cell.strip() for cell in first[1]]
    if has_header and (twice := [name for name in header if name and header.count(name) > 1]):
        raise faults.error(first[0], f'two columns are named "{twice[0]}"', "Rename one")
    numbers = [str(number) for number in range(1, len(header) + 1)] if delimiter else ["text"]
    names = [name or number for name, number in zip(header, numbers, strict=True)] if has_header else numbers
    for number, row in rows if has_header else itertools.chain([first], rows):
        if has_header and row == first[1]:
            logger.info("%s, line %d: the header again, which is not an example.", faults.source, number)
            continue
        row = [delimiter.join(row)] if len(names) == 1 else row
        if any(map(str.strip, row[len(names) :])):
            cure = f"Put quotes around text that holds {delimiter!r}"
            raise faults.error(number, f"{len(row)} columns, where the first row has {len(names)}", cure)
        yield number, dict(zip(names, row, strict=False))  # a short row fails where its column is needed


def _find_header(filled: Sequence[Line], reading: Reading, faults: Faults) -> tuple[int, str, bool]:
    """The table's first line, its delimiter (none for plain lines of text), and whether that is a header."""
    is_txt = bool(re.search(r"\.txt(\.\w+)?$", faults.source))
    candidates: list[tuple[tuple[int, bool], int, str]] = []
    for index, (number, line) in enumerate(filled[:_MOST_LINES_ABOVE_HEADER]):
        for delimiter in sorted(tables.DELIMITERS, key=lambda each: -line.count(each)):
            (cells,) = tables.parse_leniently([line], delimiter)
            above = tables.parse_leniently([text for _, text in filled[:index]], delimiter)
            # A row whose text happens to be a column's name must not turn the rows above it into a title.
            only_titles = all(sum(map(bool, row)) < len(cells) for row in above)
            known = reading.known_cells(cells)
            is_prose = is_txt and known < 2 and not _heads_a_table(filled[index:], delimiter)
            if known >= (1 if only_titles else 2) and not is_prose:
                # A spreadsheet saves a title with empty cells after it, and it may hold a column's name.
                candidates.append(((known, all(cells[1:])), number, delimiter if len(cells) > 1 else ","))
                break
    if candidates:
        _, number, delimiter = max(candidates, key=lambda candidate: candidate[0])
        return number, delimiter, True
    delimiter = max(tables.DELIMITERS, key=lambda each: tables.evenness(filled, each))
    is_table = tables.evenness(filled, delimiter) > 0.9
    if is_txt and not (is_table and delimiter == "\t"):
        return filled[0][0], "", False
    return filled[0][0], delimiter, not reading.numbered  # an unknown header's names go into the message


def _heads_a_table(lines: Sequence[Line], delimiter: str) -> bool:
    header = lines[0][1]
    return header == "text" or (f"{delimiter} " not in header and tables.evenness(lines, delimiter) > 0.9)
