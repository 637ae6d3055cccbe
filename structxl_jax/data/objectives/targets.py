"""Which tokens are predicted: BERT's masked tokens, or XLNet's spans and their factorization order."""

import numpy as np

from structxl_jax.config.schema import DataConfig, ObjectiveConfig
from structxl_jax.data.hashing import Draws
from structxl_jax.text.tokenizer import Tokenizer

_BECOME_MASK, _BECOME_RANDOM = 0.8, 0.1  # of the masked targets; the others stay as they are
_NEVER = np.iinfo(np.int64).max


def masked_count(tokens: np.ndarray | int, objective: ObjectiveConfig) -> np.ndarray:
    return np.clip(np.floor(tokens * objective.mask_rate + 0.5), 1, tokens).astype(np.int64)


def choose_masked_targets(
    word_start_BL: np.ndarray, eligible_BL: np.ndarray, objective: ObjectiveConfig, draws: Draws
) -> np.ndarray:
    count_B = masked_count(eligible_BL.sum(axis=1), objective)
    priority_BL = draws.uniform("masked", eligible_BL.shape[1])
    if objective.whole_words:
        return _lowest_words(priority_BL, _number_words(word_start_BL), eligible_BL, count_B, draws)
    return _lowest(priority_BL, eligible_BL, count_B)


def mask_targets(
    token_BL: np.ndarray, is_target_BL: np.ndarray, tokenizer: Tokenizer, draws: Draws
) -> np.ndarray:
    """The tokens with most targets replaced by MASK, and some by a random token that is not special."""
    length, ordinary = token_BL.shape[1], np.flatnonzero(~tokenizer.is_special)
    fate = draws.uniform("fate", length)[is_target_BL]
    random = ordinary[(draws.uniform("replacement", length)[is_target_BL] * len(ordinary)).astype(np.int64)]
    masked_BL = token_BL.copy()
    masked_BL[is_target_BL] = np.select(
        [fate < _BECOME_MASK, fate < _BECOME_MASK + _BECOME_RANDOM],
        [tokenizer.special.mask, random],
        default=token_BL[is_target_BL],
    )
    return masked_BL


def permutation_target_counts(data: DataConfig, objective: ObjectiveConfig) -> tuple[int, int]:
    """The targets of a full row: in its reused part, and in the rest."""
    total = data.length // objective.tokens_per_target
    reused = int(total * data.reuse_length / data.length + 0.5)
    return reused, total - reused


def choose_permutation_targets(
    word_start_BL: np.ndarray,
    eligible_BL: np.ndarray,
    is_text_BL: np.ndarray,
    data: DataConfig,
    objective: ObjectiveConfig,
    draws: Draws,
) -> np.ndarray:
    """The reused part and the rest each get targets in proportion to the text that they hold."""
    reused_count, rest_count = permutation_target_counts(data, objective)
    is_target_BL = np.zeros_like(eligible_BL)
    for name, part, capacity, count in [
        ("reused", np.s_[:, : data.reuse_length], data.reuse_length, reused_count),
        ("rest", np.s_[:, data.reuse_length :], data.pair_length, rest_count),
    ]:
        if count == 0:
            continue
        count_B = (
            np.ceil(is_text_BL[part].sum(axis=1) * count / capacity - 0.5).astype(np.int64).clip(1, count)
        )
        eligible, part_draws = eligible_BL[part], draws.within(name)
        if objective.spans:
            word_BL = _number_words(word_start_BL[part])
            priority_BW = _span_priorities(word_BL, objective, part_draws)
            is_target_BL[part] = _lowest_words(priority_BW, word_BL, eligible, count_B, part_draws)
        else:
            is_target_BL[part] = _lowest(part_draws.uniform("targets", eligible.shape[1]), eligible, count_B)
    return is_target_BL


