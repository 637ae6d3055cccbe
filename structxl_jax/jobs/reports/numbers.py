"""How a number is written in a table, on the page and in a terminal."""

from collections.abc import Mapping
from typing import Any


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
