"""Takes the text out of a record that has named fields, or a row that has columns."""

import itertools
import json
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from structxl_jax.files import tables
from structxl_jax.files.faults import MAX_RECORD_CHARACTERS, TOO_LONG, BadRecord, Faults
from structxl_jax.files.lines import Line
from structxl_jax.files.names import match_name
from structxl_jax.text.documents import Document

_LISTED = 12


def no_such_field(field: str, example: Mapping[str, Any], word: str = "field") -> BadRecord:
    """Suggests the field that holds most text."""
    listed = ", ".join(_quoted(name) for name in list(example)[:_LISTED]) or "none"
    sizes = {name: len(value) for name, value in _texts_by_path(example) if name.strip()}
    best = shlex.quote(max(sizes, key=sizes.__getitem__)[:80]) if sizes else "NAME"
    return BadRecord(f"no {word} {_quoted(field)} (it has {listed})", f"Pass --text-field {best}")


def read_records(
    records: Iterable[tuple[int, Any]], fields: Sequence[str], faults: Faults
) -> Iterator[Document]:
    """A document for each numbered record. Several fields, or a list of texts, are its paragraphs."""
    first_fault, has_good_record = None, False
    for number, record in records:
        try:
            text = record if isinstance(record, str) else _text(record, fields)
            if len(text) > MAX_RECORD_CHARACTERS:
                raise BadRecord(TOO_LONG, "Split it")
        except BadRecord as fault:
            first_fault = first_fault or faults.error(number, *fault.args)
            if not has_good_record and not faults.skip:
                raise first_fault from None  # More likely the wrong field than a bad record.
            faults.bad_record(number, *fault.args)
        else:
            has_good_record = True
            yield Document(as_unicode(text.replace("\r\n", "\n") if "\r" in text else text))
    if first_fault and not has_good_record:
        raise first_fault


def _text(record: Any, fields: Sequence[str]) -> str:
    if not isinstance(record, Mapping):
        raise BadRecord("not an object with fields", f'Write it as {{"{fields[0]}": "..."}}')
    return "\n\n".join([text for field in fields for text in _texts(record, field, field, record)])


def _texts(value: Any, path: str, field: str, record: Mapping[str, Any]) -> Iterator[str]:
    """The texts at a dotted path, through any lists on the way."""
    if isinstance(value, str) and not path:
        yield value
    elif isinstance(value, bytes) and not path:
        try:
            yield value.decode()
        except UnicodeDecodeError:
            raise BadRecord(f"field {_quoted(field)} is not valid UTF-8", "Convert it") from None
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, path, field, record)
    elif path and value is not None:
        head, _, rest = path.partition(".")
        if isinstance(value, Mapping) and (name := path if path in value else match_name(path, value)):
            yield from _texts(value[name], "", field, record)
        elif isinstance(value, Mapping) and head in value:
            yield from _texts(value[head], rest, field, record)
        else:
            raise no_such_field(field, record)
    elif value is not None:
        kind = "an object" if isinstance(value, Mapping) else f"the value {str(value)[:40]}"
        raise BadRecord(
            f"field {_quoted(field)} holds {kind}, not text", "Name a field of text with --text-field"
        )


def find_text_table(head: Sequence[Line], field: str, expected: bool, delimiters: str) -> tables.Table:
    def certainty(cells: list[str]) -> int:
        is_named = not field.isdecimal() and match_name(field, cells) is not None
        return is_named + (is_named and expected and tables.are_names(cells))

    expected = expected or head[0][1].strip('"') == field
    return tables.find_table(head, certainty, expected, delimiters)


def read_table(
    lines: Iterable[Line], table: tables.Table, fields: Sequence[str], faults: Faults
) -> Iterator[Document]:
    rows = tables.read_rows(lines, table, faults)
    if not (first := next(rows, None)):
        return
    number, header = first
    try:
        columns = [_column(field, header, table.has_header, rows) for field in fields]
    except BadRecord as fault:
        raise faults.error(number, *fault.args) from None
    for number, row in rows if table.has_header else itertools.chain([first], rows):
        if len(row) <= max(columns):
            tables.bad_width(number, row, header, table, faults)
        else:
            yield Document("\n\n".join([row[column] for column in columns]))


def _column(field: str, first: list[str], is_header: bool, rows: Iterator[tables.Row]) -> int:
    """Takes a row only to word an error."""
    if is_header and (name := match_name(field, first)) is not None:
        return first.index(name)
    if field.isdecimal() and 1 <= int(field) <= len(first):
        return int(field) - 1
    cure, (_, example) = "if it is not a table, pass --format text", next(rows, (0, first))
    if is_header:
        cause, suggestion = no_such_field(field, dict(zip(first, example, strict=False)), "column").args
        raise BadRecord(cause, f"{suggestion}; {cure}")
    longest = max(range(len(example)), key=lambda column: len(example[column])) + 1
    raise BadRecord(
        f'no column "{field}": the table has {len(first)} columns and no header',
        f"Pass the column's number, as in --text-field {longest}; {cure}",
    )


def _texts_by_path(value: Any, path: str = "") -> Iterator[tuple[str, str | bytes]]:
    if isinstance(value, str | bytes):
        yield path, value
    elif isinstance(value, list) and value:
        yield from _texts_by_path(value[0], path)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from _texts_by_path(item, f"{path}.{name}" if path else name)


def as_unicode(text: str) -> str:
    """Web text that was cut inside an emoji keeps half of it as a JSON escape. That half becomes U+FFFD."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def _quoted(name: str) -> str:
    return json.dumps(name[:80], ensure_ascii=False)
