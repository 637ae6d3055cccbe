"""Holds a dev set out of a training set that has none, so that no text stands on both sides."""

import collections
import itertools
import logging
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph

from structxl_jax.data.labelled.examples import Example, Examples
from structxl_jax.data.labelled.schema import Schema
from structxl_jax.data.labelled.seen import KEEP_SEEN, example_hashes, text_hash, where
from structxl_jax.data.preparing.sketches import sketch
from structxl_jax.errors import InputError, plural

logger = logging.getLogger(__name__)

# Beside another text, one that many examples repeat is a category, such as an aspect or a stock subject line.
# To hold it out would leave the model without an example of it.
_FEWEST_REPEATS, _SHORT_TEXT = 8, 24
_COMMON_SHARE_OF_SHORT, _COMMON_SHARE_OF_LONG = 0.01, 0.15
_BANDS, _SKETCHED_AT_ONCE, _SKETCHED_CHARACTERS = 8, 256, 4096
_MOST_OVERSHOOT = 1.5  # of the size that the share asks for
_SHARING = "Most examples are linked by shared texts, so %s held-out examples share a text with training."


def make_dev_split(
    examples: Examples, schema: Schema, share: float, is_seen_N: np.ndarray
) -> tuple[Examples, Examples]:
    """The training and the dev part. Examples that the initial model has seen stay in training."""
    rows, links = examples.rows, _Links(examples.rows, schema)
    is_train_N, is_dev_N = links.split(_Splitter(rows, schema, share, is_seen_N))
    if not is_dev_N.any():
        raise InputError(_cannot_spare(examples, int(is_seen_N.sum())))
    logger.info(
        "There is no dev set, so %s of the %s examples are held out.", f"{is_dev_N.sum():,}", f"{len(rows):,}"
    )
    if unused := (~is_train_N & ~is_dev_N).sum():
        logger.info("%s others share a passage with those, and are not trained on.", f"{unused:,}")
    links.announce_sharing((links.shares_with(is_train_N) & is_dev_N).sum())
    return where(examples, is_train_N), where(examples, is_dev_N)


def make_folds(examples: Examples, schema: Schema, count: int, is_seen_N: np.ndarray) -> np.ndarray:
    """The fold that holds each example out, from 0, or -1.

    No fold holds out an example that the initial model has seen, or all examples of a class.
    """
    return _Links(examples.rows, schema).folds(count, is_seen_N)


def checked_folds(examples: Examples, schema: Schema, count: int, is_seen_N: np.ndarray) -> np.ndarray:
    """`make_folds`, for a run that is scored on them."""
    links = _Links(examples.rows, schema)
    fold_N = links.folds(count, is_seen_N)
    if fold_N.max() < 0:
        raise InputError(_cannot_spare(examples, int(is_seen_N.sum())))
    logger.info(
        "There is no dev set, so the %s examples are cross-validated in %s, and then all are trained on.",
        *(f"{len(fold_N):,}", plural(int(fold_N.max()) + 1, "fold")),
    )
    links.announce_sharing(
        sum((links.shares_with(fold_N != fold) & (fold_N == fold)).sum() for fold in range(count))
    )
    return fold_N