def _span_priorities(word_BL: np.ndarray, objective: ObjectiveConfig, draws: Draws) -> np.ndarray:
    """A priority under 1 that the words of each span share, and one over 1 for each other word.

    Spans are laid over the whole part and then taken in random order, so that its end gets targets too.
    """
    batch, length = word_BL.shape
    rows, ratio = np.arange(batch), objective.tokens_per_target
    most_spans = length // ratio + 1
    odds = np.cumsum(1 / np.arange(1, objective.max_span_words + 1))
    words_BS = 1 + np.searchsorted(odds / odds[-1], draws.uniform("span words", most_spans), side="right")
    lead_BS = (draws.uniform("span lead", most_spans) * ((ratio - 1) * words_BS + 1)).astype(np.int64)
    span_priority_BS = draws.uniform("span priority", most_spans)

    # Past a row's last word stand empty ones, which start at its end.
    pieces_BW = np.bincount((word_BL + length * rows[:, None]).ravel(), minlength=word_BL.size)
    first_piece_BW = np.pad(np.cumsum(pieces_BW.reshape(batch, length), axis=1), [(0, 0), (1, 0)])
    next_word_BL = np.pad(word_BL + 1, [(0, 0), (1, 0)])  # the first word that starts here or later
    priority_BW = 1 + draws.uniform("word priority", length + 1)

    context_start_B = np.zeros(batch, np.int64)
    for span in range(most_spans):
        if context_start_B.min() >= length:
            break
        first_B = next_word_BL[rows, np.minimum(context_start_B + lead_BS[:, span], length)]
        stop_B = np.minimum(first_B + words_BS[:, span], length)
        covered = np.clip(first_B[:, None] + np.arange(objective.max_span_words), None, stop_B[:, None] - 1)
        priority_BW[rows[:, None], np.maximum(covered, first_B[:, None])] = span_priority_BS[:, span, None]
        start_B, end_B = first_piece_BW[rows, first_B], first_piece_BW[rows, stop_B]
        context_start_B = np.maximum(context_start_B + ratio * (end_B - start_B), end_B)
    return priority_BW


def factorization_ranks(
    is_target_BL: np.ndarray,
    is_marker_BL: np.ndarray,
    cls_last_B: np.ndarray,
    reuse_length: int,
    draws: Draws,
) -> np.ndarray:
    """Each token's place in the factorization order. Tokens of equal rank see each other.

    There are four tiers: the reused part's non-targets, its targets, the rest's non-targets, and its targets.
    SEP and CLS, the markers, are ordered among the last tier. If they saw every token and every token saw
    them, they would leak a target's answer to it.
    """
    length = is_target_BL.shape[1]
    key_BL = np.where(is_target_BL | is_marker_BL, 1 + draws.uniform("order", length), 0)
    key_BL[cls_last_B, -1] = 2
    key_BL[:, reuse_length:] += 3
    order_BL = np.argsort(key_BL, axis=1)
    ascending_BL = np.take_along_axis(key_BL, order_BL, axis=1)
    rank_BL = np.empty(key_BL.shape, np.int32)
    np.put_along_axis(rank_BL, order_BL, np.cumsum(np.diff(ascending_BL, prepend=0) > 0, axis=1), axis=1)
    return rank_BL


def _lowest(priority_BL: np.ndarray, eligible_BL: np.ndarray, count_B: np.ndarray) -> np.ndarray:
    """The eligible tokens of lowest priority, a number in [0, 4). Of equals, the earlier go first."""
    length = priority_BL.shape[1]
    key_BL = np.where(
        eligible_BL, (priority_BL * 2.0**32).astype(np.int64) * length + np.arange(length), _NEVER
    )
    ascending = np.pad(np.sort(key_BL), [(0, 0), (0, 1)], constant_values=_NEVER)
    return key_BL < np.take_along_axis(ascending, count_B[:, None], axis=1)


def _number_words(word_start_BL: np.ndarray) -> np.ndarray:
    """Each token's word, from 0. If a row starts inside a word, the rest of that word is word 0."""
    return np.cumsum(word_start_BL, axis=1) - word_start_BL[:, :1]


def _lowest_words(
    priority_BW: np.ndarray, word_BL: np.ndarray, eligible_BL: np.ndarray, count_B: np.ndarray, draws: Draws
) -> np.ndarray:
    """Exactly `count_B` tokens: whole words by priority while they fit, then single pieces at random."""
    priority_BL = np.take_along_axis(priority_BW, word_BL, axis=1)
    chosen_BL = _lowest(priority_BL, eligible_BL, count_B)
    joins_next_BL = np.pad(word_BL[:, :-1] == word_BL[:, 1:], [(0, 0), (0, 1)])
    is_cut_BL = chosen_BL & joins_next_BL & np.roll(eligible_BL & ~chosen_BL, -1, axis=1)
    chosen_BL &= word_BL != np.where(is_cut_BL, word_BL, -1).max(axis=1, keepdims=True)
    # Words of one piece go first, so that a word is cut only where the row has none left.
    in_longer_word_BL = joins_next_BL | np.roll(joins_next_BL, 1, axis=1)
    filler_BL = draws.uniform("filler", word_BL.shape[1]) + in_longer_word_BL
    return chosen_BL | _lowest(filler_BL, eligible_BL & ~chosen_BL, count_B - chosen_BL.sum(axis=1))
