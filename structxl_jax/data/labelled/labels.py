"""Reads a column of labels: one class an example, or any number of labels.

`label_cell` reads a cell with its record. What the cell means is settled once the whole column is known.
`known` are the labels that a trained head or data.label_names gives.
"""

import logging
import re
from collections.abc import Sequence
from typing import Any

from structxl_jax.config.schema import LabelledDataConfig
from structxl_jax.data.labelled.cells import labels_in
from structxl_jax.data.labelled.class_names import spellings
from structxl_jax.data.labelled.examples import Example, Examples
from structxl_jax.data.labelled.label_sets import holds_several, label_sets
from structxl_jax.data.labelled.numbers import hold_fractions, numbers
from structxl_jax.data.labelled.records import Record
from structxl_jax.data.labelled.schema import leave_out
from structxl_jax.data.labelled.totals import require_no_totals
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name

logger = logging.getLogger(__name__)

_NO_VALUE = re.compile(
    r"nan|null|n/?a|n\.a\.|<na>|nat|\\n|\(blank\)|#(n/a|null!|div/0!|value!|ref!|name\?|num!)", re.IGNORECASE
)
_NO_VALUE_AMONG_WORDS = {"-", "--", "–", "—", "?", "."}
_VERDICTS = ("accept", "reject", "ignore")  # Prodigy's, in "answer"
_NO_MAJORITY = "-"  # as the makers of NLI sets mark an example that is not to be used


def given_names(data: LabelledDataConfig) -> list[str]:
    return [name.strip() for name in data.label_names.split(",")] if data.label_names else []


def find_label_columns(wanted: Sequence[str], names: Sequence[str]) -> str:
    """A column for each label may be named with commas between them. They are stored with tabs."""
    for choice in filter(None, wanted):
        for parts in ([choice], choice.split("\t"), choice.split(",")):
            if all(found := [find_name([part.strip()], names) for part in parts]):
                return "\t".join(found)
    return ""


def are_verdicts(cells: Sequence[Any]) -> bool:
    return all(cell in _VERDICTS for cell in cells)


def label_cell(
    record: Record, column: str, texts: Sequence[str], data: LabelledDataConfig, classes: Sequence[str] = ()
) -> tuple[str, ...] | str | None:
    """One of `classes` is never taken for a list, even if it is called `[1, 5]`."""
    if not column:
        return None
    verdict = record.fields.get("answer")
    if verdict in _VERDICTS[1:] and column != "answer" and verdict not in texts:
        raise InputError(f"{record.place}: its label was not accepted. Annotate it, or remove it.")
    cell = record.fields.get(column)
    if isinstance(cell, str) and cell[:1] in "[({" and cell.strip() in classes:
        return cell.strip()
    return labels_in(record, column.split("\t"), data.label_separator)


def with_label_sets(examples: Examples, known: Sequence[str], data: LabelledDataConfig) -> Examples:
    """Each label becomes a sorted tuple of names."""
    kept = without_missing(examples, known, data).rows
    sets = label_sets(kept, known)
    each = [
        example._replace(label=label) for example, labels in zip(kept, sets, strict=True) for label in labels
    ]
    names = _class_of_each(each, known, data)
    return examples._replace(
        rows=[
            example._replace(
                label=tuple(sorted({names[label] for label in labels})), written=example.label or ()
            )
            for example, labels in zip(kept, sets, strict=True)
        ]
    )


def with_classes(
    examples: Examples, known: Sequence[str], data: LabelledDataConfig, may_be_other: bool
) -> Examples:
    """Each label becomes a class's name, unless `may_be_other` and the column holds label sets or numbers."""
    examples = without_missing(examples, known, data, _NO_MAJORITY)
    if may_be_other and holds_several([example for example in examples.rows if example.label not in known]):
        return with_label_sets(examples, known, data)
    if bad := [
        example for example in examples.rows if len(example.label) != 1 and not _is_name(example.label)
    ]:
        leave_out(_not_one(bad[0]), len(bad), data)
    kept = [
        example._replace(
            label=example.label if _is_name(example.label) else example.label[0], written=example.label
        )
        for example in examples.rows
        if len(example.label) == 1 or _is_name(example.label)
    ]
    if not kept:
        raise InputError(f"{examples.name}: no example has a label. Check data.label_column.")
    if may_be_other and not known and hold_fractions(kept):
        require_no_totals(kept, numbers(kept))
        return examples._replace(rows=kept)
    names = _class_of_each(kept, known, data)
    kept = [example._replace(label=names[example.label]) for example in kept]
    if kept[-1].label not in known:
        require_no_totals(kept)
    return examples._replace(rows=kept)


def _class_of_each(
    examples: Sequence[Example], known: Sequence[str], data: LabelledDataConfig
) -> dict[str, str]:
    """The class that each spelling or number stands for."""
    names, given = spellings((example.label for example in examples), known), given_names(data)
    for example in examples if given else ():
        if (name := names[example.label]).isdecimal() and name not in given:
            if len(name) > 9 or int(name) >= len(given):
                raise InputError(
                    f"{example.place}: the label is {name:.20}, and data.label_names names 0 to "
                    f"{len(given) - 1}. Give a name for each number from 0."
                )
            names[example.label] = given[int(name)]
    return names


def _is_name(label: Any) -> bool:
    return isinstance(label, str) and bool(label)


def _not_one(example: Example) -> str:
    if not example.label:
        return f"{example.place}: the label is empty. Fill it in, or remove the row."
    return (
        f"{example.place}: {list(example.label)!r:.40} stands where one label belongs. Give one, or train "
        "for any number of labels with --config.task.target=labels."
    )


def without_missing(
    examples: Examples, known: Sequence[str], data: LabelledDataConfig, no_majority: str | None = None
) -> Examples:
    """Programs write `NaN` and the like for an empty cell."""
    cells = {example.label for example in examples.rows if isinstance(example.label, str)} - {"", *known}
    has_symbols = any(not re.search(r"\w", cell) for cell in cells - _NO_VALUE_AMONG_WORDS)
    missing = {cell for cell in cells if _NO_VALUE.fullmatch(cell)}
    if not any(re.search(r"[^\W\d]", cell) for cell in cells - missing - {"None", "True", "False"}):
        missing |= cells & {"None"}  # Among words it may be a class.
    missing |= set() if has_symbols else cells & _NO_VALUE_AMONG_WORDS
    if bad := [
        example for example in examples.rows if example.label in missing and example.label != no_majority
    ]:
        leave_out(
            f'{bad[0].place}: the label "{bad[0].label}" stands for a missing value. Fill it in, or if '
            "it is a class, list it in --config.data.label_names.",
            *(len(bad), data),
        )
    rows = [example for example in examples.rows if example.label not in missing]
    if not rows:
        raise InputError(f"{examples.name}: no example has a label. Check data.label_column.")
    if unlabelled := len(examples.rows) - len(rows) - len(bad):
        logger.info('%s: %d rows have "-" for no label, and are left out.', examples.name, unlabelled)
    return examples._replace(rows=rows)
