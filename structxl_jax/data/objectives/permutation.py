"""XLNet's partial prediction: which tokens are targets, and in which order they are predicted."""

import numpy as np

from structxl_jax.config.schema import DataConfig, ObjectiveConfig
from structxl_jax.data.hashing import Draws
from structxl_jax.data.objectives.selection import lowest, lowest_words, number_words


def target_counts(data: DataConfig, objective: ObjectiveConfig) -> tuple[int, int]:
    """The targets of a full row: in its reused part, and in the rest."""
    total = data.length // objective.tokens_per_target
    reused = int(total * data.reuse_length / data.length + 0.5)
    return reused, total - reused


def choose_targets(
    word_start_BL: np.ndarray,
    eligible_BL: np.ndarray,
    is_text_BL: np.ndarray,
    data: DataConfig,
    objective: ObjectiveConfig,
    draws: Draws,
) -> np.ndarray:
    """Each part gets its own number of targets, in proportion to the text that it holds."""
    reused_count, rest_count = target_counts(data, objective)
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
        eligible, own = eligible_BL[part], draws.within(name)
        if objective.spans:
            word_BL = number_words(word_start_BL[part])
            priority_BW = _span_priorities(word_BL, objective, own)
            is_target_BL[part] = lowest_words(priority_BW, word_BL, eligible, count_B, own)
        else:
            is_target_BL[part] = lowest(own.uniform("targets", eligible.shape[1]), eligible, count_B)
    return is_target_BL


def _span_priorities(word_BL: np.ndarray, objective: ObjectiveConfig, draws: Draws) -> np.ndarray:
    """A priority under 1 that the words of each span share, and one over 1 for each other word.

    Spans are laid over the whole part and then taken in random order, so that its end is not left bare.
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
    """Four tiers: the reused part's non-targets, its targets, the rest's non-targets, and its targets.

    SEP and CLS, the markers, are ordered among the last. Seen by all and seeing all, they would carry a
    target's token back to it.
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
