"""A pretraining model's scores on held-out text."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from structxl_jax.data.mixture import WeightedStore, log_frequencies
from structxl_jax.data.objectives.batches import PretrainingBatch, PretrainingBatches
from structxl_jax.data.sampling import HeldoutSampler
from structxl_jax.tasks.pretraining import PretrainingTask
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.evaluation import Evaluator, Group, Total
from structxl_jax.training.runs.state import Params

logger = logging.getLogger(__name__)

_COUNTS = {"token_loss": "targets", "word_order_loss": "shuffled_tokens", "sentence_loss": "pairs"}


@dataclass(frozen=True)
class _FromSequence:
    """The batches of one group of segment sequences."""

    batches: Callable[[int, np.ndarray], PretrainingBatch]
    first_sequence: int

    def __call__(self, step: int, rows: np.ndarray) -> PretrainingBatch:
        return self.batches(step, self.first_sequence + rows)


class HeldoutScorer:
    """`scorer(params)` gives each term's mean. A mixture's stores are weighted, and also listed singly."""

    def __init__(self, task: PretrainingTask, sources: Sequence[WeightedStore], placement: Placement) -> None:
        config = task.config
        self._is_mixture = len(sources) > 1
        self._numbers = [number for number, (store, _) in enumerate(sources, 1) if store.heldout.num_tokens]
        for store in (store for store, _ in sources if not store.heldout.num_tokens):
            logger.warning("%s has no held-out text, so it is not scored.", store.path)
        sources = [sources[number - 1] for number in self._numbers]
        self._task, self._sources, self._evaluator = task, sources, Evaluator(task, placement)
        lanes = [HeldoutSampler(source.store, config) for source in sources]
        wanted = config.heldout.batch_size or placement.scoring_rows(config.train.batch_size)
        self._rows = placement.whole_rows(
            max(1, min(wanted, max((lane.sequence_count for lane in lanes), default=1)))
        )
        self._groups = []
        for source, lane in zip(sources, lanes, strict=True):
            batches = PretrainingBatches(lane, config, source.store.tokenizer, log_frequencies([source]))
            firsts = range(0, lane.sequence_count, self._rows)
            self._groups.append(
                [Group(lane.sequence_windows, _FromSequence(batches, first)) for first in firsts]
            )

    def __call__(self, params: Params) -> dict[str, Any]:
        if not self._sources:
            return {"loss": None, "token_loss": None, "unigram_loss": None, "targets": 0}
        by_store = [self._evaluator(params, self._rows, groups) for groups in self._groups]
        means = {name: self._mixed([totals[name] for totals in by_store]) for name in by_store[0]}
        coefficients = self._task.loss_coefficients
        scores: dict[str, Any] = {
            "loss": math.fsum(w * (means[name] or 0) for name, w in coefficients.items())
        }
        scores |= {name: means[name] for name in sorted(means, key=_reading_order)}
        scores |= {
            _COUNTS[name]: round(sum(totals[name].weight for totals in by_store)) for name in coefficients
        }
        if self._is_mixture:
            for number, totals in zip(self._numbers, by_store, strict=True):
                scores |= {
                    f"store_{number}_{name}": totals[name].mean for name in [*coefficients, "unigram_loss"]
                }
        return scores

    def _mixed(self, totals: Sequence[Total]) -> float | None:
        mixed = Total()
        for source, total in zip(self._sources, totals, strict=True):
            if total.mean is not None:
                mixed = mixed.plus((source.weight * total.mean, source.weight))
        return mixed.mean


def _reading_order(name: str) -> tuple[int, bool, str]:
    """Objective by objective, each loss first. JAX hands a dict back sorted by key."""
    objectives = {"token": 0, "unigram": 0, "word": 1}
    return objectives.get(name.partition("_")[0], 2), not name.endswith("loss"), name
