"""Finds near copies among documents by bottom-k MinHash sketches.

The sketches stay on disk. Memory grows with the documents whose copies are sought, and not with the corpus.
"""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from structxl_jax.data.hashing import derive

KEYS = 32
# `rank` is random, and the same for exact copies. A short document's `keys` end in zeros.
SKETCH_DTYPE = np.dtype([("rank", "<u8"), ("keys", "<u4", KEYS)])

_SHINGLE = 24  # letters and digits: about five English words, and as good for a script without spaces
_MOST_CHARACTERS = 1 << 18  # of a document, from its start
_HASH_BITS = np.uint64(44)  # the bits above them number the documents of a batch
_SORTED = 8 * KEYS  # about this many hashes of a document are sorted
_READ_AT_ONCE = 512

# Text in more documents than this is boilerplate, such as a site's footer, and makes no two of them copies.
MOST_COPIES = 100
_FEWEST_FOR_BOILERPLATE = 8  # in a small corpus, a third of the documents are enough
_LEAST_SHARED = 0.25  # of a document's keys that are not boilerplate
_FEWEST_SHARED = 3  # one or two may lie on the edge of boilerplate
_ROUNDS = 5  # of copies of copies


def sketch(texts: Sequence[str], digests_D: np.ndarray) -> np.ndarray:
    """The keys are the lowest hashes of a text's shingles, which ignore case, spacing and punctuation."""
    sketches_D = np.zeros(len(texts), SKETCH_DTYPE)
    if not texts:
        return sketches_D
    sketches_D["rank"] = digests_D.view(">u8")[1::2]
    hash_C, lengths_D = _shingle_hashes(texts)
    # Only hashes that may be among a text's lowest are sorted. Those that reach past its end never are.
    counts_D = np.maximum(lengths_D - _SHINGLE + 1, 1)
    limits_D = np.minimum(1, _SORTED / counts_D) * 2.0 ** int(_HASH_BITS)
    spans = np.stack([counts_D, lengths_D + _SHINGLE - counts_D], axis=1).ravel()
    limit_C = np.repeat(np.stack([limits_D, 0 * limits_D], axis=1).astype(np.uint64), spans)
    places = np.flatnonzero(hash_C < limit_C[: len(hash_C)])
    owners = np.cumsum(lengths_D + _SHINGLE).searchsorted(places, "right").astype(np.uint64)
    hashes = np.append(hash_C[places] | owners << _HASH_BITS, ~np.uint64(0))  # never empty
    hashes.sort()
    hashes = hashes[np.concatenate([[True], hashes[1:] != hashes[:-1]])]
    bounds = hashes.searchsorted(np.arange(len(texts) + 1, dtype=np.uint64) << _HASH_BITS)
    places_DK = bounds[:-1, None] + np.arange(KEYS)
    sketches_D["keys"] = hashes.take(places_DK, mode="clip").astype(np.uint32) * (
        places_DK < bounds[1:, None]
    )
    return sketches_D


@functools.cache
def _is_kept() -> np.ndarray:
    """By code point. The last entry stands for all higher ones."""
    return np.array([True, *(chr(code).isalnum() for code in range(1, 0xFFFF)), True])


def _shingle_hashes(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The hash of the shingle at each place of the joined texts, and each text's length."""
    # Zeros follow each text, so that one shorter than a shingle still has one.
    padded = (text[:_MOST_CHARACTERS].casefold().replace("\0", "") + "\0" * _SHINGLE for text in texts)
    codes = np.frombuffer("".join(padded).encode("utf-32-le"), "<u4")
    codes = codes[_is_kept().take(codes, mode="clip")]
    lengths_D = np.diff(np.flatnonzero(codes == 0)[::_SHINGLE], prepend=-_SHINGLE) - _SHINGLE
    # Random sums of 2 code points, then of 4, 8, 16 and 24. Their high bits are the well-mixed ones.
    sums = codes.astype(np.uint64)
    for shift, weight in zip((1, 2, 4, 8, 8), derive(np.arange(5)) | np.uint64(1), strict=True):
        longer = sums[:-shift] * weight
        longer += sums[shift:]
        sums = longer
    sums *= derive(5) | np.uint64(1)
    sums >>= np.uint64(64) - _HASH_BITS
    return sums, lengths_D


class Sketches:
    """Reads files of sketches block by block. Documents are numbered through all the files."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files
        self.count = sum(file.stat().st_size for file in files) // SKETCH_DTYPE.itemsize

    def blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each with its first document's number."""
        first = 0
        for file in self._files:
            with file.open("rb") as log:
                while len(block := np.fromfile(log, SKETCH_DTYPE, _READ_AT_ONCE)):
                    yield first, block
                    first += len(block)

    def take(self, ascending: np.ndarray) -> np.ndarray:
        parts = []
        for first, block in self.blocks():
            low, high = ascending.searchsorted([first, first + len(block)])
            parts.append(block[ascending[low:high] - first])
        return np.concatenate(parts)


class Groups(NamedTuple):
    """Documents, in ascending order, each with the number of its group of near copies."""

    document_D: np.ndarray
    group_D: np.ndarray
    rank_D: np.ndarray
    is_boilerplate_D: np.ndarray  # whether most of its text is boilerplate
    is_unsearched_D: np.ndarray  # whether the search ended before it looked for this one's copies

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
    for first, others, matched in _matches(sketches, keys):
        codes, shared = np.unique(others * len(documents) + owners[matched], return_counts=True)
        others, sought = np.divmod(codes, len(documents))
        pairs.append(np.stack([documents[sought], first + others])[:, shared >= needed_D[sought]])
    return np.concatenate(pairs, axis=1), 2 * rare_D < all_D


def _matches(sketches: Sketches, ascending: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each block, its first document, and the document and the place in `ascending` of each equal key."""
    # Most keys match none, which a table of their low bits tells more quickly than a search.
    may_match = np.zeros(8 << len(ascending).bit_length(), bool)
    mask = np.int64(len(may_match) - 1)
    may_match[ascending & mask] = True
    for first, block in sketches.blocks():
        in_block, columns = may_match[block["keys"] & mask].nonzero()
        keys = block["keys"][in_block, columns]
        starts = ascending.searchsorted(keys)
        counts = ascending.searchsorted(keys, "right") - starts
        places = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        yield first, np.repeat(in_block, counts), places
