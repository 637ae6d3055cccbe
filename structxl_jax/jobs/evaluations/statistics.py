"""Confidence intervals, significance tests and linear classifiers."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.stats

_Z = 1.959964  # 95%
_TIE = 1e-4  # nats: a model that ignores order differs by rounding alone
_PENALTIES = 10.0 ** np.arange(-4, 2.5, 0.5)  # for each example
_LEVEL = 0.05


def wins(right_N: np.ndarray, wrong_N: np.ndarray) -> np.ndarray:
    """Of log probabilities. A tie is half a win."""
    return np.where(abs(right_N - wrong_N) < _TIE, 0.5, right_N > wrong_N)


def percent_interval(outcomes: np.ndarray) -> list[float]:
    """Around the mean of outcomes from 0 to 1."""
    return share_interval(float(outcomes.mean()), len(outcomes))


def share_interval(share: float, count: int) -> list[float]:
    """Wilson's, in percent."""
    slack = _Z**2 / count
    half = math.sqrt(slack * share * (1 - share) + slack**2 / 4)
    return [100 * (share + slack / 2 + side * half) / (1 + slack) for side in (-1, 1)]


def correlation_interval(correlation: float, count: int) -> list[float]:
    """Fisher's, in percent. Empty where there is none."""
    if count <= 3 or abs(correlation) >= 1:
        return []
    return [100 * math.tanh(math.atanh(correlation) + side * _Z / math.sqrt(count - 3)) for side in (-1, 1)]


def mean_interval(values: np.ndarray) -> list[float]:
    half = _Z * float(values.std(ddof=1)) / math.sqrt(len(values))
    return [float(values.mean()) + side * half for side in (-1, 1)]


def paired_interval(difference_N: np.ndarray) -> list[float]:
    """Student's, around the mean of two systems' differences on the same items. Empty for a single one."""
    if len(difference_N) < 2:
        return []
    half = scipy.stats.t.isf(_LEVEL / 2, len(difference_N) - 1) * scipy.stats.sem(difference_N)
    return [float(difference_N.mean() + side * half) for side in (-1, 1)]


def fit_ridge(feature_ND: np.ndarray, label_N: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A two-way classifier whose penalty has the least leave-one-out error, so that nothing is tuned."""
    # Importing scikit-learn takes a second, which minimal pairs can save.
    from sklearn.linear_model import RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    ridge = make_pipeline(StandardScaler(), RidgeCV(len(label_N) * _PENALTIES))
    ridge.fit(feature_ND.astype(np.float64), label_N)
    return lambda feature_MD: ridge.predict(feature_MD) > 0.5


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
        learned = [variant for variant in ranked if variant["variant"] not in alike]
        if tied := [variant["variant"] for variant in learned[1:] if not _differ(learned[0], variant, key)]:
            yield f"{title} cannot tell {learned[0]['variant']} from {', '.join(tied)}."


def _beats(variant: Mapping[str, Any], key: str, single: float, sign: int) -> bool:
    """Whether a single score is below where one more seed would fall."""
    seeds = variant["seeds"]
    margin = scipy.stats.t.isf(_LEVEL, seeds - 1) * variant[f"{key}_spread"] * math.sqrt(1 + 1 / seeds)
    return sign * (variant[key] - single) > margin


def _differ(first: Mapping[str, Any], second: Mapping[str, Any], key: str) -> bool:
    """By Welch's test."""
    both = (variant[name] for variant in (first, second) for name in (key, f"{key}_spread", "seeds"))
    return bool(scipy.stats.ttest_ind_from_stats(*both, equal_var=False).pvalue < _LEVEL)
