"""Confidence intervals, and a linear classifier."""

import math
from collections.abc import Callable

import numpy as np

_Z = 1.959964  # 95%
_PENALTIES = 10.0 ** np.arange(-4, 2.5, 0.5)  # for each example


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
    feature_ND = feature_ND.astype(np.float64)
    mean_D, scale_D = feature_ND.mean(axis=0), feature_ND.std(axis=0) + 1e-6
    left_NK, singular_K, right_KD = np.linalg.svd((feature_ND - mean_D) / scale_D, full_matrices=False)
    count, target_N = len(label_N), label_N - label_N.mean()
    projected_K = left_NK.T @ target_N

    def error(penalty: float) -> float:
        kept_K = singular_K**2 / (singular_K**2 + penalty)
        leverage_N = left_NK**2 @ kept_K + 1 / count
        return float(np.mean(((target_N - left_NK @ (kept_K * projected_K)) / (1 - leverage_N)) ** 2))

    penalty = min(count * _PENALTIES, key=error)
    weight_D = right_KD.T @ (singular_K / (singular_K**2 + penalty) * projected_K) / scale_D
    return lambda others_MD: (others_MD - mean_D) @ weight_D + label_N.mean() > 0.5
