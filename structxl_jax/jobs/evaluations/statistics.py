"""Confidence intervals, and the probes' linear classifier."""

import math
from collections.abc import Callable

import numpy as np

_Z = 1.959964  # 95%
_TIE = 1e-4  # nats: a model that ignores order differs by rounding alone
_PENALTIES = 10.0 ** np.arange(-4, 2.5, 0.5)  # for each example


def wins(right_N: np.ndarray, wrong_N: np.ndarray) -> np.ndarray:
    """Of log probabilities. A tie is half a win."""
    return np.where(abs(right_N - wrong_N) < _TIE, 0.5, right_N > wrong_N)


def percent_interval(outcomes: np.ndarray) -> list[float]:
    """Wilson's, around the mean of outcomes from 0 to 1."""
    share, slack = float(outcomes.mean()), _Z**2 / len(outcomes)
    half = math.sqrt(slack * share * (1 - share) + slack**2 / 4)
    return [100 * (share + slack / 2 + side * half) / (1 + slack) for side in (-1, 1)]


def mean_interval(values: np.ndarray) -> list[float]:
    half = _Z * float(values.std(ddof=1)) / math.sqrt(len(values))
    return [float(values.mean()) + side * half for side in (-1, 1)]


def fit_ridge(feature_ND: np.ndarray, label_N: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A two-way classifier whose penalty has the least leave-one-out error, so that nothing is tuned."""
    # Importing scikit-learn takes a second, which minimal pairs can save.
    from sklearn.linear_model import RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    ridge = make_pipeline(StandardScaler(), RidgeCV(len(label_N) * _PENALTIES))
    ridge.fit(feature_ND.astype(np.float64), label_N)
    return lambda feature_MD: ridge.predict(feature_MD) > 0.5
