"""Builds a pretraining batch: lays out its rows, chooses their targets and shuffles their trigrams."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from structxl_jax.config.schema import LAYOUT_TOKENS, PretrainConfig
from structxl_jax.data.hashing import Draws
from structxl_jax.data.mixture import WeightedStore, log_frequencies
from structxl_jax.data.objectives import word_order
from structxl_jax.data.objectives.layout import NOT_TEXT, UNLABELLED, lay_out
from structxl_jax.data.objectives.sentence_order import Relation
from structxl_jax.data.objectives.targets import (
    choose_masked_targets,
    choose_permutation_targets,
    factorization_ranks,
    mask_targets,
    masked_count,
    permutation_target_counts,
)
from structxl_jax.data.sampling import SampledWindows, TrainingSampler, WindowSampler
from structxl_jax.text.tokenizer import Tokenizer


class Scored(NamedTuple):
    """Tokens to predict. Slots that a row does not need have weight 0."""

    position_BP: np.ndarray
    label_BP: np.ndarray
    weight_BP: np.ndarray


class PretrainingBatch(NamedTuple):
    token_BL: np.ndarray
    segment_BL: np.ndarray
    present_BL: np.ndarray  # false for padding
    rank_BL: np.ndarray  # in the factorization order
    backward_B: np.ndarray
    memory_filled_B: np.ndarray  # how many tokens of the memory are real
    targets: Scored
    shuffled: Scored  # one n-gram after another
    relation_B: np.ndarray  # the sentence objective's label
    relation_weight_B: np.ndarray
    row_weight_B: np.ndarray
    unigram_loss_B: np.ndarray  # summed over the targets
    query_token_BP: np.ndarray  # MASK, or what a masked row shows at the target
    masked_B: np.ndarray  # whether the row trains with masks, and not with a factorization order
    document_BL: np.ndarray  # which document of a packed row the token belongs to


def slot_counts(config: PretrainConfig) -> tuple[int, int]:
    """How many targets and how many shuffled tokens a row has room for."""
    objective, text = config.objective, config.data.length - LAYOUT_TOKENS
    if objective.tokens == "permutation":
        targets = sum(permutation_target_counts(config.data, objective))
    else:
        targets = int(masked_count(text, objective))
    ngrams = word_order.most_ngrams(max(0, text - targets), objective) if objective.word_order else 0
    return targets, ngrams * objective.shuffle_length


def blank_batch(config: PretrainConfig, rows: int) -> PretrainingBatch:
    """Zeros of a real batch's shapes and types, for tracing and compiling without a store."""

    def zeros(dtype: type, *shape: int) -> np.ndarray:
        return np.zeros((rows, *shape), dtype)

    targets, shuffled = (
        Scored(zeros(np.int32, slots), zeros(np.int32, slots), zeros(np.float32, slots))
        for slots in slot_counts(config)
    )
    return PretrainingBatch(
        token_BL=zeros(np.int32, config.data.length),
        segment_BL=zeros(np.int8, config.data.length),
        present_BL=zeros(bool, config.data.length),
        rank_BL=zeros(np.int32, config.data.length),
        backward_B=zeros(bool),
        memory_filled_B=zeros(np.int32),
        targets=targets,
        shuffled=shuffled,
        relation_B=zeros(np.int32),
        relation_weight_B=zeros(np.float32),
        row_weight_B=zeros(np.float32),
        unigram_loss_B=zeros(np.float32),
        query_token_BP=np.zeros_like(targets.label_BP),
        masked_B=zeros(bool),
        document_BL=zeros(np.int32, config.data.length),
    )


@dataclass(frozen=True)
class PretrainingBatches:
    """`batches(step, rows)`: a pure function, which can be sent to worker processes."""

    sampler: WindowSampler
    config: PretrainConfig
    tokenizer: Tokenizer
    log_frequency_V: np.ndarray
    steps: int = 0  # of the objective's schedule; with 0, as on held-out text, it stays at its start

    def __call__(self, step: int, rows: np.ndarray) -> PretrainingBatch:
        progress = step / self.steps if self.steps else 0
        return _build(
            self.sampler.sample(step, rows), self.config, self.tokenizer, self.log_frequency_V, progress
        )


def training_batches(config: PretrainConfig, sources: Sequence[WeightedStore]) -> PretrainingBatches:
    sampler = TrainingSampler(sources, config)
    return PretrainingBatches(
        sampler, config, sources[0].store.tokenizer, log_frequencies(sources), config.train.steps
    )


