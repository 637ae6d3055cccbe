"""Finds the header of a CSV or TSV table and reads its rows, for corpora and labelled data alike."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from structxl_jax.files.faults import MAX_RECORD_CHARACTERS, MAX_RECORD_VALUES, TOO_LONG, Faults
from structxl_jax.files.lines import Line

Row = tuple[int, list[str]]

DELIMITERS = "\t,;|"
_MAX_LINES_ABOVE_HEADER = 10
_LOOK_AHEAD_LINES = 200
_LOOK_AHEAD_CHARACTERS = 1 << 22  # to tell whether TSV is quoted
_MAX_TRIED_CHARACTERS = 1 << 20
_NUMBER_OR_DATE = re.compile(r"[-+]?[.,]?\d[-\d.,/: ]*")
_ENDS_SENTENCE = re.compile(r"[.!?…。！？।॥؟۔።။។།]['\"”’»」』)\]]* ?$")
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
_NO_ROW = re.compile(r'(?:[\s,;|]|"")*+|"?sep=."?[\s,;|]*', re.IGNORECASE)  # sep= is a hint for Excel

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))


class Table(NamedTuple):
    delimiter: str
    first_line: int  # of the header, or of the first row if there is none
    has_header: bool
    evenness: float  # the share of the first rows that are as wide as the first
    is_named: bool = False  # whether the header has a name that was looked for
    is_quoted: bool | None = None  # of TSV; None lets its first quote decide
    keeps_blanks: bool = False


def find_table(
    head: Sequence[Line],
    header_score: Callable[[list[str]], int],
    expected: bool,
    delimiters: str = DELIMITERS,
) -> Table:
    """The table that the lines are most likely to begin with. Titles may stand above its header.

    `header_score` is 2 for cells that must be the header, 1 for cells that may be, and otherwise 0.
    Unless a table is `expected`, a score of 1 also needs rows under it, since prose has commas too.
    """
    head = [(number, line[:_MAX_TRIED_CHARACTERS]) for number, line in head if not _NO_ROW.fullmatch(line)]
    head = head or [(1, "")]
    lines = [line for _, line in head]
    headers: dict[tuple[int, bool, bool], Table] = {}
    for index, (number, line) in enumerate(head[:_MAX_LINES_ABOVE_HEADER]):
        for delimiter in sorted(filter(line.count, delimiters), key=lambda each: -line.count(each)) or ",":
            cells = _cells(line, delimiter)
            if line in lines[:index] or not (score := header_score(cells)):
                continue
            has_rows = any(cells[1:]) and _heads_rows(lines[index:], delimiter)
            if score > 1 or ((expected or has_rows) and _follows_titles(head, index, delimiter)):
                evenness = _evenness(lines[index:], delimiter)
                table = Table(delimiter if len(cells) > 1 else ",", number, True, evenness, is_named=True)
                # A title may hold a column's name. A spreadsheet saves it with empty cells after it.
                headers.setdefault((score, has_rows, all(cells[1:])), table)
    if headers:
        return headers[max(headers)]
    delimiter = max(delimiters, key=lambda each: _evenness(lines, each))
    cells, evenness = _cells(lines[0], delimiter), _evenness(lines, delimiter)
    return Table(delimiter if len(cells) > 1 else ",", head[0][0], are_names(cells), evenness)


def are_names(cells: Iterable[str]) -> bool:
    """Whether the cells could name columns: none is long, a sentence, a number or a date."""
    return not any(
        len(cell) >= 40 or _ENDS_SENTENCE.search(cell) or _NUMBER_OR_DATE.fullmatch(cell) for cell in cells
    )


def is_unlike_prose(table: Table, head: Sequence[Line]) -> bool:
    """Prose puts a space after its commas, and has a tab only at the start of a line."""
    first, is_tabbed = head[0][1], table.delimiter == "\t"
    is_tight = f"{table.delimiter} " not in first and not first.startswith("\t")
    has_even_rows = sum(bool(line) for _, line in head) > 2 and table.evenness >= 0.95
    return has_even_rows and is_tight and (table.has_header or is_tabbed or first[0] == '"')


def _heads_rows(lines: Sequence[str], delimiter: str) -> bool:
    """Whether the first line has rows of its width under it."""
    if f"{delimiter} " in lines[0]:  # as in "Images, text, and sound"
        return len(lines) > 2 and are_names(_cells(lines[0], delimiter)) and _evenness(lines, delimiter) > 0.9
    return len(lines) > 1 and _evenness(lines, delimiter) >= 0.5


def _follows_titles(head: Sequence[Line], index: int, delimiter: str) -> bool:
    """A row whose text happens to be a column's name must not turn the rows above it into titles."""
    number, header = head[index]
    names, numbers = _cells(header, delimiter), [number for number, _ in head]
    if (number - 1 not in numbers and number + 1 in numbers) or (len(names) == 1 and index == 1):
        return True  # A blank line sets it apart, or one line stands over one column.

    def is_title(line: str) -> bool:
        cells = list(filter(None, _cells(line, delimiter)))
        is_prose = f"{delimiter} " in line and f"{delimiter} " not in header
        is_unlike_names = is_prose or line.startswith("# ") or any(map(_NUMBER_OR_DATE.fullmatch, cells))
        return len(cells) < len(names) or (is_unlike_names and are_names(names))

    return all(is_title(line) for _, line in head[:index])


