"""Cells that hold several values: as a record has them, or as a table spells them."""

import ast
import contextlib
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from structxl_jax.data.labelled.records import Record
from structxl_jax.data.labelled.schema import as_label, as_text, field
from structxl_jax.errors import InputError

_ITEM = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[\d.]++|True|False)"""
_NUMPY_LIST = re.compile(rf"\[\s*({_ITEM}\s+)+{_ITEM}\s*\]", re.DOTALL)  # it has no commas
_QUOTED_GROUP = re.compile(r"""[({]\s*(['"].*)?[)}]""", re.DOTALL)  # a printed tuple, set or dict
_NUMPY_SCALAR = re.compile(rf"np\.\w+\((-?{_ITEM})\)|np\.(True|False)_", re.DOTALL)
_NAN_ITEM = re.compile(rf"({_ITEM})|\bnan\b", re.DOTALL)
_WRAPPED = re.compile(r"\w*[([{]+([^][(){}]*)[])}]+")  # as R's c(...), or tensor([...])
_MARKS = dict.fromkeys(["1", "1.", "1.0", "1.00", "true", "t", "yes", "y"], True)
_MARKS |= dict.fromkeys(["0", "0.", "0.0", "0.00", "-1", "false", "f", "no", "n"], False)
_TYPED_MARKS = _MARKS | {"x": True, "": False}


def list_in(cell: Any) -> Any:
    """The list that a table's cell spells, as JSON, Python or NumPy print one. Otherwise the cell."""
    if not (isinstance(cell, str) and (text := cell.strip())[:1] == "[" and text[-1] == "]"):
        return cell
    text = _NUMPY_SCALAR.sub(r"\1\2", text)
    if _NUMPY_LIST.fullmatch(text):
        items = re.findall(_ITEM, text[1:-1], re.DOTALL)
        return [_parsed(item) if item[0] in "'\"" else item for item in items]
    value = _parsed(text)
    value = value if isinstance(value, list) else _parsed(_NAN_ITEM.sub(lambda item: item[1] or "None", text))
    return value if isinstance(value, list) else cell


def group_in(cell: Any) -> Any:
    """As `list_in`, also for a printed tuple or set of strings, and for a printed dict."""
    if not (isinstance(cell, str) and _QUOTED_GROUP.fullmatch(text := cell.strip().replace("set()", "()"))):
        return list_in(cell)
    value = _parsed(text)
    return (
        sorted(value, key=str) if isinstance(value, set) else list(value) if type(value) is tuple else value
    )


def _parsed(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        faults = (ValueError, SyntaxError, RecursionError, MemoryError, TypeError)
        with contextlib.suppress(*faults), warnings.catch_warnings(action="ignore"):
            return parse(text)
    return text


def labels_in(record: Record, columns: Sequence[str], separator: str = "") -> tuple[str, ...] | str:
    """Without a separator a cell of text stays whole, since only its column can tell what parts labels."""
    if len(columns) > 1:
        return tuple(column for column in columns if _is_marked(field(record, column), column, record))
    value = group_in(field(record, columns[0]))
    if isinstance(value, Mapping) and isinstance(value.get("choices"), list):  # Label Studio's
        value = value["choices"]
    if isinstance(value, Mapping):  # spaCy's
        return tuple(as_label(name, record) for name, mark in value.items() if _is_marked(mark, name, record))
    if isinstance(value, list):
        return _listed(value, record)
    if not (text := as_text(value, record).strip()):
        return ""
    if separator:
        text = wrapped[1] if (wrapped := _WRAPPED.fullmatch(text)) else text
        mark = {r"\n": "\n", r"\t": "\t"}.get(separator, separator)
        parts = (
            re.sub(r"""^(['"])(.*)\1$""", r"\2", piece.strip())
            for piece in text.replace(separator, mark).split(mark)
        )
        return tuple(as_label(part, record) for part in parts if part.strip())
    return as_label(value, record)


def are_flags(items: Sequence[str]) -> bool:
    return all(item.casefold() in _MARKS for item in items)


def flagged(flags: Sequence[str]) -> tuple[str, ...]:
    """A label that has a place in a list of flags, and no name, is called by that place."""
    return tuple(str(number) for number, flag in enumerate(flags) if _MARKS[flag.casefold()])


def _listed(items: Sequence[Any], record: Record) -> tuple[str, ...]:
    if any(isinstance(item, float) and not item.is_integer() for item in items):
        raise InputError(
            f"{record.place}: {items!r:.40} holds fractions, not labels. Give 1 or 0 for each label, or the "
            "labels' names in quotes."
        )
    labels = tuple(as_label(item, record) for item in items if item != "")
    return flagged(labels) if len(labels) > 2 and set(labels) <= {"0", "1", "0.0", "1.0"} else labels


def _is_marked(value: Any, label: str, record: Record) -> bool:
    mark = as_text(value, record).strip()
    if mark.casefold() not in _TYPED_MARKS:
        raise InputError(
            f'{record.place}: "{mark:.40}" for the label "{label!s:.40}" is neither 1 nor 0. Correct it, or '
            "name the label columns with --config.data.label_column=A,B,C."
        )
    return _TYPED_MARKS[mark.casefold()]
