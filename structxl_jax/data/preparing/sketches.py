"""A few numbers for each document, of which its near copies have many too: a bottom-k MinHash sketch."""

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from structxl_jax.data.hashing import derive

KEYS = 32
# `rank` is random, and the same for exact copies. A short document's `keys` end in zeros.
SKETCH_DTYPE = np.dtype([("rank", "<u8"), ("keys", "<u4", KEYS)])

_SHINGLE = 24  # letters and digits: about five English words, and as good for a script without spaces
_MOST_CHARACTERS = 1 << 18  # of a document, from its start
_HASH_BITS = np.uint64(44)  # the bits above them number the documents of a batch
_SORTED = 8 * KEYS
_READ_AT_ONCE = 512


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


class SketchLog:
    """The sketches of one split of a shard, in its documents' order. It continues after `count` of them."""

    def __init__(self, file: Path, count: int) -> None:
        self._file = file
        with file.open("ab") as log:
            log.truncate(count * SKETCH_DTYPE.itemsize)

    def append(self, sketches_D: np.ndarray) -> None:
        with self._file.open("ab") as log:
            log.write(sketches_D.tobytes())

    def sync(self) -> None:
        with self._file.open("ab") as log:
            os.fsync(log.fileno())


class Sketches:
    """Reads logs, a block at a time. Documents are numbered through all of them."""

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