def _parse_leniently(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """Only for detecting a table's shape: unlike `read_rows`, it accepts broken quotes."""
    return list(csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True))


def _cells(line: str, delimiter: str) -> list[str]:
    return _parse_leniently([line], delimiter)[0]


def _share_as_wide_as_first(rows: Sequence[Sequence[str]]) -> float:
    return sum(len(row) == len(rows[0]) for row in rows) / len(rows) if len(rows[0]) > 1 else 0.0


def _evenness(lines: Sequence[str], delimiter: str) -> float:
    lines = lines[:_LOOK_AHEAD_LINES]
    quoted = _share_as_wide_as_first(_parse_leniently(lines, delimiter))
    if delimiter != "\t":
        return quoted
    return max(quoted, _share_as_wide_as_first([line.split("\t") for line in lines]))


def is_quoted(lines: Sequence[str]) -> bool:
    """A TSV file is quoted, as pandas writes it, or not, as GLUE is."""
    unquoted = [line.split("\t") for line in lines]
    if all(_QUOTED_CELL.fullmatch(cell) for row in unquoted for cell in row if '"' in cell):
        return True
    return _share_as_wide_as_first(_parse_leniently(lines, "\t")) > _share_as_wide_as_first(unquoted)


def read_rows(lines: Iterable[Line], table: Table, faults: Faults) -> Iterator[Row]:
    """The header, if there is one, and then the rows. None is wider than the first.

    Blank lines and rows of empty cells are left out. In a table of one column, `""` is a row.
    With `keeps_blanks`, empty rows are kept unless they end the file, and so are the blank lines of a
    table of one column.
    """
    first: list[str] = []
    lines = itertools.dropwhile(lambda line: line[0] < table.first_line, lines)
    blanks = 0
    for number, row in _split_rows(lines, table, faults):
        if not row or (len(first) != 1 and not any(map(str.strip, row))):
            blanks += table.keeps_blanks and bool(first) and (bool(row) or len(first) == 1)
            continue
        yield from ((line, [""] * len(first)) for line in range(number - blanks, number))
        blanks = 0
        if table.has_header and len(first) > 1 and row == first:  # Files were joined.
            faults.note(number, "skipping a repeat of the header")
            continue
        if row == ["```"] and table.first_line > 1:  # The opening one was skipped as a title.
            faults.note(number, "skipping the end of a Markdown code block")
            continue
        if table.has_header and not first and number > 1:
            faults.note(number, "taking this line as the header, and skipping the lines above it")
        first = first or row
        if len(first) == 1:
            yield number, [table.delimiter.join(row)]
        elif any(map(str.strip, row[len(first) :])):
            cause = f"{len(row)} columns, where the first row has {len(first)}"
            cure = f"Put quotes around text that holds {table.delimiter!r} or a line end"
            faults.bad_record(number, cause, cure)
        else:
            yield number, row


def _split_rows(lines: Iterator[Line], table: Table, faults: Faults) -> Iterator[Row]:
    """A blank line has no cells."""
    first, quoted = None, table.is_quoted if table.delimiter == "\t" else True
    while not quoted and (line := next(lines, None)):
        number, text = line
        first = first or text
        if quoted is None and '"' in text:
            ahead, size = [line], len(text)
            while size < _LOOK_AHEAD_CHARACTERS and (line := next(lines, None)):
                ahead.append(line)
                size += len(line[1]) + 1
            quoted = is_quoted([first, *(text for _, text in ahead if text)])
            lines = itertools.chain(ahead, lines)
        else:
            yield number, text.split("\t", MAX_RECORD_VALUES) if text.strip() or "\t" in text else []
    yield from _quoted_rows(lines, table.delimiter, faults)


def _quoted_rows(lines: Iterator[Line], delimiter: str, faults: Faults) -> Iterator[Row]:
    start = size = delimiters = 0
    first = list(itertools.islice(lines, 1))
    # In a table of one column, the space after a comma is part of the text.
    lines, has_columns = itertools.chain(first, lines), any(delimiter in line for _, line in first)

    def feed() -> Iterator[str]:
        nonlocal start, size, delimiters
        for number, line in lines:
            line = line if start or line.strip() or delimiter in line else ""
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
