"""A comparison's summary as tables of text, for the page and for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from structxl_jax.objectives.baselines import HELDOUT_SCORES
from structxl_jax.report.numbers import shown, with_spread
from structxl_jax.report.records import PROBE_SCORES

Table = list[dict[str, str]]

_BUDGET = {"variant": "Variant", "steps": "Steps", "flops": "FLOPs", "rate": "Rate", "seeds": "Seeds"}


def variant_tables(variants: Sequence[Mapping[str, Any]]) -> dict[str, Table]:
    """By their captions."""
    own = "Each variant's own objectives (and baselines). Token losses of unlike ones cannot be compared"
    return {own: list(map(_objectives, variants)), "The probes, to compare by": _probes(variants)}


def _objectives(variant: Mapping[str, Any]) -> dict[str, str]:
    cells = {title: shown(variant[key]) for key, title in _BUDGET.items()}
    for own in HELDOUT_SCORES:
        beside = "" if variant[own.key] is None else f" ({shown(variant[own.baseline_key])})"
        cells[f"{own.title}, {own.unit}"] = with_spread(variant, own.key) + beside
    return cells


def _probes(variants: Sequence[Mapping[str, Any]]) -> Table:
    table = [
        {"Variant": own["variant"]} | {title: with_spread(own, key) for key, title in PROBE_SCORES.items()}
        for own in variants
    ]
    finished = max(variants, key=lambda own: own["seeds"])
    baselines = {title: shown(finished[f"{key}_baseline"]) for key, title in PROBE_SCORES.items()}
    return [*table, {"Variant": "(baseline)"} | baselines]
