"""Takes labelled examples through a fine-tuning task: to features, predictions and scores."""

import bisect
import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from structxl_jax.config.schema import FinetuneConfig
from structxl_jax.data.labelled.batches import padded_targets
from structxl_jax.data.labelled.examples import Examples, Prediction
from structxl_jax.data.labelled.features import Feature, FeatureSet
from structxl_jax.inference.runner import CACHED_TOKENS, BatchRunner, on_all_devices
from structxl_jax.models.functional import MASKED
from structxl_jax.tasks.compute import compute_for
from structxl_jax.tasks.finetuning import SequenceTask
from structxl_jax.tasks.kinds.kind import Found, Kind
from structxl_jax.tasks.thresholds import fitted_threshold
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.runs.state import Params

_BLOCK_ROWS, _FEWEST_BLOCK_ROWS, _BLOCK_OUTPUTS = 4096, 128, 1 << 19
_TOKENS_A_ROW = 512  # on an accelerator, longer rows come in smaller batches
_MOST_LISTED = 10  # probabilities in a prediction that is kept for scoring


class Scored(NamedTuple):
    scores: dict[str, Any]
    predictions: list[Prediction]  # of the main variant


class TaskRunner:
    def __init__(self, config: FinetuneConfig, kind: Kind, tokenizer: Tokenizer, vocab_size: int) -> None:
        self.config, self.kind, self.tokenizer = config, kind, tokenizer
        self.placement = Placement(config.execution)
        self.task = kind.new_task(config, vocab_size, compute_for(config, self.placement.platform))
        self._forward = on_all_devices(self.task.predict, self.placement)
        rows = self.placement.scoring_rows(config.train.batch_size)
        is_cpu = self.placement.platform == "cpu"
        tokens = CACHED_TOKENS * self.placement.device_count if is_cpu else rows * _TOKENS_A_ROW
        self._run = BatchRunner(config.data.length, rows, tokens, self.placement)

    @property
    def block_rows(self) -> int | None:
        """How many examples' outputs are held at once. None: all."""
        rows = max(_FEWEST_BLOCK_ROWS, min(_BLOCK_ROWS, _BLOCK_OUTPUTS // self.kind.head.outputs))
        return None if self.kind.needs_whole_set else rows

    def encode(self, examples: Examples, warn: bool = True) -> FeatureSet:
        encoded = self.kind.features(examples, self.tokenizer, self.config)
        if warn:
            encoded.cuts.warn(examples.name, self.kind.cure_for_cuts(self.config))
        return encoded

    def predict(self, params: Params, encoded: FeatureSet) -> list[Prediction]:
        return self.kind.predictions(encoded, self._found(params, encoded), self.config)

    def evaluate(self, params: Params, variants: Mapping[str, FeatureSet], fit: bool = False) -> Scored:
        """The first variant's scores have their plain names, and the others' start with their own."""
        (_, main), *others = variants.items()
        scored = self._scored(params, main, fit)
        for variant, encoded in others:
            own = self._scored(params, encoded, fit).scores
            scored.scores.update({f"{variant}_{name}": value for name, value in own.items()})
        return scored

    def _scored(self, params: Params, encoded: FeatureSet, fit: bool) -> Scored:
        fit = fit and bool(self.kind.threshold_key)
        top = self.config.task.top or (_MOST_LISTED if self.kind.head.outputs > _MOST_LISTED else 0)
        size = (None if fit else self.block_rows) or len(encoded.rows)
        predictions, sums = [], np.zeros(2)
        for start in range(0, len(encoded.rows), size):
            found = self._found(params, block := _part(encoded, start, start + size), with_losses=True)
            fitted: dict[str, Any] = self._fitted(block, found) if fit else {}
            task = dataclasses.replace(self.config.task, top=top, **fitted)
            predictions += self.kind.predictions(block, found, dataclasses.replace(self.config, task=task))
            sums += [sum(float(own.get(name, 0)) for own in found) for name in ("loss", "weight")]
        loss = {"loss": float(sums[0] / sums[1])} if sums[1] else {}
        return Scored(
            self.kind.score(encoded.rows, predictions) | fitted | loss | encoded.cuts.shares, predictions
        )

    def _fitted(self, encoded: FeatureSet, found: Found) -> dict[str, float]:
        key, task = self.kind.threshold_key, self.config.task
        curve = self.kind.threshold_scores(encoded, found, self.config)
        threshold = fitted_threshold(*curve, getattr(task, key), len(encoded.rows), task.threshold_slack)
        return {} if threshold is None else {key: threshold}

    def _read(self, params: Params, features: Sequence[Feature]) -> Found:
        forward, lengths = functools.partial(self._forward, params), [own.length for own in features]
        by_index = dict(self._run(forward, features, lengths, self.kind.collator(features)))
        return [by_index[index] for index in range(len(features))]

    def _found(self, params: Params, encoded: FeatureSet, with_losses: bool = False) -> Found:
        """Each window of a long text is read as a row, so no text needs a shape of its own."""
        features, task = encoded.features, self.task
        if not isinstance(task, SequenceTask) or all(own.windows == 1 for own in features):
            return self._read(params, features)
        windows = [own.with_windows(slice(n, n + 1)) for own in features for n in range(own.windows)]
        each = (own["logits"] for own in self._read(params, windows))
        logits_BC = np.array(
            [_pooled(task, np.array(list(itertools.islice(each, own.windows)))) for own in features]
        )
        if not with_losses:
            return [{"logits": own} for own in logits_BC]
        loss_B = task.losses_of(logits_BC, padded_targets(features))
        return [
            {"logits": own, "loss": loss, "weight": np.ones(())}
            for own, loss in zip(logits_BC, loss_B, strict=True)
        ]


def _pooled(task: SequenceTask, logits_WC: np.ndarray) -> np.ndarray:
    present_WC = logits_WC > MASKED  # an option may have fewer windows than another, or be none at all
    return np.where(present_WC.any(axis=0), task.pooled(logits_WC, present_WC), MASKED).astype(np.float32)


def _part(encoded: FeatureSet, start: int, stop: int) -> FeatureSet:
    first, last = (
        bisect.bisect_left(encoded.features, n, key=lambda own: own.example) for n in (start, stop)
    )
    features = [own._replace(example=own.example - start) for own in encoded.features[first:last]]
    return FeatureSet(encoded.rows[start:stop], features, encoded.cuts)
