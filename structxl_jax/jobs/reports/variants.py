"""A comparison's summary as tables of text, for the page and for a terminal."""

from collections.abc import Mapping
from typing import Any

from structxl_jax.data.objectives.baselines import HELDOUT_SCORES
from structxl_jax.jobs.reports.numbers import shown, with_spread
from structxl_jax.jobs.reports.records import TELLING_PROBES

Table = list[dict[str, str]]

_BUDGET = {"variant": "Variant", "steps": "Steps", "flops": "FLOPs", "rate": "Rate", "seeds": "Seeds"}


def variant_tables(comparison: Mapping[str, Any]) -> dict[str, Table]:
    """By their captions."""
    own = "Each variant's own objectives (and baselines). Token losses of unlike ones cannot be compared"
    return {
        own: list(map(_objectives, comparison["variants"])),
        "The scores to compare by": _compared(comparison),
    }


def _objectives(variant: Mapping[str, Any]) -> dict[str, str]:
    cells = {title: shown(variant[key]) for key, title in _BUDGET.items()}
    for own in HELDOUT_SCORES:
        beside = "" if variant[own.key] is None else f" ({shown(variant[own.baseline_key])})"
        cells[f"{own.title}, {own.unit}"] = with_spread(variant, own.key) + beside
    return cells


def _compared(comparison: Mapping[str, Any]) -> Table:
    titles, untrained = TELLING_PROBES | {own: own for own in comparison["labelled"]}, comparison["untrained"]
    table = [
        {"Variant": own["variant"]} | {title: with_spread(own, key) for key, title in titles.items()}
        for own in comparison["variants"]
    ]
    for name, suffix in [("(untrained)", ""), ("(baseline)", "_baseline")]:
        table.append(
            {"Variant": name} | {title: shown(untrained.get(key + suffix)) for key, title in titles.items()}
        )
    return table