class _Links:
    """Examples that share a text form a group, and whole groups are held out.

    If most examples end up in one group, fewer links count: first near copies are ignored, then negatives and
    options, and at last all but passages and queries.
    """

    def __init__(self, rows: Sequence[Example], schema: Schema) -> None:
        self._rows, self._schema = rows, schema
        self._keys = [[text_hash(text) for text in schema.split_keys(row)] for row in rows]
        self._texts, self._likenesses = _binding_texts(rows), _likenesses(rows)

    def split(self, splitter: "_Splitter") -> tuple[np.ndarray, np.ndarray]:
        """Which examples train, and which are held out."""
        # A lone passage is always ranked first.
        fewest_groups = 2 if any(len(hashes) > 1 for hashes in self._keys) else 0
        widest = max(map(len, self._texts))
        for count, binds_likes in dict.fromkeys([(widest, True), (widest, False), (2, False), (1, False)]):
            bound = [
                [*required, *more[:count], *likes * binds_likes]
                for required, more, likes in zip(self._keys, self._texts, self._likenesses, strict=True)
            ]
            is_dev_N = splitter.held_out(bound, fewest_groups)
            if splitter.is_enough(is_dev_N):
                return ~is_dev_N, is_dev_N
        return splitter.by_keys(self._keys, max(1, fewest_groups))

    def folds(self, count: int, is_seen_N: np.ndarray) -> np.ndarray:
        fold_N = np.full(len(self._rows), -1)
        for left in range(count, 0, -1):
            share = 1 / count if left > 1 else 1  # the last takes what rounding has left
            splitter = _Splitter(self._rows, self._schema, share, is_seen_N | (fold_N >= 0))
            fold_N[self.split(splitter)[1]] = fold_N.max() + 1
        return fold_N

    def shares_with(self, is_other_N: np.ndarray) -> np.ndarray:
        return _shares_with(self._texts, is_other_N)

    @staticmethod
    def announce_sharing(count: int) -> None:
        if count:
            logger.info(_SHARING, f"{count:,}")


class _Splitter:
    """Counts in distinct examples, or queries, so that copies weigh nothing."""

    def __init__(
        self, examples: Sequence[Example], schema: Schema, share: float, is_seen_N: np.ndarray
    ) -> None:
        # Numbered in the order of their hashes, so the split does not depend on the file's order.
        _, self._identity_N = np.unique(example_hashes(map(schema.identity, examples)), return_inverse=True)
        by_identity = dict(sorted(zip(self._identity_N.tolist(), map(schema.stratum, examples), strict=True)))
        self._strata = list(by_identity.values())
        self._seen = set(self._identity_N[is_seen_N].tolist())
        self._sizes = collections.Counter(self._strata)
        unseen = self._sizes - collections.Counter(self._strata[identity] for identity in self._seen)
        self._wanted = {
            stratum: min(max(1, round(share * size)), size - 1, unseen[stratum])
            for stratum, size in self._sizes.items()
        }
        self._most = max(share, 0.5) * len(self._strata)

    def is_enough(self, is_dev_N: np.ndarray) -> bool:
        return len(np.unique(self._identity_N[is_dev_N])) >= max(1, sum(self._wanted.values()) / 2)

    def held_out(self, keys: Sequence[Iterable[bytes]], fewest_groups: int) -> np.ndarray:
        """Groups are taken until each stratum has its share. Every stratum keeps an example."""
        held: list[list[int]] = []
        taken, size = collections.Counter[str](), 0

        def take(group: list[int], most: float) -> None:
            nonlocal size
            counts = collections.Counter(self._strata[identity] for identity in group)
            if size + len(group) <= most and all(taken[s] + n < self._sizes[s] for s, n in counts.items()):
                held.append(group)
                taken.update(counts)
                size += len(group)

        groups = [group for group in self._groups(keys) if self._seen.isdisjoint(group)]
        most = _MOST_OVERSHOOT * sum(self._wanted.values())
        for group in groups:
            if any(
                taken[self._strata[identity]] < self._wanted[self._strata[identity]] for identity in group
            ):
                take(group, most)
        for group in sorted(groups, key=len):
            if len(held) < fewest_groups and group not in held:
                take(group, self._most)
        return np.isin(self._identity_N, [identity for group in held for identity in group])

    def by_keys(self, keys: Sequence[Sequence[bytes]], fewest_groups: int) -> tuple[np.ndarray, np.ndarray]:
        """Which examples train and which are held out, if only passages and queries link them."""
        is_dev_N = self.held_out(keys, fewest_groups)
        if self.is_enough(is_dev_N):
            return ~is_dev_N, is_dev_N
        # They too link most examples. So hold out queries, and drop the examples that link them to training.
        is_cut_off_N = self.held_out([hashes[:1] for hashes in keys], fewest_groups)
        is_train_N = ~is_cut_off_N & ~_shares_with(keys, is_cut_off_N)
        is_bearable = is_train_N.sum() >= max(1, (~is_cut_off_N).sum() / 2)
        return (is_train_N, is_cut_off_N) if is_bearable else (~is_dev_N, is_dev_N)

    def _groups(self, keys: Sequence[Iterable[bytes]]) -> list[list[int]]:
        """The identities that keys connect, in the order of each group's first."""
        count, nodes = len(self._strata), dict[Hashable, int]()
        edges = [
            (identity, count + nodes.setdefault(key, len(nodes)))
            for identity, hashes in zip(self._identity_N.tolist(), keys, strict=True)
            for key in hashes
            if key
        ]
        ends = np.array(edges, np.int64).reshape(-1, 2).T
        graph = scipy.sparse.coo_matrix((np.ones(len(edges), bool), tuple(ends)), (count + len(nodes),) * 2)
        _, component_I = scipy.sparse.csgraph.connected_components(graph, directed=False)
        groups: dict[int, list[int]] = {}
        for identity, component in enumerate(component_I[:count].tolist()):
            groups.setdefault(component, []).append(identity)
        return list(groups.values())


