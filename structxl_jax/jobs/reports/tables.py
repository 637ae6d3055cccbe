"""Scores as tables of text, for the page and for a terminal."""

from collections.abc import Mapping
from typing import Any

from structxl_jax.data.objectives.baselines import HELDOUT_SCORES
from structxl_jax.jobs.reports.records import TELLING_PROBES

_MOST_ROWS, _MOST_COLUMNS = 50, 12  # --json has all
CONFUSION = "Confusion, with a column for each prediction"
THRESHOLDS = "What each task.abstain_below would answer, and how accurately"
Table = list[dict[str, str]]

_BUDGET = {"variant": "Variant", "steps": "Steps", "flops": "FLOPs", "rate": "Rate", "seeds": "Seeds"}


def shown(value: Any) -> str:
    if isinstance(value, list):  # an interval
        return " to ".join(map(shown, value))
    if isinstance(value, float):
        return f"{value:.2f}" if 1 <= abs(value) < 1e6 else f"{value:.3g}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def with_spread(row: Mapping[str, Any], key: str) -> str:
    """A mean over seeds, and its standard deviation if there were several."""
    if (spread := row[f"{key}_spread"]) is None:
        return shown(row[key])
    return f"{shown(row[key])} ± {spread:{'.2g' if spread < 0.1 else '.2f'}}"


def worst_first(by_label: Mapping[str, Mapping[str, float]]) -> list[str]:
    """By F1. Of two alike, the commoner one matters more."""
    return sorted(by_label, key=lambda label: (by_label[label]["f1"], -by_label[label]["examples"]))


def label_tables(scores: Mapping[str, Any]) -> dict[str, list[list[str]]]:
    """By heading. Each begins with its header."""
    tables: dict[str, list[list[Any]]] = {}
    if by_label := scores.get("by_label"):
        worst = worst_first(by_label)[:_MOST_ROWS]
        is_whole = len(worst) == len(by_label)
        heading = (
            "By label, the worst first" if is_whole else f"The {_MOST_ROWS} worst of {len(by_label):,} labels"
        )
        columns = ["precision", "recall", "f1", "examples"]
        tables[heading] = [
            ["label", *columns],
            *([label, *map(by_label[label].get, columns)] for label in worst),
        ]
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
        tables[CONFUSION] = [["label", *labels], *rows]
    elif confusion:
        errors = [
            [true, predicted, n]
            for true, counts in confusion.items()
            for predicted, n in counts.items()
            if predicted != true
        ]
        errors.sort(key=lambda row: -row[2])
        tables["The commonest errors"] = [["label", "prediction", "examples"], *errors[:_MOST_COLUMNS]]
    if by_threshold := scores.get("by_threshold"):
        rows = [[floor, *figures.values()] for floor, figures in by_threshold.items()]
        tables[THRESHOLDS] = [["threshold", "coverage", "covered_accuracy"], *rows]
    return {heading: [list(map(shown, row)) for row in rows] for heading, rows in tables.items()}


def variant_tables(comparison: Mapping[str, Any]) -> dict[str, Table]:
    """By their captions."""
    caption = "Each variant's objectives (and baselines). Token losses of different ones cannot be compared"
    return {
        caption: list(map(_objectives, comparison["variants"])),
        "The scores to compare by": _compared(comparison),
    }


def _objectives(variant: Mapping[str, Any]) -> dict[str, str]:
    cells = {title: shown(variant[key]) for key, title in _BUDGET.items()}
    for score in HELDOUT_SCORES:
        beside = "" if variant[score.key] is None else f" ({shown(variant[score.baseline_key])})"
        cells[f"{score.title}, {score.unit}"] = with_spread(variant, score.key) + beside
    return cells


def _compared(comparison: Mapping[str, Any]) -> Table:
    titles, untrained = (
        TELLING_PROBES | {title: title for title in comparison["labelled"]},
        comparison["untrained"],
    )
    table = [
        {"Variant": variant["variant"]} | {title: with_spread(variant, key) for key, title in titles.items()}
        for variant in comparison["variants"]
    ]
    for name, suffix in [("(untrained)", ""), ("(baseline)", "_baseline")]:
        table.append(
            {"Variant": name} | {title: shown(untrained.get(key + suffix)) for key, title in titles.items()}
        )
    return table
