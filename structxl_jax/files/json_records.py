"""Reads JSON lines, and a JSON file that holds a list of records."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from structxl_jax.files.faults import (
    MAX_NESTING,
    MAX_RECORD_CHARACTERS,
    MAX_RECORD_VALUES,
    TOO_LONG,
    BadRecord,
    Faults,
)
from structxl_jax.files.lines import Line

# Not strict: the standard forbids a raw tab inside a string, but its meaning is clear.
_DECODER = json.JSONDecoder(strict=False)
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_SPACE = re.compile(r"\s*")
_AS_LINES = "Write it as JSON lines, one record on each line (jq -c '.[]' does that)"


def json_lines(lines: Iterable[Line], faults: Faults) -> Iterator[tuple[int, Any]]:
    for number, line in lines:
        if not line or line.isspace():
            continue
        try:
            _check_limits(line, "Leave out the fields that are not text")
            record = _DECODER.decode(line)
        except BadRecord as fault:
            faults.bad_record(number, *fault.args)
        except ValueError as error:
            faults.bad_record(number, _cause(error), "Write one JSON object on each line")
        else:
            yield number, record


def json_file(
    lines: Iterable[Line], is_record: Callable[[list[str]], object], faults: Faults
) -> Iterator[tuple[int, Any]]:
    """The file is parsed whole, so it must be within the limits of one record.

    `is_record` tells by an object's keys whether it is a record, or may be a wrapper around them.
    """
    parts, size, first = [], 0, None
    for number, line in lines:
        first = first or number
        parts.append(line)
        size += len(line) + 1
        if size > MAX_RECORD_CHARACTERS:
            raise faults.error(number, f"the JSON value is {TOO_LONG}", _AS_LINES)
    text, values = "\n".join(parts), []
    del parts
    try:
        _check_limits(text, _AS_LINES)
        position = 0
        while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            value, position = _DECODER.raw_decode(text, position)
            values.append(value)
    except BadRecord as fault:
        raise faults.error(first, *fault.args) from None
    except ValueError as error:
        number = (first or 1) - 1 + getattr(error, "lineno", 1)
        raise faults.error(
            number, _cause(error), f"Correct it, or name another format with {faults.flag('format')}NAME"
        ) from error
    records = _records(values[0], is_record) if len(values) == 1 else values
    if len(records) == 1:
        yield first or 1, records[0]
    else:
        faults.unit = "record"
        yield from enumerate(records, 1)


def _records(value: Any, is_record: Callable[[list[str]], object]) -> list[Any]:
    """The items of the list, which may stand inside a wrapper such as {"version": 1, "data": [...]}."""
    if isinstance(value, dict) and not is_record(list(value)):
        lists = [
            item for item in value.values() if isinstance(item, list) and item and isinstance(item[0], dict)
        ]
        return lists[0] if len(lists) == 1 else [value]
    return value if isinstance(value, list) else [value]


def _check_limits(text: str, cure: str) -> None:
    """Checked before parsing: deep nesting overflows the parser's stack, and each `[]` takes 30 bytes."""
    if len(text) <= MAX_RECORD_VALUES and text.count("[") + text.count("{") <= MAX_NESTING:
        return
    structure, strings = _STRING.subn("", text, count=2 * MAX_RECORD_VALUES)
    if strings == 2 * MAX_RECORD_VALUES or structure.count(",") >= MAX_RECORD_VALUES:
        raise BadRecord(f"more than the limit of {MAX_RECORD_VALUES:,} values in one record", cure)
    depth = 0
    for start in range(0, len(structure), 1 << 20):
        codes = np.frombuffer(structure[start : start + (1 << 20)].encode(), np.uint8) | 0x20  # [ becomes {
        depths = depth + np.cumsum((codes == ord("{")).astype(np.int8) - (codes == ord("}")))
        if depths.max() > MAX_NESTING:
            raise BadRecord(f"nested deeper than the limit of {MAX_NESTING} levels", "Flatten it")
        depth = depths[-1]


def _cause(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    return "not valid JSON (a number is too long)"
