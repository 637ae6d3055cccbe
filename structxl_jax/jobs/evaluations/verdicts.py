"""Says where a score cannot tell a comparison's variants from an untrained model, or from each other."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import scipy.stats

_LEVEL = 0.05


def verdicts(
    variants: Sequence[Mapping[str, Any]], untrained: Mapping[str, Any], titles: Mapping[str, str]
) -> Iterator[str]:
    """Only the seeds' spread counts as noise, since all trials are scored on the same examples."""
    repeated = [variant for variant in variants if variant["seeds"] > 1]
    if len(repeated) < len(variants):
        yield "One seed cannot tell a difference from chance. Raise compare.seeds."
    for key, title in titles.items():
        sign = -1 if key.endswith("loss") else 1
        ranked = sorted(
            (variant for variant in repeated if variant[key] is not None),
            key=lambda variant: -sign * variant[key],
        )
        if alike := [
            variant["variant"] for variant in ranked if not _beats(variant, key, untrained[key], sign)
        ]:
            yield f"{title} does not show that {', '.join(alike)} learned anything."
        elif tied := [variant["variant"] for variant in ranked[1:] if not _differ(ranked[0], variant, key)]:
            yield f"{title} cannot tell {ranked[0]['variant']} from {', '.join(tied)}."


def _beats(variant: Mapping[str, Any], key: str, single: float, sign: int) -> bool:
    """Whether a single score is below where one more seed would fall."""
    seeds = variant["seeds"]
    margin = scipy.stats.t.isf(_LEVEL, seeds - 1) * variant[f"{key}_spread"] * math.sqrt(1 + 1 / seeds)
    return sign * (variant[key] - single) > margin


def _differ(first: Mapping[str, Any], second: Mapping[str, Any], key: str) -> bool:
    """By Welch's test."""
    both = (variant[name] for variant in (first, second) for name in (key, f"{key}_spread", "seeds"))
    return bool(scipy.stats.ttest_ind_from_stats(*both, equal_var=False).pvalue < _LEVEL)
