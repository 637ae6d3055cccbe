"""Tells from a whole column whether its cells hold several labels, and which."""

import collections
import csv
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from structxl_jax.data.labelled.cells import are_flags, flagged
from structxl_jax.data.labelled.class_names import ClassNumbers
from structxl_jax.data.labelled.examples import Example
from structxl_jax.data.labelled.numbers import are_numbers
from structxl_jax.errors import InputError

Cell = str | tuple[str, ...]

# The first that a column has is its separator, so that a label may hold a later one.
SEPARATORS = ("|", "\n", "\t", ";", "；", ",", "，", "、", "｜", "،")
_DOCCANO = "#"  # also a part of names such as C#, so it separates only where the column shows that
_IN_NAMES = ("/", "+", "&", " and ", " ")  # these separate only where the user says so
_ANY_MARK = re.compile(r"<br ?/?>|\\n|[\W_]+")
_PRINTED_CALL = re.compile(r"""\w+\(\W?['"].+['"], ?['"].+\)""")  # as R's c("tax", "law")
_MOST_MARKS = 20
_BRACKETED = re.compile(r"(\[[^][]*\])+|\{[^{}]*\}|(<[^<>]+>)+", re.DOTALL)
_CURE = "Name the mark between labels with --config.data.label_separator=MARK"


def holds_several(examples: Sequence[Example]) -> bool:
    """Refuses a column that could hold either classes or several labels."""
    cells = _first_rows(examples)
    if any(isinstance(cell, tuple) and len(cell) != 1 for cell in cells):
        return True
    texts = {cell: row for cell, row in cells.items() if isinstance(cell, str) and cell}
    if any(len(_unbracketed(cell)) != 1 for cell in texts if _BRACKETED.fullmatch(cell)):
        return True
    if _as_flags({cell: _flags_in(cell) for cell in texts}, ()) and not re.fullmatch(r"\d,\d", min(texts)):
        return True
    if are_numbers(examples):
        return False
    if any(_PRINTED_CALL.fullmatch(cell) for cell in texts):  # which `label_sets` refuses, with the cure
        return True
    for mark in _marks_in(texts):
        evidence, cell = _evidence(texts, mark)
        if evidence == "strong" and mark in (*SEPARATORS, _DOCCANO):
            return True
        if evidence:
            raise InputError(
                f'{texts[cell].place}: "{cell:.60}" may be several labels with {mark!r} between them, or the '
                f"name of one class. {_CURE}, or pass --config.task.target=classes."
            )
    return False


def label_sets(examples: Sequence[Example], known: Sequence[str] = ()) -> list[tuple[str, ...]]:
    """Each row's labels. A cell that is a known label is never split."""
    cells, number_of = _first_rows(examples), ClassNumbers(known)
    parts = {cell: listed for cell in cells if (listed := _certain_parts(cell, number_of)) is not None}
    texts = {cell: row for cell, row in cells.items() if isinstance(cell, str) and cell not in parts}
    bare = [cell for cell in texts if not _BRACKETED.fullmatch(cell)]
    present = [mark for mark in SEPARATORS if any(mark in cell for cell in bare)]
    separator = next(iter(present), _DOCCANO if _evidence(bare, _DOCCANO)[0] else SEPARATORS[0])
    found = {
        cell: _unbracketed(cell) if _BRACKETED.fullmatch(cell) else _split(cell, separator) for cell in texts
    }
    spaced = {cell: _flags_in(cell) if isinstance(cell, str) else cell for cell in cells}
    if not (flags := _as_flags(spaced, known)):
        _require_plain(found, texts, number_of)
    sets = flags or parts | found
    is_even = len(sets) > 1 and len({len(listed) for listed in sets.values()}) == 1
    for cell, listed in sets.items():
        repeated = [label for label, count in collections.Counter(listed).items() if count > 1]
        if len(listed) > 2 and repeated and (is_even or are_flags(repeated)):
            raise InputError(
                f'{cells[cell].place}: {len(listed)} flags, with "{repeated[0]:.20}" more than once. '
                "Give each row a 1 or a 0 for every label, or the names of the labels that it has."
            )
    return [sets[example.label] for example in examples]


def _first_rows(examples: Sequence[Example]) -> dict[Cell, Example]:
    first: dict[Cell, Example] = {}
    for example in examples:
        first.setdefault(example.label, example)
    return first


