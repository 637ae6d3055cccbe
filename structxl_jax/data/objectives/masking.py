"""BERT's masked tokens."""

import numpy as np

from structxl_jax.config.schema import ObjectiveConfig
from structxl_jax.data.hashing import Draws
from structxl_jax.data.objectives.selection import lowest, lowest_words, number_words
from structxl_jax.text.tokenizer import Tokenizer

_BECOME_MASK, _BECOME_RANDOM = 0.8, 0.1  # the others stay


def masked_count(tokens: np.ndarray | int, objective: ObjectiveConfig) -> np.ndarray:
    return np.clip(np.floor(tokens * objective.mask_rate + 0.5), 1, tokens).astype(np.int64)


def choose_masked(
    word_start_BL: np.ndarray, eligible_BL: np.ndarray, objective: ObjectiveConfig, draws: Draws
) -> np.ndarray:
    count_B = masked_count(eligible_BL.sum(axis=1), objective)
    priority_BL = draws.uniform("masked", eligible_BL.shape[1])
    if objective.whole_words:
        return lowest_words(priority_BL, number_words(word_start_BL), eligible_BL, count_B, draws)
    return lowest(priority_BL, eligible_BL, count_B)


def hide(token_BL: np.ndarray, is_target_BL: np.ndarray, tokenizer: Tokenizer, draws: Draws) -> np.ndarray:
    """The tokens with most targets replaced by MASK, and some by a random token that is not special."""
    length, ordinary = token_BL.shape[1], np.flatnonzero(~tokenizer.is_special)
    fate = draws.uniform("fate", length)[is_target_BL]
    random = ordinary[(draws.uniform("replacement", length)[is_target_BL] * len(ordinary)).astype(np.int64)]
    hidden_BL = token_BL.copy()
    hidden_BL[is_target_BL] = np.select(
        [fate < _BECOME_MASK, fate < _BECOME_MASK + _BECOME_RANDOM],
        [tokenizer.special.mask, random],
        default=token_BL[is_target_BL],
    )
    return hidden_BL
