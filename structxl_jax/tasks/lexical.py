"""Lexical vectors: each piece of a corpus points to the passages that hold it.

Their sum over a text is added to the encoder's vector. A nearest-neighbour search then also finds rare
words, as BM25 would, and the vectors keep their width.
"""

import functools
import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

# docs/results.md says how these were chosen.
_RIDGE = 0.05  # of the mean variance
_IDF_POWER = 1.5
_FULL_PASSAGE = 100  # distinct pieces. A shorter text's words say less of what it answers.
_ROWS_AT_A_TIME = 4096


@dataclass(frozen=True, eq=False)
class LexicalVectors:
    token_K: np.ndarray  # the ids that have a vector, rising
    vector_KD: np.ndarray  # float16
    weight: float  # of their sum, beside the encoder's vector. Both have length 1.
    origin: Mapping[str, Any] = field(default_factory=dict)  # what they were fitted to

    @functools.cached_property
    def fingerprint(self) -> str:
        parts = self.token_K.tobytes(), self.vector_KD.tobytes(), repr(self.weight).encode()
        return hashlib.sha256(b"".join(parts)).hexdigest()[:32]

    def added_to(self, vector_BD: np.ndarray, texts: Iterable[np.ndarray]) -> np.ndarray:
        """Of length 1. A piece counts once in a text."""
        sum_BD = np.zeros_like(vector_BD)
        for sum_D, id_L in zip(sum_BD, texts, strict=True):
            id_L = np.unique(id_L)
            row_L = np.searchsorted(self.token_K, id_L).clip(max=len(self.token_K) - 1)
            self.vector_KD[row_L[self.token_K[row_L] == id_L]].sum(axis=0, dtype=np.float32, out=sum_D)
        return unit(unit(vector_BD) + self.weight * unit(sum_BD))


def fit(
    vector_PD: np.ndarray, passages: Iterable[np.ndarray], is_left_out_V: np.ndarray, weight: float
) -> LexicalVectors:
    """From the passages' vectors and ids.

    A piece's direction is the ridge regression of its presence on the vectors: the query that best tells
    the passages with it from those without. Its length grows with its rarity.

    `weight` is relative to how far the vectors spread, since some models keep all of theirs close together.
    """
    count, width = vector_PD.shape
    parts = np.array_split(vector_PD, -(-count // _ROWS_AT_A_TIME))
    mean_D = sum(unit(part).sum(axis=0, dtype=np.float64) for part in parts) / count
    scatter_DD = sum((centred := unit(part) - mean_D).T @ centred for part in parts)
    total_VD, count_V = np.zeros((len(is_left_out_V), width), np.float32), np.zeros(len(is_left_out_V))
    for vector_D, id_L in zip(vector_PD, map(np.unique, passages), strict=True):
        total_VD[id_L] += (unit(vector_D) - mean_D).astype(np.float32)
        count_V[id_L] += 1
    token_K = np.flatnonzero((count_V > 0) & (count_V < count) & ~is_left_out_V)
    penalty_DD = max(_RIDGE * np.trace(scatter_DD) / width, 1e-12) * np.eye(width)
    direction_KD = unit(total_VD[token_K] @ np.linalg.inv(scatter_DD + penalty_DD))
    idf_K1 = np.log((count + 1) / (count_V[token_K, None] + 0.5))
    weight *= np.sqrt(np.trace(scatter_DD) / count) * min(1, count_V.sum() / count / _FULL_PASSAGE)
    vector_KD = (idf_K1**_IDF_POWER * direction_KD).astype(np.float16)
    return LexicalVectors(token_K.astype(np.int32), vector_KD, float(weight))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
