"""Finds the linear classifier that does best on a frozen encoder's vectors."""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from structxl_jax.tasks.calibration import fitted_temperature

_MOST_LOGISTIC_LOGITS = 2_000_000  # examples times classes. Past that, only the closed form is quick.
_LEAST_VARIANCE = 1e-12


class LinearHead(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray

    def __call__(self, vector_ND: np.ndarray) -> np.ndarray:
        return vector_ND @ self.kernel + self.bias


Method = Callable[[np.ndarray, np.ndarray, np.ndarray], LinearHead]  # of vectors, classes and their weights


def _logistic(
    inverse_penalty: float, vector_ND: np.ndarray, class_N: np.ndarray, weight_N: np.ndarray
) -> LinearHead:
    # Importing scikit-learn takes a second, which most commands can save.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the folds judge it
        warnings.filterwarnings("ignore", "The number of unique classes")
        with threadpool_limits(1):  # NumPy's and SciPy's threads would take the cores from each other
            logistic = LogisticRegression(C=inverse_penalty).fit(vector_ND, class_N, weight_N)
    kernel, bias = logistic.coef_.T, logistic.intercept_
    is_binary = len(bias) == 1
    return LinearHead(kernel * [-0.5, 0.5], bias * [-0.5, 0.5]) if is_binary else LinearHead(kernel, bias)


def _discriminant(
    shrinkage: float, vector_ND: np.ndarray, class_N: np.ndarray, weight_N: np.ndarray
) -> LinearHead:
    """Linear discriminant analysis. scikit-learn's would make a covariance matrix for each class."""
    count_C, width = np.bincount(class_N), vector_ND.shape[1]
    mean_CD = np.zeros((len(count_C), width))
    np.add.at(mean_CD, class_N, vector_ND / count_C[class_N, None])
    residual_ND = vector_ND - mean_CD[class_N]
    within_DD = residual_ND.T @ residual_ND / len(class_N)
    variance = max(np.trace(within_DD), 0.1) / width  # classes of one example have none
    kernel = np.linalg.solve((1 - shrinkage) * within_DD + shrinkage * variance * np.eye(width), mean_CD.T)
    return LinearHead(kernel, np.log(np.bincount(class_N, weight_N)) - (mean_CD.T * kernel).sum(axis=0) / 2)


_CLOSED_FORMS: list[Method] = [functools.partial(_discriminant, 0.5)]
_LOGISTIC: list[Method] = [functools.partial(_logistic, penalty) for penalty in (1.0, 10.0, 100.0)]


class FrozenExamples(NamedTuple):
    vector_ND: np.ndarray
    class_N: np.ndarray
    weight_C: np.ndarray  # of each class in the loss
    fold_N: np.ndarray  # -1: never held out

    def fit(self, method: Method, held_out: int | None = None) -> LinearHead:
        """On all examples, or on all but one fold, which must leave every class an example."""
        is_kept_N = np.not_equal(self.fold_N, -2 if held_out is None else held_out)
        vector_ND, class_N = self.vector_ND[is_kept_N].astype(np.float64), self.class_N[is_kept_N]
        # The vectors get a total variance of 1, so that one list of penalties suits every encoder.
        mean_D, spread = vector_ND.mean(axis=0), np.sqrt(max(vector_ND.var(axis=0).sum(), _LEAST_VARIANCE))
        present_K, number_N = np.unique(class_N, return_inverse=True)
        kernel, bias = np.zeros((len(mean_D), len(self.weight_C))), np.zeros(len(self.weight_C))
        if len(present_K) > 1:
            fitted = method((vector_ND - mean_D) / spread, number_N, self.weight_C[class_N] + _LEAST_VARIANCE)
            bias[:] = fitted.bias.min() - 1  # a class that only the dev set has is never predicted
            kernel[:, present_K] = fitted.kernel / spread
            bias[present_K] = fitted.bias - mean_D @ kernel[:, present_K]
        return LinearHead(kernel, bias)

    def best_method(self) -> tuple[Method, np.ndarray]:
        """The one with the least calibrated loss on the folds, and its logits for the held-out examples."""
        is_small = len(self.class_N) * len(self.weight_C) <= _MOST_LOGISTIC_LOGITS
        methods, is_held_N = _LOGISTIC * is_small + _CLOSED_FORMS, self.fold_N >= 0
        class_H, tried = self.class_N[is_held_N], []
        if not len(class_H):
            return methods[0], np.zeros((0, len(self.weight_C)))
        for method in methods:
            logits_NC = np.zeros((len(self.class_N), len(self.weight_C)))
            for fold in np.unique(self.fold_N[is_held_N]):
                logits_NC[self.fold_N == fold] = self.fit(method, fold)(self.vector_ND[self.fold_N == fold])
            logits_HC = logits_NC[is_held_N] / fitted_temperature(logits_NC[is_held_N], class_H)
            right_H = log_softmax(logits_HC, axis=1)[np.arange(len(class_H)), class_H]
            tried.append((-float(right_H @ self.weight_C[class_H]), method, logits_HC))
        return min(tried, key=lambda trial: trial[0])[1:]

    def softened(self, head: LinearHead) -> LinearHead:
        """With the same answers, and so little confidence that fine-tuning has a gradient to follow.

        The highest logit stands log(classes) above the others' mean, on average.
        """
        logits_NC = head(self.vector_ND)
        lead = (logits_NC.max(axis=1) - logits_NC.mean(axis=1)).mean()
        scale = np.log(len(self.weight_C)) / lead if lead > 0 else 1.0
        return LinearHead(
            *(np.asarray(scale * (x - x.mean(axis=-1, keepdims=True)), np.float32) for x in head)
        )
