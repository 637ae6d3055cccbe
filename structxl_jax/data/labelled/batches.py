"""Batches of features of like length. As in pretraining, a batch is a pure function of seed, step and row."""

import copy
import logging
import math
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from structxl_jax.data.hashing import Draws, derive
from structxl_jax.data.labelled.features import Feature
from structxl_jax.text.templates import Row

logger = logging.getLogger(__name__)

MOST_TRAINING_TOKENS = 8192  # of one text in one step, so that an outlier does not stall its whole batch
_LENGTH_UNIT = 4

Collate = Callable[[Sequence[Feature | None], int], Any]  # pads to a length; None only fills the batch


class Tokens(NamedTuple):
    """The part that all tasks' batches have. C counts a feature's rows. Padding is on the right."""

    token_BCL: np.ndarray
    segment_BCL: np.ndarray
    length_BC: np.ndarray


def padded_tokens(examples: Sequence[Sequence[Row]], options: int, length: int) -> Tokens:
    """From at most `options` rows of each example."""
    shape = (len(examples), options, length)
    tokens = Tokens(np.zeros(shape, np.int32), np.zeros(shape, np.int32), np.zeros(shape[:2], np.int32))
    for index, rows in enumerate(examples):
        for option, row in enumerate(rows):
            size = tokens.length_BC[index, option] = len(row.token_L)
            tokens.token_BCL[index, option, :size], tokens.segment_BCL[index, option, :size] = row
    return tokens


def padded_vectors(vectors: Sequence[ArrayLike], size: int, dtype: DTypeLike) -> np.ndarray:
    padded = np.zeros((len(vectors), size), dtype)
    for row, vector in zip(padded, vectors, strict=True):
        row[: np.size(vector)] = vector
    return padded


def _rounded(length: int, window: int) -> int:
    """Past one window, a row is whole windows."""
    unit = _LENGTH_UNIT if length <= window else window
    rounded = math.ceil(length / unit) * unit
    return min(rounded, window) if length <= window else rounded


def fitted_lengths(lengths: Sequence[int], window: int, most: int) -> np.ndarray:
    """At most `most` padded lengths, each of which costs a compilation, that waste the fewest tokens."""
    sizes, counts = np.unique([_rounded(length, window) for length in lengths], return_counts=True)
    below = np.concatenate([[0], np.cumsum(counts)])
    # best[n] covers the n shortest sizes: its tokens, and its lengths.
    best: list[tuple[float, tuple[int, ...]]] = [(0, ()), *[(math.inf, ())] * len(sizes)]
    for _ in range(min(most, len(sizes))):
        best = best[:1] + [
            min((best[m][0] + (below[n] - below[m]) * size, (*best[m][1], size)) for m in range(n))
            for n, size in enumerate(sizes.tolist(), 1)
        ]
    return np.array(best[-1][1])


def _in_turns(features: Sequence[Feature]) -> list[list[Feature]]:
    """The features that take turns. Each turn of a very long text has windows from all over it."""
    grouped: list[list[Feature]] = []
    long_texts = 0
    for feature in features:
        count = math.ceil(feature.windows / max(2, MOST_TRAINING_TOKENS // (feature.window or 1)))
        turns = (
            [feature.with_windows(slice(n, None, count)) for n in range(count)] if count > 1 else [feature]
        )
        long_texts += count > 1
        if feature.is_alternative:
            grouped[-1] += turns
        else:
            grouped.append(turns)
    if long_texts:
        message = "Texts of over %s tokens (%s here) give each epoch another part of their windows."
        logger.info(message, f"{MOST_TRAINING_TOKENS:,}", f"{long_texts:,}")
    return grouped


class TokenDropout(NamedTuple):
    """Deletes tokens at random, so that few examples are not learned by heart."""

    rate: float
    markers: tuple[int, ...]  # ids that stay

    def thinned(self, feature: Feature, key: np.ndarray) -> Feature:
        def thin(row: Row) -> Row:
            is_marker_L = np.isin(row.token_L, self.markers)
            is_drawn_L = Draws(np.atleast_1d(key)).uniform("kept", len(row.token_L))[0] >= self.rate
            is_kept_L = is_drawn_L | is_marker_L
            return Row(*(x[is_kept_L] for x in row)) if (is_drawn_L & ~is_marker_L).any() else row

        # Windows must keep their length.
        return feature if feature.windows > 1 else feature._replace(rows=tuple(map(thin, feature.rows)))


class TrainingBatches:
    """Each epoch holds every feature once, or one of those that take turns.

    Features of like length share a batch, and each epoch draws the batches anew. They need no labels:
    `collate` decides what a batch holds.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        collate: Collate,
        batch_size: int,
        window: int,
        buckets: int,
        seed: int,
        dropout: TokenDropout | None = None,
    ) -> None:
        self._collate, self._seed, self._turns = collate, seed, _in_turns(features)
        self._batch_size, self._dropout = batch_size, dropout
        self._longest = [max(feature.length for feature in turns) for turns in self._turns]
        features = self._features(0)
        # The longest may lose no token in a later epoch.
        usual = [*(feature.length for feature in features), max(self._longest)] if dropout else self._longest
        self._lengths = fitted_lengths(usual, window, buckets)
        tokens = sum(len(row.token_L) for feature in features for row in feature.rows)
        self.tokens_per_step = round(tokens / self.steps_per_epoch)
        self._epoch: _Epoch | None = None

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self._turns) / self._batch_size)

    def __call__(self, step: int, rows: np.ndarray) -> Any:
        chosen, epoch = self.members(step), self._epoch_of(step)
        local = [epoch.features[chosen[row]] if row < len(chosen) else None for row in rows]
        return self._collate(local, int(epoch.padded_N[chosen].max()))

    def without(self, examples: Container[int]) -> Self:
        """With the same padded lengths, so that the step is not compiled again."""
        part = copy.copy(self)
        kept = [number for number, turns in enumerate(self._turns) if turns[0].example not in examples]
        part._turns, part._longest = [self._turns[n] for n in kept], [self._longest[n] for n in kept]
        part._epoch = None
        return part

    def members(self, step: int) -> np.ndarray:
        return self._epoch_of(step).batches[step % self.steps_per_epoch]

    def _epoch_of(self, step: int) -> "_Epoch":
        number = step // self.steps_per_epoch
        if self._epoch is None or self._epoch.number != number:
            features = self._features(number)
            lengths = [feature.length for feature in features] if self._dropout else self._longest
            padded_N = self._lengths[np.searchsorted(self._lengths, lengths)]
            noise = derive(self._seed, "features", number, np.arange(len(features)))
            # Split evenly: one short last batch would give its few examples more weight than any others.
            batches = np.array_split(np.lexsort([noise, padded_N]), self.steps_per_epoch)
            order = np.argsort(derive(self._seed, "batches", number, np.arange(len(batches))), kind="stable")
            self._epoch = _Epoch(number, features, padded_N, [batches[place] for place in order])
        return self._epoch

    def _features(self, epoch: int) -> list[Feature]:
        features = [turns[epoch % len(turns)] for turns in self._turns]
        if not self._dropout:
            return features
        keys = derive(self._seed, "tokens", epoch, [feature.example for feature in features])
        return [self._dropout.thinned(*pair) for pair in zip(features, keys, strict=True)]


class _Epoch(NamedTuple):
    number: int
    features: list[Feature]
    padded_N: np.ndarray
    batches: list[np.ndarray]
