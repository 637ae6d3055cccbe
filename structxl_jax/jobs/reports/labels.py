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
        rows = [[label, *map(figures.get, columns)] for label, figures in by_label.items() if label in common]
        tables[heading] = [["label", *columns], *rows]
    if by_phenomenon := scores.get("by_phenomenon"):
        rows = [[name, *figures.values()] for name, figures in by_phenomenon.items()]
        tables["By phenomenon"] = [["phenomenon", "accuracy", "examples"], *rows]
    if (confusion := scores.get("confusion")) and len(by_label or ()) <= _MOST_COLUMNS:
        labels = list(by_label or ())
        rows = [
            [true, *(confusion[true].get(predicted, 0) for predicted in labels)]
            for true in labels
            if true in confusion
        ]
        tables["Confusion, with a column for each prediction"] = [["label", *labels], *rows]
    elif confusion:
        errors = [
            [true, predicted, n]
            for true, counts in confusion.items()
            for predicted, n in counts.items()
            if predicted != true
        ]
        errors.sort(key=lambda row: -row[2])
        tables["The commonest errors"] = [["label", "prediction", "examples"], *errors[:_MOST_COLUMNS]]
    return {heading: [list(map(shown, row)) for row in rows] for heading, rows in tables.items()}
