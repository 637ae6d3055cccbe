"""Choosing an exact number of tokens in each row, by piece or by whole word."""

import numpy as np

from structxl_jax.data.hashing import Draws

_NEVER = np.iinfo(np.int64).max


def lowest(priority_BL: np.ndarray, eligible_BL: np.ndarray, count_B: np.ndarray) -> np.ndarray:
    """The eligible tokens of lowest priority, a number in [0, 4). Of equals, the earlier go first."""
    length = priority_BL.shape[1]
    key_BL = np.where(
        eligible_BL, (priority_BL * 2.0**32).astype(np.int64) * length + np.arange(length), _NEVER
    )
    ascending = np.pad(np.sort(key_BL), [(0, 0), (0, 1)], constant_values=_NEVER)
    return key_BL < np.take_along_axis(ascending, count_B[:, None], axis=1)


def number_words(word_start_BL: np.ndarray) -> np.ndarray:
    """Each token's word, from 0. A row that opens inside a word opens with a word all the same."""
    return np.cumsum(word_start_BL, axis=1) - word_start_BL[:, :1]


def lowest_words(
    priority_BW: np.ndarray, word_BL: np.ndarray, eligible_BL: np.ndarray, count_B: np.ndarray, draws: Draws
) -> np.ndarray:
    """Exactly `count_B` tokens: whole words by priority while they fit, then single pieces at random."""
    priority_BL = np.take_along_axis(priority_BW, word_BL, axis=1)
    chosen_BL = lowest(priority_BL, eligible_BL, count_B)
    joins_next_BL = np.pad(word_BL[:, :-1] == word_BL[:, 1:], [(0, 0), (0, 1)])
    is_cut_BL = chosen_BL & joins_next_BL & np.roll(eligible_BL & ~chosen_BL, -1, axis=1)
    chosen_BL &= word_BL != np.where(is_cut_BL, word_BL, -1).max(axis=1, keepdims=True)
    # Words of one piece go first, so that a word is cut only where the row has none left.
    in_longer_word_BL = joins_next_BL | np.roll(joins_next_BL, 1, axis=1)
    filler_BL = draws.uniform("filler", word_BL.shape[1]) + in_longer_word_BL
    return chosen_BL | lowest(filler_BL, eligible_BL & ~chosen_BL, count_B - chosen_BL.sum(axis=1))
