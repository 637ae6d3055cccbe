"""StructBERT's word order: n-grams, by default trigrams, are shuffled and must be restored."""

import math

import numpy as np

from structxl_jax.config.schema import ObjectiveConfig
from structxl_jax.data.hashing import Draws

_TAKEN = 2.0  # above any priority


def most_ngrams(free_tokens: int, objective: ObjectiveConfig) -> int:
    candidates = max(0, free_tokens - objective.shuffle_length + 1)
    return min(math.ceil(candidates * objective.shuffle_rate), free_tokens // objective.shuffle_length)


def choose_ngrams(
    free_BL: np.ndarray, boundary: int, most: int, objective: ObjectiveConfig, draws: Draws
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of n-grams that do not overlap, as [B, most, n], and which of them are real.

    No n-gram crosses the boundary of the reused part: it would move a later token into the memory.
    """
    (batch, length), size = free_BL.shape, objective.shuffle_length
    padded_BL = np.pad(free_BL, [(0, 0), (0, size - 1)])
    can_start_BL = np.logical_and.reduce([padded_BL[:, offset : offset + length] for offset in range(size)])
    can_start_BL[:, max(0, boundary - size + 1) : boundary] = False
    # Rounded at random, so that the rate holds for short rows too.
    count_B = np.floor(can_start_BL.sum(axis=1) * objective.shuffle_rate + draws.uniform("count", 1)[:, 0])
    priority_BL = np.where(can_start_BL, draws.uniform("start", length), _TAKEN)

    rows, overlapping = np.arange(batch), np.arange(1 - size, size)
    start_BS, is_real_BS = np.zeros((batch, most), np.int64), np.zeros((batch, most), bool)
    for slot in range(most):
        start_B = priority_BL.argmin(axis=1)
        is_real_BS[:, slot] = (slot < count_B) & (priority_BL[rows, start_B] < _TAKEN)
        start_BS[:, slot] = start_B * is_real_BS[:, slot]
        priority_BL[rows[:, None], np.clip(start_B[:, None] + overlapping, 0, length - 1)] = _TAKEN
    return start_BS[:, :, None] + np.arange(size), is_real_BS


def shuffle(
    token_BL: np.ndarray, position_BSG: np.ndarray, is_real_BS: np.ndarray, draws: Draws
) -> np.ndarray:
    """The tokens with each real n-gram in one of its other orders, all equally likely."""
    size = position_BSG.shape[2]
    uniform = draws.uniform("order", is_real_BS.shape[1])[is_real_BS]
    index = 1 + (uniform * (math.factorial(size) - 1)).astype(int)
    rows, positions = np.nonzero(is_real_BS)[0][:, None], position_BSG[is_real_BS]
    ngrams, each = token_BL[rows, positions], np.arange(len(index))
    # Fisher and Yates's swaps, read from the index's digits. Only index 0 would swap nothing.
    for place in range(size - 1):
        index, offset = np.divmod(index, size - place)
        ngrams[each, place], ngrams[each, place + offset] = ngrams[each, place + offset], ngrams[each, place]
    shuffled_BL = token_BL.copy()
    shuffled_BL[rows, positions] = ngrams
    return shuffled_BL
