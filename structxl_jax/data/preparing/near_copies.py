"""Finds the near copies of some documents. Memory grows with these, and not with the corpus."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from structxl_jax.data.preparing.sketches import Sketches

# Text in more documents than this is boilerplate, such as a site's footer, and makes no two of them copies.
MOST_COPIES = 100
_FEWEST_FOR_BOILERPLATE = 8  # in a small corpus, a third of the documents are enough
_LEAST_SHARED = 0.25  # of a document's keys that are not boilerplate
_FEWEST_SHARED = 3  # one or two may lie on the edge of boilerplate
_ROUNDS = 5  # of copies of copies


class Groups(NamedTuple):
    """Documents, in ascending order, each with the number of its group of near copies."""

    document_D: np.ndarray
    group_D: np.ndarray
    rank_D: np.ndarray
    is_boilerplate_D: np.ndarray  # for the most part
    is_open_D: np.ndarray  # its own copies were not looked for

    def any(self, flag_D: np.ndarray) -> np.ndarray:
        """For each document, whether one of its group has the flag."""
        return np.isin(self.group_D, self.group_D[flag_D])

    @property
    def size_D(self) -> np.ndarray:
        return np.bincount(self.group_D)[self.group_D]

    @property
    def is_first_D(self) -> np.ndarray:
        """Whether it has its group's lowest rank."""
        lowest = np.full(len(self.group_D), np.iinfo(np.uint64).max, np.uint64)
        np.minimum.at(lowest, self.group_D, self.rank_D)
        return self.rank_D == lowest[self.group_D]


def find_groups(sketches: Sketches, documents: np.ndarray) -> Groups:
    """These documents, their near copies, the copies of those, and so on."""
    from scipy.sparse import coo_array, csgraph  # slow to import, which workers need not pay

    reached, newest = documents, documents
    pairs, boilerplate = [np.empty((2, 0), np.int64)], []
    for _ in range(_ROUNDS):
        found, is_boilerplate = _copies_of(sketches, newest)
        pairs.append(found)
        boilerplate.append(newest[is_boilerplate])
        newest = np.setdiff1d(found[1], reached)
        reached = np.union1d(reached, newest)
        if not len(newest):
            break
    ends = reached.searchsorted(np.concatenate(pairs, axis=1))
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(len(reached),) * 2)
    return Groups(
        reached,
        csgraph.connected_components(graph, directed=False)[1],
        sketches.take(reached)["rank"],
        np.isin(reached, np.concatenate(boilerplate)),
        np.isin(reached, newest),
    )


def _copies_of(sketches: Sketches, documents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of one of these and a near copy, as [2, pairs], and which of these are mostly boilerplate."""
    keys_DK = sketches.take(documents)["keys"]
    owners, keys = keys_DK.nonzero()[0], keys_DK[keys_DK != 0]
    distinct, places = np.unique(keys, return_inverse=True)
    occurrences = np.zeros(len(distinct), np.int64)
    for _, _, matched in _matches(sketches, distinct):
        np.add.at(occurrences, matched, 1)
    is_rare = occurrences[places] <= np.clip(sketches.count // 3, _FEWEST_FOR_BOILERPLATE, MOST_COPIES)
    order = np.argsort(keys[is_rare])
    owners, keys = owners[is_rare][order], keys[is_rare][order]
    rare_D, all_D = np.bincount(owners, minlength=len(documents)), np.count_nonzero(keys_DK, axis=1)
    needed_D = np.maximum(_LEAST_SHARED * rare_D, np.minimum(_FEWEST_SHARED, all_D))

    pairs = []
    for first, rows, matched in _matches(sketches, keys):
        codes, shared = np.unique(rows * len(documents) + owners[matched], return_counts=True)
        rows, own = np.divmod(codes, len(documents))
        pairs.append(np.stack([documents[own], first + rows])[:, shared >= needed_D[own]])
    return np.concatenate(pairs, axis=1), 2 * rare_D < all_D


def _matches(sketches: Sketches, ascending: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each block, its first document, and the row and the place in `ascending` of each equal key."""
    # Most keys match none, which a table of their low bits tells more quickly than a search.
    may_match = np.zeros(8 << len(ascending).bit_length(), bool)
    mask = np.int64(len(may_match) - 1)
    may_match[ascending & mask] = True
    for first, block in sketches.blocks():
        rows, columns = may_match[block["keys"] & mask].nonzero()
        keys = block["keys"][rows, columns]
        starts = ascending.searchsorted(keys)
        counts = ascending.searchsorted(keys, "right") - starts
        places = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        yield first, np.repeat(rows, counts), places
