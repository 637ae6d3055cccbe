"""Tries an ONNX file on some texts: how far it agrees with our own outputs, and how fast it is."""

import itertools
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jax import Array

from structxl_jax.data.labelled.features import Feature
from structxl_jax.data.unlabelled import Texts
from structxl_jax.inference.batching import Batcher, for_inference
from structxl_jax.interop.task_heads import read_length
from structxl_jax.interop.tokenizer import trained_tokenizer
from structxl_jax.models.encoder import Compute
from structxl_jax.models.pooling import DENSE, TextBatch, pool, project
from structxl_jax.serving.program import LOGITS, STATES, VECTOR, Program
from structxl_jax.serving.runtime import Session
from structxl_jax.tasks import distillation
from structxl_jax.tasks.agreement import Compared
from structxl_jax.tasks.distillation import Reader, Shown, UnlabelledBatch, collate
from structxl_jax.tasks.embedding import pooling_of
from structxl_jax.training.runs.state import Params

MOST_TEXTS, MOST_LENGTH = 1000, 512
_TOKENS = 16_000  # of all texts, unless that leaves too few
_LEAST_TEXTS, _BATCH_ROWS, _TIMED_ALONE = 40, 16, 20
_CALIBRATION_SHARE = 5  # one text in so many, and at most one batch


class Verdict(NamedTuple):
    largest_difference: float
    unexplained: float  # the squared error, in percent of the variance of our outputs
    agreement: float | None  # in percent, in the terms of the model's job; None if nothing counts
    texts_per_second: float  # in batches
    milliseconds: float  # for one text alone


class Trial:
    """Both sides read the same tokens, and tokenizing is not timed."""

    def __init__(self, program: Program, texts: Sequence[Texts]) -> None:
        model, self._program = program.model, program
        length = min(read_length(model), MOST_LENGTH)
        features = distillation.unlabelled_features(
            texts, trained_tokenizer(model), model.config, program.embedder, length
        )
        features = [features[index] for index in np.random.default_rng(0).permutation(len(features))]
        held = min(len(features) // _CALIBRATION_SHARE, _BATCH_ROWS)
        self.calibration = [_batch([feature]).texts for feature in features[:held]]
        totals = itertools.accumulate(feature.length for feature in features[held:])
        count = max(_LEAST_TEXTS, sum(total <= _TOKENS for total in totals))
        self.features = sorted(features[held : held + count], key=lambda feature: feature.length)
        task, pooling = program.task, pooling_of(program.embedder)
        self.job = distillation.Predictions(task) if task else distillation.Vectors(pooling)
        self._ours, self._counts = self._own_outputs(Batcher(length, _BATCH_ROWS))

    @property
    def largest_output(self) -> float:
        return float(abs(self._ours).max(initial=0))

    def _own_outputs(self, batcher: Batcher) -> tuple[np.ndarray, list[np.ndarray]]:
        """The outputs that count, as [N, C], and for each text which of its own do."""
        model, embedder = self._program.model, self._program.embedder
        reader = Reader(model.config, model.vocab_size, Compute(), self.job)
        params = for_inference(model.params | {DENSE: embedder.dense_params}, None)
        lengths = [feature.length for feature in self.features]
        by_text = dict(batcher(_outputs, reader, params, self.features, lengths, collate))
        rows = [by_text[index] for index in range(len(lengths))]
        ours_NC = np.concatenate([output_NC[counts_N] for output_NC, counts_N in rows])
        if embedder.lexical and self._program.pools:
            ours_NC = embedder.lexical.added_to(ours_NC, [each.rows[0].token_L for each in self.features])
        return ours_NC, [np.flatnonzero(counts_N) for _, counts_N in rows]

    def __call__(self, file: Path) -> Verdict:
        session, features = Session(file), self.features
        alone = [_batch([feature]).texts for feature in features[:: max(1, len(features) // _TIMED_ALONE)]]
        session(alone[-1])  # the first call allocates
        pauses = [self._timed(session, texts)[0] for texts in alone]
        batches = (_batch(features[at : at + _BATCH_ROWS]) for at in range(0, len(features), _BATCH_ROWS))
        seconds, outputs = zip(*(self._timed(session, batch.texts) for batch in batches), strict=True)
        rows = zip(itertools.chain.from_iterable(outputs), self._counts, strict=True)
        theirs_NC, ours_NC = np.concatenate([output_NC[counted] for output_NC, counted in rows]), self._ours
        wide_NC = ours_NC.astype(np.float64)
        spread = distillation.spread_of(len(wide_NC), wide_NC.sum(axis=0), np.square(wide_NC).sum())
        both = Compared(theirs_NC[:, None], ours_NC[:, None], np.ones((len(ours_NC), 1)), spread)  # type: ignore[arg-type]
        share_N1, weight_N1 = map(np.asarray, self.job.agreement.measure(both))
        return Verdict(
            largest_difference=float(abs(theirs_NC - ours_NC).max(initial=0)),
            unexplained=100 * float(both.error_BN.sum()) / max(1, len(ours_NC)),
            agreement=round(100 * float(np.average(share_N1, weights=weight_N1)), 4)
            if weight_N1.any()
            else None,
            texts_per_second=len(features) / sum(seconds),
            milliseconds=1000 * statistics.median(pauses),
        )

    def _timed(self, session: Session, texts: TextBatch) -> tuple[float, np.ndarray]:
        """The seconds, and the outputs as [B, N, C]."""
        began, outputs = time.perf_counter(), session(texts)
        seconds, result = time.perf_counter() - began, outputs.get(LOGITS, outputs.get(VECTOR))
        if result is None:  # whoever runs this file pools its states
            embedder, pooling = self._program.embedder, pooling_of(self._program.embedder)
            result = np.asarray(
                project(pooling, embedder.dense_params, pool(pooling.modes, outputs[STATES], texts))
            )
        return seconds, result.reshape(len(result), -1, result.shape[-1])


def _batch(features: Sequence[Feature]) -> UnlabelledBatch:
    return collate(features, max(feature.length for feature in features))


def _outputs(reader: Reader, params: Params, batch: UnlabelledBatch) -> tuple[Array, Array]:
    return reader.read(params, batch, Shown(batch.texts.rows))[1], reader.job.weights(batch) > 0
