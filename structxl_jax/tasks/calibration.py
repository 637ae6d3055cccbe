"""Makes a classifier's confidence mean how often it is right, and measures how far that holds."""

from typing import Any

import numpy as np
from scipy.special import log_softmax

_BINS = 15
THRESHOLDS = (0.5, 0.7, 0.8, 0.9, 0.95)
_LOG_SCALES = -10.0, 10.0


def fitted_temperature(logits_NC: np.ndarray, class_N: np.ndarray) -> float:
    """What to divide held-out logits by, for the least cross-entropy.

    As in Platt's scaling, a label is wrong with probability 1 / (N + 2). Otherwise a few examples that are
    all classified right would call for certainty.
    """
    from scipy.optimize import minimize_scalar  # slow to import, and only training needs it

    if not np.isfinite(logits_NC).all():
        return 1.0
    doubt, numbers = 1 / (len(class_N) + 2), np.arange(len(class_N))

    def loss(log_scale: float) -> float:
        log_NC = log_softmax(np.exp(log_scale) * logits_NC.astype(np.float64), axis=1)
        right_N = log_NC[numbers, class_N]
        others_N = (log_NC.sum(axis=1) - right_N) / max(log_NC.shape[1] - 1, 1)
        return -float(((1 - doubt) * right_N + doubt * others_N).mean())

    return float(np.exp(-minimize_scalar(loss, bounds=_LOG_SCALES, method="bounded").x))


def calibration_scores(confidence_N: np.ndarray, is_right_N: np.ndarray) -> dict[str, Any]:
    """In percent: the expected calibration error, its bins, and what each threshold would answer."""
    bin_N = np.clip(np.ceil(confidence_N * _BINS), 1, _BINS)
    bins = {
        f"{number / _BINS:.2f}": {
            "confidence": 100 * float(confidence_N[is_in_N].mean()),
            "accuracy": 100 * float(is_right_N[is_in_N].mean()),
            "examples": int(is_in_N.sum()),
        }
        for number in range(1, _BINS + 1)
        if (is_in_N := bin_N == number).any()
    }
    gaps = sum(abs(each["confidence"] - each["accuracy"]) * each["examples"] for each in bins.values())
    return {
        "calibration_error": gaps / len(bin_N) if np.isfinite(bin_N).all() else np.nan,
        "by_confidence": bins,
        "by_threshold": {f"{floor:g}": answered(confidence_N >= floor, is_right_N) for floor in THRESHOLDS},
    }


def answered(is_answered_N: np.ndarray, is_right_N: np.ndarray) -> dict[str, float | None]:
    return {
        "coverage": 100 * float(is_answered_N.mean()),
        "covered_accuracy": 100 * float(is_right_N[is_answered_N].mean()) if is_answered_N.any() else None,
    }
