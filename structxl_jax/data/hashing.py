"""Random numbers as pure functions of keys.

A stored run must resume with the same batches, and the streams of NumPy's generators may change between its
releases. A hash can also draw for all rows at once, with a separate key for each.
"""

import functools
import hashlib
import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_FEISTEL_ROUNDS = 4


def _scramble(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's output function, in place."""
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def derive(*parts: ArrayLike | str) -> np.ndarray:
    """64 bits for each element of the parts, which are names or whole numbers and are broadcast together."""
    key = np.zeros(1, np.uint64)
    for part in parts:
        number = np.atleast_1d(zlib.crc32(part.encode()) if isinstance(part, str) else part)
        key = _scramble(key + (number.astype(np.uint64) + np.uint64(1)) * _GOLDEN_RATIO)
    return key


@functools.lru_cache(1 << 16)  # a half of an index has few values
def _noise(key: int, feistel_round: int, half: int) -> int:
    return int.from_bytes(hashlib.blake2b(f"{key} {feistel_round} {half}".encode(), digest_size=8).digest())


def shuffled_index(index: int, size: int, key: int) -> int:
    """Where a seeded permutation of range(size) sends one index: a Feistel network, with no table."""
    half = ((size - 1).bit_length() + 1) // 2
    while True:  # the network permutes a power of four, so it is applied until the result is in range
        left, right = divmod(index, 1 << half)
        for feistel_round in range(_FEISTEL_ROUNDS):
            left, right = right, (left + _noise(key, feistel_round, right)) % (1 << half)
        if (index := left << half | right) < size:
            return index


@dataclass(frozen=True)
class Draws:
    """Random numbers for each row of a batch. Draws for different `purpose`s are independent."""

    key_B: np.ndarray

    def within(self, purpose: str) -> "Draws":
        return Draws(derive(self.key_B, purpose))

    def uniform(self, purpose: str, count: int) -> np.ndarray:
        """Numbers in [0, 1), as [B, count]."""
        bits = derive(derive(self.key_B, purpose)[:, None], np.arange(count))
        return (bits >> np.uint64(11)).view(np.int64) * 2.0**-53
