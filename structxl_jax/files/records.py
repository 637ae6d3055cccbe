"""The one reader of users' files: opens one, tells its format, and gives its records or its lines."""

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
from structxl_jax.files.archives import open_bytes
from structxl_jax.files.class_labels import NameChoice
from structxl_jax.files.faults import Faults
from structxl_jax.files.formats import detect_format, is_unlike_prose, split_head
from structxl_jax.files.lines import Line, decode, read_lines
from structxl_jax.files.paths import is_remote
from structxl_jax.files.sources import TextSource

TABLES = {"csv": ",;|", "tsv": "\t"}  # with their delimiters
RECORD_FORMATS = ("jsonl", "json", *TABLES, "parquet")


class TableRow(dict[str, Any]):
    """A record of a table, whose fields are known from its first rows."""


@dataclass(frozen=True)
class Request:
    """What the caller knows of the file, and looks for in it."""

    # Of some cells, and whether a table is expected: 2 if they must be its header, 1 if they may be, or 0.
    certainty: Callable[[Sequence[str], bool], int]
    format: str | None = None
    encoding: str | None = None
    fields: Sequence[str] = ("text",)  # a first line that is only the first of them heads a table
    only_fields: bool = False  # whether a format with columns may leave out the others
    expects_table: bool = False  # whatever the file's name
    unknown_header: bool | None = None  # whether a first row with no known name is a header; None: its looks
    unquoted: bool = False  # whether a quote in TSV is only a character
    keeps_blanks: bool = False  # whether a table's empty rows are records
    class_names: NameChoice = lambda _: False
    limited: Callable[[Iterator[Line]], Iterator[Line]] = iter  # the caller's own limits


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
        self.details = layers  # compressions and the encoding
        self.header: list[str] = []  # of a table, once a record is read; numbers where it has no names
        self.head: list[Line] = []
        self.lines: Iterator[Line] = iter(())
        if not self._is_parquet:
            text = decode(stream, request.encoding, faults)
            self.details = [*layers, text.encoding.upper()]
            self.head, self.lines = split_head(request.limited(read_lines(text, faults)))

    @property
    def is_empty(self) -> bool:
        return not (self.head or self._is_parquet)

    @functools.cached_property
    def format(self) -> str:
        """One of RECORD_FORMATS, `text`, or what the caller asked for."""
        if self._is_parquet:
            return "parquet"
        return self._request.format or detect_format(self.head, self._suffixes, lambda: self._table)

    def records(self) -> Iterator[tuple[int, Any]]:
        request, faults = self._request, self._faults
        if self.format == "parquet":
            fields = request.fields if request.only_fields else ()
            return parquet.records(self._file, fields, request.class_names, faults)
        if self.format == "jsonl":
            return json_records.json_lines(self.lines, faults)
        if self.format == "json":
            return json_records.json_file(self.lines, lambda keys: request.certainty(keys, True), faults)
        assert self._table
        return self._rows(self._table)

    @functools.cached_property
    def _table(self) -> tables.Table | None:
        request, head = self._request, self.head
        expected = (
            request.expects_table
            or request.format in TABLES
            or bool({".csv", ".tsv"} & set(self._suffixes))
            or head[0][1].strip('"') == request.fields[0]
        )
        delimiters = TABLES.get(request.format or "", tables.DELIMITERS)
        table = tables.find_table(
            head, lambda cells: request.certainty(cells, expected), expected, delimiters
        )
        if not (expected or table.is_named or is_unlike_prose(table, head)):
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
        return not self._request.only_fields or bool(self._request.certainty([name], True))


@contextlib.contextmanager
def open_file(
    source: TextSource, request: Request, faults: Faults, on_read: Callable[[int], None] = lambda _: None
) -> Iterator[OpenFile]:
    with open_bytes(source, faults, on_read) as (stream, layers):
        yield OpenFile(source, stream, layers, request, faults)
