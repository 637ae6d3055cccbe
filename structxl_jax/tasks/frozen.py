"""What a task needs to score an encoder without training it: its vectors, and a linear classifier."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np

from structxl_jax.tasks.embedder import Role

_LOGISTIC_PENALTY = 20.0  # on standardized features


class FrozenEncoder(Protocol):
    """The part of `TextEncoder` that tasks use."""

    def embed(self, texts: Iterable[str], *, pooling: str | None = None) -> np.ndarray: ...

    def embed_blocks(
        self, texts: Iterable[str], *, normalize: bool | None = None, prompt: Role | None = None
    ) -> Iterator[np.ndarray]: ...

    def word_states(self, texts: Sequence[str], words: Sequence[np.ndarray]) -> list[np.ndarray]: ...


def fit_logistic(feature_ND: np.ndarray, labels: Sequence[str]) -> Callable[[np.ndarray], list[str]]:
    # Importing scikit-learn takes a second, which most commands can save.
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    # For two classes scikit-learn fits the difference of their weights, which costs twice their penalty.
    inverse_penalty = (2 if len(set(labels)) == 2 else 1) / _LOGISTIC_PENALTY
    logistic = make_pipeline(StandardScaler(), LogisticRegression(C=inverse_penalty, max_iter=2000))
    logistic.fit(feature_ND.astype(np.float64), labels)
    return lambda feature_MD: logistic.predict(feature_MD).tolist()
