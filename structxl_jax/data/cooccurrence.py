"""Static vectors of a store's pieces, from the pieces that stand near them: PPMI, reduced by an SVD."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from structxl_jax.data.mixture import WeightedStore, sampled_ranges

_SMOOTHING = 0.75  # of the contexts' frequencies, as in word2vec
_REACH = 4


def static_vectors(sources: Sequence[WeightedStore], width: int) -> tuple[np.ndarray, np.ndarray]:
    """A vector of length 1 for each piece (0 if it never occurs), and how often the piece was seen."""
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    size = sources[0].store.tokenizer.size
    chunks = [
        store.train.tokens(*stretch).astype(np.int32)
        for store, weight in sources
        for stretch in sampled_ranges(store.train, weight)
    ]

    def followed(distance: int) -> scipy.sparse.csr_array:
        first = np.concatenate([chunk[:-distance] for chunk in chunks])
        second = np.concatenate([chunk[distance:] for chunk in chunks])
        return scipy.sparse.csr_array((np.ones(len(first), np.float32), (first, second)), (size, size))

    # The next and the last piece tell a piece's part of speech, and those further away its topic.
    after = followed(1)
    near: Any = sum(followed(distance) / distance for distance in range(2, _REACH + 1))
    counts = scipy.sparse.hstack([after, after.T, near + near.T], "coo")
    context = counts.sum(axis=0) ** _SMOOTHING
    expected = counts.sum(axis=1)[counts.row] * context[counts.col] / context.sum()
    counts.data = np.maximum(np.log(counts.data / expected), 0)
    left, singular, _ = randomized_svd(normalize(counts.tocsr()), min(width, size), random_state=0)
    return normalize(left * singular**0.5), after.sum(axis=1)
