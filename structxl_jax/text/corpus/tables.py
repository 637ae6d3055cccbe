"""Finds and reads the text columns of CSV and TSV, quoted or not."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from structxl_jax.text.corpus.faults import MAX_RECORD_CHARACTERS, MAX_RECORD_VALUES, TOO_LONG, Faults
from structxl_jax.text.corpus.fields import BadRecord, match_name, no_such_field
from structxl_jax.text.corpus.lines import Line
from structxl_jax.text.documents import Document, ends_sentence

DELIMITERS = "\t,;|"
_MAX_ROWS_ABOVE_HEADER = 10
_LOOK_AHEAD_LINES = 200
_MAX_TRIED_CHARACTERS = 1 << 20
_NUMBER = re.compile(r"[-+]?[\d.,]+")
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))


@dataclasses.dataclass(frozen=True)
class Table:
    delimiter: str
    first_line: int
    """Where the header stands, or the first row if there is none. Titles may stand above it."""
    has_header: bool


def find_table(head: Sequence[Line], fields: Sequence[str], delimiters: str, expected: bool) -> Table | None:
    """The table that the lines begin with. Unless one is `expected`, prose with commas is not one."""
    head = [(number, line[:_MAX_TRIED_CHARACTERS]) for number, line in head if line.strip()]
    for index, (number, line) in enumerate(head[:_MAX_ROWS_ABOVE_HEADER]):
        for delimiter in sorted(delimiters, key=lambda each: -line.count(each)):
            header = parse_leniently([line], delimiter)[0]
            if not fields[0].isdecimal() and match_name(fields[0], header):
                if len(header) == 1 and (expected or (index == 0 and header[0] == fields[0])):
                    return Table(",", number, has_header=True)
                if len(header) > 1 and (expected or _heads_rows(head[index:], header, delimiter)):
                    return Table(delimiter, number, has_header=True)
    if not head:
        return None
    delimiter = max(delimiters, key=lambda each: evenness(head, each))
    number, line = head[0]
    first = parse_leniently([line], delimiter)[0]
    has_header = all(_is_name(cell) and not _NUMBER.fullmatch(cell) for cell in first)
    if not expected:
        # Prose puts a space after its commas, and a tab only before a line.
        is_tight = f"{delimiter} " not in line and not line.startswith("\t")
        is_plausible = is_tight and (has_header or delimiter == "\t" or line.startswith('"'))
        if len(head) < 3 or not is_plausible or evenness(head, delimiter) < 0.95:
            return None
    return Table(delimiter if len(first) > 1 else ",", number, has_header)


def _is_name(cell: str) -> bool:
    return len(cell) < 40 and not ends_sentence(cell)


def _heads_rows(head: Sequence[Line], header: Sequence[str], delimiter: str) -> bool:
    """A line such as "Images, text, and sound" names the field too."""
    if f"{delimiter} " in head[0][1]:
        return len(head) > 2 and all(map(_is_name, header)) and evenness(head, delimiter) > 0.9
    return len(head) > 1 and evenness(head, delimiter) >= 0.5


def read_table(
    lines: Iterable[Line], table: Table, fields: Sequence[str], faults: Faults
) -> Iterator[Document]:
    lines = itertools.dropwhile(lambda line: line[0] < table.first_line, lines)
    rows = (row for row in table_rows(lines, table.delimiter, faults) if any(map(str.strip, row[1])))
    leading = list(itertools.islice(rows, 2))
    if not leading:
        return
    (number, header), example = leading[0], leading[-1][1]
    try:
        columns = [_column(field, header if table.has_header else None, example) for field in fields]
    except BadRecord as fault:
        raise faults.error(number, *fault.args) from None
    for number, row in itertools.chain(leading[table.has_header :], rows):
        if table.has_header and row == header:
            continue  # Files were joined.
        if len(header) == 1:
            row = [table.delimiter.join(row)]
        if len(row) <= max(columns) or any(map(str.strip, row[len(header) :])):
            cause = f"{len(row)} columns, where the first row has {len(header)}"
            faults.bad_record(
                number, cause, f"Put quotes around text that holds {table.delimiter!r} or a line end"
            )
        else:
            yield Document("\n\n".join([row[column] for column in columns]))


def _column(field: str, header: list[str] | None, example: list[str]) -> int:
    if header and (name := match_name(field, header)) is not None:
        return header.index(name)
    if field.isdecimal() and 1 <= int(field) <= len(example):
        return int(field) - 1
    cure = "if it is not a table, pass --format text"
    if header:
        cause, suggestion = no_such_field(field, dict(zip(header, example, strict=False)), "column").args
        raise BadRecord(cause, f"{suggestion}; {cure}")
    longest = max(range(len(example)), key=lambda column: len(example[column])) + 1
    raise BadRecord(
        f'no column "{field}": the table has {len(example)} columns and no header',
        f"Pass the column's number, as in --text-field {longest}; {cure}",
    )


def parse_leniently(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """Lenient, for looking at a table and not for reading it."""
    return list(csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True))


def _share_as_wide_as_first(rows: Sequence[Sequence[str]]) -> float:
    return sum(len(row) == len(rows[0]) for row in rows) / len(rows) if len(rows[0]) > 1 else 0.0


def evenness(head: Sequence[Line], delimiter: str) -> float:
    lines = [line for _, line in head[:_LOOK_AHEAD_LINES]]
    quoted = _share_as_wide_as_first(parse_leniently(lines, delimiter))
    if delimiter != "\t":
        return quoted
    return max(quoted, _share_as_wide_as_first([line.split("\t") for line in lines]))


def table_rows(lines: Iterator[Line], delimiter: str, faults: Faults) -> Iterator[tuple[int, list[str]]]:
    """A TSV file is quoted, as pandas writes it, or not, as GLUE is. Its first quote shows which."""
    first, quoted = None, None if delimiter == "\t" else True
    while quoted is not True and (line := next(lines, None)):
        number, text = line
        first = first or text
        if quoted is None and '"' in text:
            ahead = [line, *itertools.islice(lines, _LOOK_AHEAD_LINES)]
            quoted = is_quoted([first, *(text[:_MAX_TRIED_CHARACTERS] for _, text in ahead if text)])
            lines = itertools.chain(ahead, lines)
        else:
            yield number, text.split("\t", MAX_RECORD_VALUES)
    yield from quoted_rows(lines, delimiter, faults)


def is_quoted(lines: Sequence[str]) -> bool:
    """Of lines with tabs."""
    unquoted = [line.split("\t") for line in lines]
    if all(_QUOTED_CELL.fullmatch(cell) for row in unquoted for cell in row if '"' in cell):
        return True
    return _share_as_wide_as_first(parse_leniently(lines, "\t")) > _share_as_wide_as_first(unquoted)


def quoted_rows(lines: Iterator[Line], delimiter: str, faults: Faults) -> Iterator[tuple[int, list[str]]]:
    start = size = delimiters = 0
    first = list(itertools.islice(lines, 1))
    # In a table of one column, the space after a comma is part of the text.
    lines, has_columns = itertools.chain(first, lines), any(delimiter in line for _, line in first)

    def feed() -> Iterator[str]:
        nonlocal start, size, delimiters
        for number, line in lines:
            start = start or number
            size += len(line) + 1
            delimiters += line.count(delimiter)
            if size > MAX_RECORD_CHARACTERS:
                raise csv.Error(f"it is {TOO_LONG}")
            if delimiters > MAX_RECORD_VALUES:
                raise csv.Error(f"it has more than the limit of {MAX_RECORD_VALUES:,} values")
            yield line + "\n"

    while True:
        try:
            for row in csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=has_columns):
                yield start, row
                start = size = delimiters = 0
            return
        except csv.Error as error:
            cure = 'Close each quoted cell, and write a quote inside one as ""'
            faults.bad_record(start, f"cannot read the row that starts here ({error})", cure)
            start = size = delimiters = 0