def _binding_texts(examples: Sequence[Example]) -> list[list[bytes]]:
    """The hashes of each example's texts, with an empty one in the place of a category."""
    hashes = [
        [text_hash(text) for text in example.texts] if len(example.texts) > 1 else [] for example in examples
    ]
    repeats = collections.Counter(key for listed in hashes for key in set(listed))

    def binds(key: bytes, text: str) -> bool:
        share = _COMMON_SHARE_OF_SHORT if len(text) <= _SHORT_TEXT else _COMMON_SHARE_OF_LONG
        return repeats[key] <= max(_FEWEST_REPEATS, share * len(examples))

    return [
        [key if binds(key, text) else b"" for key, text in zip(listed, example.texts, strict=False)]
        for listed, example in zip(hashes, examples, strict=True)
    ]


def _likenesses(examples: Sequence[Example]) -> list[list[bytes]]:
    """Keys of each example's longest text that its near copies have too: bands of a MinHash sketch."""
    band_parts = []
    for start in range(0, len(examples), _SKETCHED_AT_ONCE):
        texts = [
            max(example.texts, key=len)[:_SKETCHED_CHARACTERS]
            for example in examples[start : start + _SKETCHED_AT_ONCE]
        ]
        key_NK = sketch(texts, np.zeros(len(texts), "S16"))["keys"][:, : _BANDS + 2].astype(np.uint64)
        band_parts.append(
            (key_NK[:, :-2] << 32 ^ key_NK[:, 1:-1] << 16 ^ key_NK[:, 2:]) * (key_NK[:, 2:] > 0)
        )
    bands, which, repeats = np.unique(np.concatenate(band_parts), return_inverse=True, return_counts=True)
    binds = (bands > 0) & (repeats > 1) & (repeats <= _FEWEST_REPEATS)  # More is boilerplate.
    return [
        [bands[band].tobytes() for band in row if binds[band]]
        for row in which.reshape(len(examples), -1).tolist()
    ]


def _shares_with(keys: Sequence[Sequence[bytes]], is_other_N: np.ndarray) -> np.ndarray:
    theirs = {key for hashes in itertools.compress(keys, is_other_N) for key in hashes if key}
    return np.array([not theirs.isdisjoint(hashes) for hashes in keys])


def _cannot_spare(examples: Examples, seen: int) -> str:
    if seen:
        return (
            f"{examples.name} cannot spare a dev set: the initial model was trained on {seen:,} of its "
            f"{len(examples.rows):,} examples. Pass --dev FILE, or {KEEP_SEEN} to score such examples too."
        )
    return (
        f"{examples.name} is too small to spare a dev set: it has too few examples that share no text with "
        "the others. Add examples, or pass --dev FILE."
    )
