"""A model as a teacher: what its job is, and how its student does on held-out texts."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from structxl_jax.config.schema import (
    EpochsConfig,
    FinetuneConfig,
    LabelledDataConfig,
    ShrinkConfig,
)
from structxl_jax.data.labelled.features import Feature
from structxl_jax.inference.batching import Batcher, on_devices
from structxl_jax.inference.unlabelled import predicting_task
from structxl_jax.interop.model import LoadedModel
from structxl_jax.models.encoder import Compute
from structxl_jax.models.pooling import DENSE
from structxl_jax.tasks import distillation
from structxl_jax.tasks.compute import compute_for, suggest_bfloat16
from structxl_jax.tasks.distillation import Distillation, Reader, Shown, UnlabelledBatch
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.embedding import pooling_of
from structxl_jax.tasks.kernel_trial import with_chosen_kernel
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.runs.state import Params
from structxl_jax.training.task import Term

_MOST_ROWS = 32  # of a batch, a CPU device
_TIMED_TEXTS, _TIMED_ROUNDS = 128, 5


def _job_of(model: LoadedModel, compute: Compute) -> distillation.Job:
    if task := predicting_task(model):
        return distillation.Predictions(dataclasses.replace(task, compute=compute))
    if model.embedder:
        model.embedder.require_supported()
    elif model.has_token_head:
        return distillation.Cloze(model.config, model.tokenizer.special.mask, not model.fills_masks)
    return distillation.Vectors(pooling_of(model.embedder or Embedder()))


class Teacher:
    def __init__(
        self,
        model: LoadedModel,
        heldout: Sequence[Feature],
        config: ShrinkConfig,
        placement: Placement,
        resumed: Mapping[str, Any],
    ) -> None:
        # The step has the rows of fine-tuning, and no dropout.
        like = FinetuneConfig(
            data=LabelledDataConfig(length=config.data.length),
            train=EpochsConfig(batch_size=config.train.batch_size, dtype=config.train.dtype),
            execution=config.execution,
            model=dataclasses.replace(model.config, dropout=0.0),
        )
        like = with_chosen_kernel(like, placement, resumed)
        suggest_bfloat16(like, placement.platform)
        self.execution, compute = like.execution, compute_for(like, placement.platform)
        self._reader = Reader(model.config, model.vocab_size, compute, _job_of(model, compute))
        dense = {DENSE: model.embedder.dense_params} if model.embedder and model.embedder.dense else {}
        self.frozen = jax.tree.map(lambda leaf: leaf.astype(np.float32, copy=False), model.params | dense)
        self._heldout, self._placement = heldout, placement
        self._batcher = Batcher(config.data.length, _MOST_ROWS * placement.device_count, placement)

    def lesson_for(self, student: LoadedModel) -> Distillation:
        """With no held-out texts, the lesson is only good for a run of no steps."""
        params = on_devices({DENSE: {}} | self.frozen, self._placement)
        rows = self._by_row(distillation.moments, self._reader, params, self._heldout)
        totals = _summed(rows) if self._heldout else []
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, np.float32), student.params)
        spreads = [distillation.spread_of(*total) for total in totals]
        return Distillation(self._reader._replace(config=student.config), self._reader, shapes, spreads)

    def examiner(self, lesson: Distillation) -> Callable[[int, Params], dict[str, Any]]:
        """The loop's `evaluate`."""

        def evaluate(step: int, params: Params) -> dict[str, Any]:
            if not self._heldout:
                return {"agreement": None}
            terms = _summed(self._by_row(_terms, lesson, params, self._heldout))
            means = {name: term.total / term.weight if term.weight else None for name, term in terms.items()}
            losses = ((means[name] or 0.0) * factor for name, factor in lesson.loss_coefficients.items())
            return {"loss": sum(losses)} | means

        return evaluate

    def speedup_of(self, student: LoadedModel) -> float:
        """The encoders take turns on the same texts. Tokenizing and compiling do not count."""
        texts = self._heldout[:: max(1, len(self._heldout) // _TIMED_TEXTS)]
        sides = [
            (reader, on_devices({"encoder": params["encoder"]}, self._placement))
            for reader, params in (
                (self._reader, self.frozen),
                (self._reader._replace(config=student.config), student.params),
            )
        ]

        def seconds(reader: Reader, params: Params) -> float:
            began = time.perf_counter()
            list(self._by_row(_mean_state, reader, params, texts))
            return time.perf_counter() - began

        rounds = [[seconds(*side) for side in sides] for _ in range(1 + _TIMED_ROUNDS)]
        return statistics.median(teachers / students for teachers, students in rounds[1:])

    def _by_row(self, forward: Any, model: Any, params: Params, texts: Sequence[Feature]) -> Iterator[Any]:
        lengths = [feature.length for feature in texts]
        return (row for _, row in self._batcher(forward, model, params, texts, lengths, distillation.collate))


def _summed(rows: Iterator[Any]) -> Any:
    total = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), next(rows))
    for row in rows:
        total = jax.tree.map(np.add, total, row)
    return total


def _terms(lesson: Distillation, params: Params, batch: UnlabelledBatch) -> dict[str, Term]:
    return lesson.terms_by_row(params, batch, None)


def _mean_state(reader: Reader, params: Params, batch: UnlabelledBatch) -> Array:
    return reader.encode(params, Shown(batch.texts.rows)).content_BRD.mean(axis=1)
