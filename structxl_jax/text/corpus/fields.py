"""Takes the text out of a record that has named fields, or a row that has columns."""

import itertools
import json
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from structxl_jax.files import tables
from structxl_jax.files.faults import MAX_RECORD_CHARACTERS, TOO_LONG, BadRecord, Faults
from structxl_jax.files.lines import as_unicode
from structxl_jax.files.names import find_name
from structxl_jax.files.records import OpenFile
from structxl_jax.text.documents import Document

_MAX_LISTED = 12


def read_records(
    records: Iterable[tuple[int, Any]], fields: Sequence[str], faults: Faults
) -> Iterator[Document]:
    """A document for each numbered record. Several fields, or a list of texts, are its paragraphs."""
    first_fault, has_good_record = None, False
    for number, record in records:
        try:
            text = record if isinstance(record, str) else _text(record, fields)
            if len(text) > MAX_RECORD_CHARACTERS:
                raise BadRecord(TOO_LONG, "Split it into several records")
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
            raise BadRecord(f"field {_quoted(field)} is not valid UTF-8", "Convert it to UTF-8") from None
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, path, field, record)
    elif path and value is not None:
        head, _, rest = path.partition(".")
        if isinstance(value, Mapping) and (name := path if path in value else _name(path, value)):
            yield from _texts(value[name], "", field, record)
        elif isinstance(value, Mapping) and head in value:
            yield from _texts(value[head], rest, field, record)
        else:
            cause = f"no field {_quoted(field)} (it has {_listed(record)})"
            raise BadRecord(cause, f"Pass --text-field {_longest_field(record)}")
    elif value is not None:
        kind = "an object" if isinstance(value, Mapping) else f"the value {str(value)[:40]}"
        raise BadRecord(
            f"field {_quoted(field)} holds {kind}, not text", "Name a field of text with --text-field"
        )


def _name(path: str, record: Mapping[str, Any]) -> str:
    """A dotted path leads into an object, unless there is none of that name."""
    return "" if path.partition(".")[0] in record else find_name([path], list(record))


def header_score(field: str, cells: Sequence[str], expected: bool) -> int:
    """See `Request.header_score`."""
    is_named = not field.isdecimal() and bool(find_name([field, field.split(".")[0]], cells))
    return is_named + (is_named and expected and tables.are_names(cells))


def read_table(file: OpenFile, fields: Sequence[str], faults: Faults) -> Iterator[Document]:
    rows = file.records()
    first = list(itertools.islice(rows, 1))
    if not file.header:
        return
    try:
        columns = [_column(field, file.header, first[0][1] if first else {}) for field in fields]
    except BadRecord as fault:
        raise faults.error(file.head[0][0], *fault.args) from None
    for number, row in itertools.chain(first, rows):
        if all(column in row for column in columns):
            yield Document("\n\n".join([row[column] for column in columns]))
        else:
            cause = f"the row has only {len(row)} of the {len(file.header)} columns"
            faults.bad_record(number, cause, "Put quotes around text that holds a line end")


def _column(field: str, header: list[str], first_row: Mapping[str, str]) -> str:
    if name := find_name([field], header):
        return name
    if field.isdecimal() and 1 <= int(field) <= len(header):
        return header[int(field) - 1]
    if all(map(str.isdecimal, header)):
        cause = f"no column {_quoted(field)}: the table has {len(header)} columns and no header"
    else:
        cause = f"no column {_quoted(field)} (it has {_listed(header)})"
    likeliest = _longest_field(dict.fromkeys(header, "") | dict(first_row))
    raise BadRecord(cause, f"Pass --text-field {likeliest}. If the file is not a table, pass --format text")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(_quoted, itertools.islice(names, _MAX_LISTED))) or "none"


def _longest_field(record: Mapping[str, Any]) -> str:
    """The dotted path that holds most text, quoted for a shell."""
    sizes = {name: len(value) for name, value in _texts_by_path(record) if name.strip()}
    return shlex.quote(max(sizes, key=sizes.__getitem__)[:80]) if sizes else "NAME"


def _texts_by_path(value: Any, path: str = "") -> Iterator[tuple[str, str | bytes]]:
    if isinstance(value, str | bytes):
        yield path, value
    elif isinstance(value, list) and value:
        yield from _texts_by_path(value[0], path)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from _texts_by_path(item, f"{path}.{name}" if path else name)


def _quoted(name: str) -> str:
    return json.dumps(name[:80], ensure_ascii=False)