def _marks_in(names: Collection[str]) -> list[str]:
    """Anything may part labels, so the marks that the names have are tried after the usual ones."""
    found = collections.Counter(mark for name in names for mark in _ANY_MARK.findall(name))
    return [*SEPARATORS, _DOCCANO, *_IN_NAMES, *(mark for mark, _ in found.most_common(_MOST_MARKS))]


def _split(cell: str, separator: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, cell.split(separator))))


def _unbracketed(cell: str) -> tuple[str, ...]:
    """As `[tax, law]`, `<tax><law>`, or as PostgreSQL prints an array."""
    if len(each := re.split(r"\]\[|><", cell[1:-1])) > 1 or cell[0] == "<":
        return tuple(filter(None, map(str.strip, each)))
    if '"' in (inside := cell[1:-1]):
        items = next(csv.reader([" ".join(inside.split())], skipinitialspace=True))
        return tuple(filter(None, map(str.strip, items)))
    return _split(inside, next((mark for mark in SEPARATORS if mark in inside), ","))


def _certain_parts(cell: Cell, number_of: ClassNumbers) -> tuple[str, ...] | None:
    if isinstance(cell, tuple) or not cell:
        return tuple(cell)
    choices = [(cell,), *(_split(cell, mark) for mark in (*SEPARATORS, _DOCCANO))]
    return next((choice for choice in choices if choice and None not in map(number_of.find, choice)), None)


def _flags_in(cell: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^][{}(),;|\s]+", cell))


def _as_flags(items: Mapping[Cell, tuple[str, ...]], known: Collection[str]) -> dict[Cell, tuple[str, ...]]:
    """Each cell's labels, if the column has a flag for each label. Two flags can look like two labels."""
    filled = [items_of_cell for items_of_cell in items.values() if items_of_cell]
    widths = {len(listed) for listed in filled}
    are_known = sum(are_flags([name]) and not name.isdecimal() for name in known) > 1
    if len(widths) != 1 or widths == {1} or not all(map(are_flags, filled)) or are_known:
        return {}
    if widths == {2} and (len(filled) < len(items) or set(filled) == {("0", "1")} or len(known) > 2):
        return {}
    return {cell: flagged(listed) for cell, listed in items.items()}


def _evidence(names: Collection[str], mark: str) -> tuple[Literal["strong", "weak", ""], str]:
    """That the mark parts labels, with a name that shows it.

    A label stands alone or first in other cells too. The levels of a tree, as in `sport|golf`, recur as well,
    but each keeps its place.
    """
    split = {name: _split(name.strip("[]{}"), mark) for name in names}
    joined = {name: pieces for name, pieces in split.items() if len(pieces) > 1}
    alone = {pieces[0] for pieces in split.values() if len(pieces) == 1}
    if mark not in (*SEPARATORS, _DOCCANO):
        shown = [name for name, pieces in joined.items() if alone.issuperset(pieces)]
        # One of many classes may be named after two others.
        is_usual = mark in _IN_NAMES or 4 * len(shown) >= len(names)
        return ("strong", shown[0]) if is_usual and 2 * len(shown) > len(joined) else ("", "")
    firsts = alone | {pieces[0] for pieces in joined.values()}
    shown = [name for name, pieces in joined.items() if firsts.intersection(pieces[1:]) - {pieces[0]}]
    if shown and 2 * len(shown) >= len(joined):
        return "strong", shown[0]
    for name, split_name in joined.items():
        if alone.intersection(split_name):
            return "weak", name
        alone.update(split_name)
    return "", ""


def _require_plain(
    found: Mapping[str, tuple[str, ...]], rows: Mapping[str, Example], known: ClassNumbers
) -> None:
    """What is left of a list, or of another separator, would become a label of its own."""
    cells = {label: cell for cell, labels in found.items() for label in labels}
    new = [label for label in cells if known.find(label) is None]
    for label in new:
        is_torn = any(label.count(a) != label.count(b) for a, b in ("[]", "{}", "()")) or label[0] in "'\""
        if label[0] in "[{" or (is_torn and label != cells[label]):
            raise InputError(
                f'{rows[cells[label]].place}: "{cells[label]:.60}" would give the label "{label:.40}". '
                f'{_CURE}, or write the labels as ["a", "b"].'
            )
    for mark in _marks_in(cells):
        evidence, label = _evidence(cells, mark)
        if evidence == "strong" and label in new:
            raise InputError(
                f'{rows[cells[label]].place}: "{label:.60}" may be several labels with {mark!r} '
                f"between them, or one. {_CURE}, and use that one throughout."
            )
