"""A task's scores by label, as tables for the terminal and the page."""

from collections.abc import Mapping
from typing import Any

from structxl_jax.jobs.reports.numbers import shown

_MOST_ROWS, _MOST_COLUMNS = 50, 12  # --json has all


def label_tables(scores: Mapping[str, Any]) -> dict[str, list[list[str]]]:
    """By heading. Each begins with its header."""
    tables: dict[str, list[list[Any]]] = {}
    if by_label := scores.get("by_label"):
        common = set(sorted(by_label, key=lambda label: -by_label[label]["examples"])[:_MOST_ROWS])
        heading = "By label" if len(common) == len(by_label) else f"The {_MOST_ROWS} commonest labels"
        columns = ["precision", "recall", "f1", "examples"]
        rows = [[label, *map(own.get, columns)] for label, own in by_label.items() if label in common]
        tables[heading] = [["label", *columns], *rows]
    if by_phenomenon := scores.get("by_phenomenon"):
        rows = [[name, *own.values()] for name, own in by_phenomenon.items()]
        tables["By phenomenon"] = [["phenomenon", "accuracy", "examples"], *rows]
    if (confusion := scores.get("confusion")) and len(by_label or ()) <= _MOST_COLUMNS:
        labels = list(by_label or ())
        rows = [
            [true, *(confusion[true].get(said, 0) for said in labels)] for true in labels if true in confusion
        ]
        tables["Confusion, with a column for each prediction"] = [["label", *labels], *rows]
    elif confusion:
        errors = [
            [true, said, n] for true, own in confusion.items() for said, n in own.items() if said != true
        ]
        errors.sort(key=lambda row: -row[2])
        tables["The commonest errors"] = [["label", "prediction", "examples"], *errors[:_MOST_COLUMNS]]
    return {heading: [list(map(shown, row)) for row in rows] for heading, rows in tables.items()}
