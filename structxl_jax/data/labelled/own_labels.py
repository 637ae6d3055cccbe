"""How a user's own labels are read: one class an example, or several labels.

A cell is read with its record, and gets its meaning when the whole column is known.
"""

import logging
import re
from collections.abc import Sequence
from typing import Any

from structxl_jax.config.schema import LabelledDataConfig
from structxl_jax.data.labelled.cells import labels_in
from structxl_jax.data.labelled.class_names import spellings
from structxl_jax.data.labelled.examples import Example, Examples, Head
from structxl_jax.data.labelled.label_sets import holds_several, label_sets
from structxl_jax.data.labelled.numbers import hold_fractions, numbers
from structxl_jax.data.labelled.records import Record
from structxl_jax.data.labelled.schema import Schema, leave_out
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


class SeveralLabels(Schema):
    """A label is a tuple of names."""

    head: Head

    def find_label(self, wanted: Sequence[str], names: Sequence[str]) -> str:
        """Several columns are named with commas between them, and stored with tabs."""
        for choice in filter(None, wanted):
            for parts in ([choice], choice.split("\t"), choice.split(",")):
                if all(found := [find_name([part.strip()], names) for part in parts]):
                    return "\t".join(found)
        return ""

    def example(self, plain: Example, record: Record, label_column: str) -> Example:
        is_rejected = record.fields.get("answer") in _VERDICTS[1:] and label_column not in ("", "answer")
        if is_rejected and record.fields["answer"] not in plain.texts:
            raise InputError(f"{record.place}: its label was not accepted. Annotate it, or remove it.")
        label = self._label(record, label_column) if label_column else None
        return super().example(plain, record, "")._replace(label=label)

    def key_for_unread(self, name: str, cells: Sequence[Any]) -> str:
        return "" if all(cell in _VERDICTS for cell in cells) else super().key_for_unread(name, cells)

    def checked(self, examples: Examples) -> Examples:
        rows = without_missing(examples, self._known, self.data).rows
        sets = label_sets(rows, self._known)
        names = self._names(
            [row._replace(label=label) for row, own in zip(rows, sets, strict=True) for label in own]
        )
        sets = [tuple(sorted({names[label] for label in own})) for own in sets]
        return examples._replace(
            rows=[
                row._replace(label=own, written=row.label or ()) for row, own in zip(rows, sets, strict=True)
            ]
        )

    def _label(self, record: Record, column: str) -> Any:
        return labels_in(record, column.split("\t"), self.data.label_separator)

    @property
    def _given_names(self) -> list[str]:
        return [name.strip() for name in self.data.label_names.split(",")] if self.data.label_names else []

    @property
    def _known(self) -> Sequence[str]:
        return self.head.labels or self._given_names

    def _names(self, rows: Sequence[Example]) -> dict[str, str]:
        """The class that each spelling or number stands for."""
        names, given = spellings((row.label for row in rows), self._known), self._given_names
        for row in rows if given else ():
            if (name := names[row.label]).isdecimal() and name not in given:
                if len(name) > 9 or int(name) >= len(given):
                    raise InputError(
                        f"{row.place}: the label is {name:.20}, and data.label_names names 0 to "
                        f"{len(given) - 1}. Give a name for each number from 0."
                    )
                names[row.label] = given[int(name)]
        return names


class OneLabel(SeveralLabels):
    """A label is a name. Where the task's target is open, the column may show numbers or several labels."""

    target: str

    def checked(self, examples: Examples) -> Examples:
        examples = without_missing(examples, self._known, self.data, _NO_MAJORITY)
        is_open = self.target == "auto" and not self.head.labels
        if is_open and holds_several([row for row in examples.rows if row.label not in self._known]):
            return super().checked(examples)
        if bad := [row for row in examples.rows if len(row.label) != 1 and not _is_name(row.label)]:
            leave_out(_not_one(bad[0]), len(bad), self.data)
        rows = [
            row._replace(label=row.label if _is_name(row.label) else row.label[0], written=row.label)
            for row in examples.rows
            if len(row.label) == 1 or _is_name(row.label)
        ]
        if not rows:
            raise InputError(f"{examples.name}: no example has a label. Check data.label_column.")
        if is_open and not self._known and hold_fractions(rows):
            require_no_totals(rows, numbers(rows))
            return examples._replace(rows=rows)
        names = self._names(rows)
        rows = [row._replace(label=names[row.label]) for row in rows]
        if rows[-1].label not in self._known:
            require_no_totals(rows)
        return examples._replace(rows=rows)

    def _label(self, record: Record, column: str) -> Any:
        """A class may be called `[1, 5]`."""
        cell = record.fields.get(column)
        is_name = isinstance(cell, str) and cell[:1] in "[({" and cell.strip() in self._known
        return str(cell).strip() if is_name else super()._label(record, column)


def _is_name(label: Any) -> bool:
    return isinstance(label, str) and bool(label)


def _not_one(row: Example) -> str:
    if not row.label:
        return f"{row.place}: the label is empty. Fill it in, or remove the row."
    return (
        f"{row.place}: {list(row.label)!r:.40} stands where one label belongs. Give one, or train for any "
        "number of labels with --config.task.target=labels."
    )


def without_missing(
    examples: Examples, known: Sequence[str], data: LabelledDataConfig, no_majority: str | None = None
) -> Examples:
    """Programs write `NaN` and the like for an empty cell."""
    cells = {row.label for row in examples.rows if isinstance(row.label, str)} - {"", *known}
    has_symbols = any(not re.search(r"\w", cell) for cell in cells - _NO_VALUE_AMONG_WORDS)
    missing = {cell for cell in cells if _NO_VALUE.fullmatch(cell)}
    if not any(re.search(r"[^\W\d]", cell) for cell in cells - missing - {"None", "True", "False"}):
        missing |= cells & {"None"}  # Among words it may be a class.
    missing |= set() if has_symbols else cells & _NO_VALUE_AMONG_WORDS
    if bad := [row for row in examples.rows if row.label in missing and row.label != no_majority]:
        leave_out(
            f'{bad[0].place}: the label "{bad[0].label}" stands for a missing value. Fill it in, or if '
            "it is a class, list it in --config.data.label_names.",
            *(len(bad), data),
        )
    rows = [row for row in examples.rows if row.label not in missing]
    if not rows:
        raise InputError(f"{examples.name}: no example has a label. Check data.label_column.")
    if unlabelled := len(examples.rows) - len(rows) - len(bad):
        logger.info('%s: %d rows have "-" for no label, and are left out.', examples.name, unlabelled)
    return examples._replace(rows=rows)
