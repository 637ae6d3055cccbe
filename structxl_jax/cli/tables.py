"""Prints tables and a task's scores on standard error."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any


def shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.2f}" if abs(value) >= 1 else f"{value:.3g}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def print_table(records: Sequence[Mapping[str, Any]]) -> None:
    rows = [list(records[0]), *([shown(record.get(name)) for name in records[0]] for record in records)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip(), file=sys.stderr)


def print_task_scores(title: str, scores: Mapping[str, Any]) -> None:
    listed = {
        name: value for name, value in scores.items() if name != "step" and (value or "cut_" not in name)
    }
    width = max(map(len, listed))
    print(
        title,
        *(f"  {name:<{width}}  {shown(value)}" for name, value in listed.items()),
        sep="\n",
        file=sys.stderr,
    )
