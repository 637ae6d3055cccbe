"""The one reader of users' files: opens one, detects its format, and gives its records or its lines."""

import collections
import contextlib
import functools
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from structxl_jax.files import json_records, parquet, tables
from structxl_jax.files.faults import Faults
from structxl_jax.files.formats import detect_format, detect_markup, split_head
from structxl_jax.files.lines import Line, decode, read_lines
from structxl_jax.files.names import NameChoice
from structxl_jax.files.paths import is_remote
from structxl_jax.files.sources import TextSource, open_bytes

TABLES = {"csv": ",;|", "tsv": "\t"}  # with their delimiters


class TableRow(dict[str, Any]):
    """A record of a table, whose fields are known from its first rows."""


@dataclass(frozen=True)
class Request:
    """What the caller knows of the file, and what it looks for in it."""

    # Takes a row's cells and whether a table is expected. 2: they must be the header; 1: they may be; else 0.
    header_score: Callable[[Sequence[str], bool], int]
    format: str | None = None  # None: detect it
    encoding: str | None = None
    fields: Sequence[str] = ("text",)  # a first line that is just `fields[0]` heads a table of one column
    only_fields: bool = False  # whether the other columns may be left unread
    detects_markup: bool = False  # whether HTML, WikiText and <doc> tags are formats, and not just text
    expects_table: bool = False  # whether any file that is not JSON or named .txt is a table
    unknown_header: bool | None = None  # whether a first row with no known name is a header; None: detect it
    unquoted: bool = False  # whether a quote in TSV is an ordinary character
    keeps_blanks: bool = False  # whether empty rows and lines are records, unless they end the file
    class_names: NameChoice = lambda _: False
    check_limits: Callable[[Iterator[Line]], Iterator[Line]] = iter  # passes the lines on, or raises


class OpenFile:
    """Either `records` or `lines` may be read, once."""

    def __init__(
        self,
        source: TextSource,
        stream: io.BufferedReader,
        layers: list[str],
        request: Request,
        faults: Faults,
    ) -> None:
        self._request, self._faults, self._suffixes = request, faults, PurePath(source.name.lower()).suffixes
        self._is_parquet = request.format == "parquet" or (not request.format and parquet.is_parquet(stream))
        self._file = stream if layers or source.is_pipe or is_remote(source.path) else source.path
        self.details = layers  # the names of its compressions and its encoding
        self.header: list[str] = []  # of a table, once a record is read; numbers where it has no names
        self.head: list[Line] = []
        self.lines: Iterator[Line] = iter(())
        if not self._is_parquet:
            text = decode(stream, request.encoding, faults)
            self.details = [*layers, text.encoding.upper()]
            self.head, self.lines = split_head(request.check_limits(read_lines(text, faults)))

    @property
    def is_empty(self) -> bool:
        return not (self.head or self._is_parquet)

    @functools.cached_property
    def format(self) -> str:
        """The one that the caller asked for, or else the one that is detected."""
        if self._is_parquet:
            return "parquet"
        if self._request.format:
            return self._request.format
        markup = detect_markup(self.head, self._suffixes) if self._request.detects_markup else None
        return markup or detect_format(self.head, self._suffixes, lambda: self._table)

    def records(self) -> Iterator[tuple[int, Any]]:
        """Each with its number for messages. A line of plain text is a record with the field `text`."""
        request, faults = self._request, self._faults
        if self.format == "parquet":
            fields = request.fields if request.only_fields else ()
            return parquet.records(self._file, fields, request.class_names, faults)
        if self.format == "jsonl":
            return json_records.json_lines(self.lines, faults)
        if self.format == "json":
            return json_records.json_file(self.lines, lambda keys: request.header_score(keys, True), faults)
        if self.format in TABLES:
            assert self._table
            return self._rows(self._table)
        return self._text_lines()

    def _text_lines(self) -> Iterator[tuple[int, TableRow]]:
        previous = 0
        for number, line in self.lines:
            if line.strip():
                if self._request.keeps_blanks:
                    yield from ((blank, TableRow(text="")) for blank in range(previous + 1, number))
                yield number, TableRow(text=line)
                previous = number

    @functools.cached_property
    def _table(self) -> tables.Table | None:
        request, head = self._request, self.head
        expected = (
            (request.expects_table and ".txt" not in self._suffixes[-2:])
            or request.format in TABLES
            or bool({".csv", ".tsv"} & set(self._suffixes))
            or head[0][1].strip('"') == request.fields[0]
        )
        delimiters = TABLES.get(request.format or "", tables.DELIMITERS)
        table = tables.find_table(
            head, lambda cells: request.header_score(cells, expected), expected, delimiters
        )
        if not (expected or table.is_named or tables.is_unlike_prose(table, head)):
            return None
        if not table.is_named and request.unknown_header is not None:
            table = table._replace(has_header=request.unknown_header)
        return table._replace(
            is_quoted=False if request.unquoted else None, keeps_blanks=request.keeps_blanks
        )

    def _rows(self, table: tables.Table) -> Iterator[tuple[int, TableRow]]:
        """A short row lacks its last fields."""
        rows = tables.read_rows(self.lines, table, self._faults)
        if not (first := next(rows, None)):
            return
        names = [cell.strip() if table.has_header else "" for cell in first[1]]
        counts = collections.Counter(names)
        if twice := [name for name in counts if name and counts[name] > 1 and self._is_wanted(name)]:
            raise self._faults.error(first[0], f'two columns are named "{twice[0]}"', "Rename one")
        self.header = [name if name and counts[name] == 1 else str(n) for n, name in enumerate(names, 1)]
        for number, row in rows if table.has_header else itertools.chain([first], rows):
            yield number, TableRow(zip(self.header, row, strict=False))

    def _is_wanted(self, name: str) -> bool:
        return not self._request.only_fields or bool(self._request.header_score([name], True))


@contextlib.contextmanager
def open_file(
    source: TextSource, request: Request, faults: Faults, on_read: Callable[[int], None] = lambda _: None
) -> Iterator[OpenFile]:
    with open_bytes(source, faults, on_read) as (stream, layers):
        yield OpenFile(source, stream, layers, request, faults)