def _build(
    sampled: SampledWindows,
    config: PretrainConfig,
    tokenizer: Tokenizer,
    log_frequency_V: np.ndarray,
    progress: float,
) -> PretrainingBatch:
    data, objective, draws = config.data, config.objective, sampled.draws
    layout = lay_out(sampled, config, tokenizer)
    target_slots, shuffled_slots = slot_counts(config)
    is_text_BL = layout.place_BL != NOT_TEXT
    eligible_BL = is_text_BL & ~tokenizer.is_special[layout.token_BL]
    is_target_BL = _choose_targets(
        layout.token_BL, eligible_BL, is_text_BL, layout.backward_B, config, tokenizer, draws
    )
    if left_out := progress * (1 - objective.last_targets_share):
        is_target_BL &= draws.uniform("left out", data.length) >= left_out
    counted_B1 = sampled.counted_B[:, None]

    def scored(position_BP: np.ndarray, is_real_BP: np.ndarray) -> Scored:
        label_BP = np.take_along_axis(layout.token_BL, position_BP, axis=1)
        return Scored(position_BP.astype(np.int32), label_BP, (is_real_BP & counted_B1).astype(np.float32))

    target_BP = np.argsort(~is_target_BL, axis=1, kind="stable")[:, :target_slots]
    targets = scored(target_BP, np.take_along_axis(is_target_BL, target_BP, axis=1))
    is_labelled_B = layout.relation_B != UNLABELLED
    masked_share = objective.masked_share if objective.tokens == "permutation" else 1
    masked_B1 = draws.uniform("masked row", 1) < masked_share
    token_BL, rank_BL = layout.token_BL, np.zeros_like(layout.token_BL)
    if masked_share > 0:
        token_BL = mask_targets(token_BL, is_target_BL & masked_B1, tokenizer, draws)
    if masked_share < 1:
        # A CLS that comes first is context like any other token, as it is in a masked row.
        cls_last = tokenizer.template_for(config.model).cls_last
        is_marker_BL = layout.present_BL & ~is_text_BL & cls_last
        rank_BL = ~masked_B1 * factorization_ranks(
            is_target_BL, is_marker_BL, is_labelled_B & cls_last, data.reuse_length, draws
        )
    shown_BP = np.take_along_axis(token_BL, target_BP, axis=1)

    size, shuffle_draws = objective.shuffle_length, draws.within("word order")
    position_BSG, is_real_BS = word_order.choose_ngrams(
        eligible_BL & ~is_target_BL, data.reuse_length, shuffled_slots // size, objective, shuffle_draws
    )
    is_real_BS &= progress <= objective.word_order_until
    return PretrainingBatch(
        token_BL=word_order.shuffle(token_BL, position_BSG, is_real_BS, shuffle_draws),
        segment_BL=layout.segment_BL,
        present_BL=layout.present_BL,
        rank_BL=rank_BL,
        backward_B=layout.backward_B,
        memory_filled_B=np.array([window.memory_filled for window in sampled.windows], np.int32),
        targets=targets,
        shuffled=scored(position_BSG.reshape(len(token_BL), shuffled_slots), is_real_BS.repeat(size, axis=1)),
        relation_B=layout.relation_B * is_labelled_B,
        relation_weight_B=(is_labelled_B & sampled.counted_B).astype(np.float32),
        row_weight_B=sampled.counted_B.astype(np.float32),
        unigram_loss_B=-(log_frequency_V[targets.label_BP] * targets.weight_BP).sum(axis=1),
        query_token_BP=np.where(masked_B1, shown_BP, tokenizer.special.mask),
        masked_B=masked_B1[:, 0],
        document_BL=layout.document_BL,
    )


def _choose_targets(
    token_BL: np.ndarray,
    eligible_BL: np.ndarray,
    is_text_BL: np.ndarray,
    backward_B: np.ndarray,
    config: PretrainConfig,
    tokenizer: Tokenizer,
    draws: Draws,
) -> np.ndarray:
    split = config.data.reuse_length

    def mirrored(values_BL: np.ndarray) -> np.ndarray:
        """Flips each part of a reversed row, since words are found in text order. It is its own inverse."""
        turned_BL = np.concatenate([values_BL[:, :split][:, ::-1], values_BL[:, split:][:, ::-1]], axis=1)
        return np.where(backward_B[:, None], turned_BL, values_BL)

    word_start_BL = tokenizer.word_starts(mirrored(token_BL))
    word_start_BL[:, split] = True
    if config.objective.tokens == "masked":
        return mirrored(choose_masked_targets(word_start_BL, mirrored(eligible_BL), config.objective, draws))
    return mirrored(
        choose_permutation_targets(
            word_start_BL, mirrored(eligible_BL), is_text_BL, config.data, config.objective, draws
        )
    )


def describe_row(batches: PretrainingBatches, step: int, row: int) -> dict[str, Any]:
    """Taken from the batch that training gets. Targets are listed in the order of prediction."""
    batch, config, pieces = batches(step, np.array([row])), batches.config, batches.tokenizer.pieces
    shown = pieces(batch.token_BL[0].tolist())
    targets, shuffled = (
        [
            (int(position), pieces([int(label)])[0])
            for position, label, weight in zip(*(a[0] for a in scored), strict=True)
            if weight
        ]
        for scored in (batch.targets, batch.shuffled)
    )
    targets.sort(key=lambda target: batch.rank_BL[0, target[0]])
    size = config.objective.shuffle_length
    ngrams = sorted(shuffled[first : first + size] for first in range(0, len(shuffled), size))
    return {
        "step": step,
        "row": row,
        "reversed": bool(batch.backward_B[0]),
        "memory_tokens": int(batch.memory_filled_B[0]),
        "reused_tokens": config.data.reuse_length,
        "pieces": shown,
        "segments": batch.segment_BL[0].tolist(),
        "padding": int((~batch.present_BL[0]).sum()),
        "targets": [{"position": position, "answer": answer} for position, answer in targets],
        "shuffled": [
            {"position": ngram[0][0], "answer": [answer for _, answer in ngram]} for ngram in ngrams
        ],
        "sentence_label": Relation(batch.relation_B[0]).name.lower() if batch.relation_weight_B[0] else None,
    }
