"""The predictor: takes examples through a fine-tuned model, to predictions and scores."""

import bisect
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from structxl_jax.config.schema import FinetuneConfig
from structxl_jax.data.labelled.benchmarks import benchmark_named
from structxl_jax.data.labelled.examples import Examples, Head, Prediction
from structxl_jax.data.labelled.features import Cuts, Feature, FeatureSet
from structxl_jax.data.labelled.reader import read_blocks, to_examples
from structxl_jax.data.labelled.records import Record
from structxl_jax.errors import InputError
from structxl_jax.inference.batching import Batcher, for_inference
from structxl_jax.interop.families.family import TASK_HEADS
from structxl_jax.interop.model import LoadedModel
from structxl_jax.interop.task_heads import head_of
from structxl_jax.tasks.base import FinetuningTask, Outputs
from structxl_jax.tasks.compute import for_prediction
from structxl_jax.tasks.metrics import fitted_threshold
from structxl_jax.tasks.registry import TASKS, task_for
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.runs.state import Params

logger = logging.getLogger(__name__)

# Examples are predicted a block at a time, so that a large file or a wide head needs little memory.
_MOST_BLOCK_EXAMPLES, _FEWEST_BLOCK_EXAMPLES, _BLOCK_OUTPUTS = 4096, 128, 1 << 19
_MOST_LISTED = 10  # probabilities in a prediction that is kept for scoring


class Scored(NamedTuple):
    scores: dict[str, Any]
    predictions: list[Prediction]  # of the main variant


@dataclass(frozen=True)
class Predictor:
    task: FinetuningTask
    tokenizer: Tokenizer
    placement: Placement
    batch_size: int  # of training, which limits the rows that a CPU scores at once
    params: Params = field(default_factory=dict)

    @classmethod
    def of(cls, model: LoadedModel, config: FinetuneConfig) -> "Predictor":
        head, placement = (
            _head_for_benchmark(head_of(model), config.task.name, model.name),
            Placement(config.execution),
        )
        task = task_for(config.task, head).for_model(
            config, model.vocab_size, model.embedder, placement.platform
        )
        params = {
            name: tree for name, tree in model.params.items() if name in ("encoder", "pooler", *TASK_HEADS)
        }
        return cls(
            task, model.tokenizer, placement, config.train.batch_size, for_inference(params, placement)
        )

    def encode(self, examples: Examples, warn: bool = True) -> FeatureSet:
        encoded = self.task.features(examples, self.tokenizer)
        if warn:
            encoded.cuts.warn(examples.name, self.task.advice_for_cuts)
        return encoded

    def outputs(self, encoded: FeatureSet, with_losses: bool = False) -> Outputs:
        placement = self.placement
        task = replace(self.task, compute=for_prediction(self.task.compute, placement.execution))

        def through_model(features: Sequence[Feature]) -> Outputs:
            texts = max((len(feature.rows) for feature in features), default=1)
            batcher = Batcher(task.data.length, placement.scoring_rows(self.batch_size), placement, texts)
            lengths = [feature.length for feature in features]
            by_index = dict(
                batcher(type(task).predict, task, self.params, features, lengths, task.collator(features))
            )
            return [by_index[index] for index in range(len(features))]

        return task.outputs(encoded.features, through_model, with_losses)

    def predict(self, encoded: FeatureSet) -> list[Prediction]:
        return self.task.predictions(encoded, self.outputs(encoded))

    def predict_file(
        self, name: str, keep_columns: bool, cuts: Cuts
    ) -> Iterator[tuple[Examples, list[Prediction]]]:
        """A block at a time. What was cut is added to `cuts`."""
        finder = replace(self.task.column_finder(self.task.data), keeps_cells=keep_columns)
        for examples in read_blocks(name, finder, False, self._block_size):
            encoded = self.encode(self.task.with_corpus(examples), warn=False)
            cuts += encoded.cuts
            yield examples, self.predict(encoded)
        cuts.warn(name, self.task.advice_for_cuts)

    def predict_records(self, records: Sequence[Mapping[str, Any]]) -> list[Prediction]:
        placed = [Record(f"examples[{index}]", fields) for index, fields in enumerate(records)]
        examples = to_examples("examples", placed, self.task.column_finder(self.task.data), labelled=False)
        return self.predict(self.encode(examples)) if records else []

    def evaluate(self, variants: Mapping[str, FeatureSet], fitting: bool = False) -> Scored:
        """The first variant's scores have their plain names, and the others' start with the variant's.

        `fitting` lets the set choose the threshold or the temperature that the task asks for.
        """
        (_, main), *others = variants.items()
        scored = self.scored(main, fitting)
        for variant, encoded in others:
            scores = self.scored(encoded, fitting).scores
            scored.scores.update({f"{variant}_{name}": value for name, value in scores.items()})
        return scored

    def scored(self, encoded: FeatureSet, fitting: bool, known: Outputs | None = None) -> Scored:
        """`known` are the set's outputs, if other models have computed them."""
        task, config = self.task, self.task.config
        fits_threshold = fitting and config.fit_threshold and bool(task.threshold_key)
        calibrates = fitting and config.calibrate and task.calibrates
        top = config.top or (_MOST_LISTED if task.head.outputs > _MOST_LISTED else 0)
        size = (None if fits_threshold or calibrates or known else self._block_size) or len(encoded.examples)
        predictions, sums = [], np.zeros(2)
        for start in range(0, len(encoded.examples), size):
            block = _part(encoded, start, start + size)
            outputs = known or self.outputs(block, with_losses=True)
            outputs, calibration = task.calibrated(block, outputs) if calibrates else (outputs, {})
            fitted: dict[str, Any] = self._fitted_threshold(block, outputs) if fits_threshold else {}
            predictions += replace(task, config=replace(config, top=top, **fitted)).predictions(
                block, outputs
            )
            sums += [sum(float(output.get(name, 0)) for output in outputs) for name in ("loss", "weight")]
        loss = {"loss": float(sums[0] / sums[1])} if sums[1] else {}
        scores = task.score(encoded.examples, predictions) | fitted | calibration | loss
        return Scored(scores | encoded.cuts.shares, predictions)

    @property
    def _block_size(self) -> int | None:
        """How many examples' outputs are held at once. None: all."""
        size = max(
            _FEWEST_BLOCK_EXAMPLES, min(_MOST_BLOCK_EXAMPLES, _BLOCK_OUTPUTS // self.task.head.outputs)
        )
        return None if self.task.needs_whole_set else size

    def _fitted_threshold(self, encoded: FeatureSet, outputs: Outputs) -> dict[str, float]:
        key, config = self.task.threshold_key, self.task.config
        curve = self.task.threshold_scores(encoded, outputs)
        threshold = fitted_threshold(
            *curve, getattr(config, key), len(encoded.examples), config.threshold_slack
        )
        return {} if threshold is None else {key: threshold}


def _part(encoded: FeatureSet, start: int, stop: int) -> FeatureSet:
    first, last = (
        bisect.bisect_left(encoded.features, index, key=lambda feature: feature.example)
        for index in (start, stop)
    )
    features = [feature._replace(example=feature.example - start) for feature in encoded.features[first:last]]
    return FeatureSet(encoded.examples[start:stop], features, encoded.cuts)


def _head_for_benchmark(head: Head, name: str, model_name: str) -> Head:
    """The model's head in the benchmark's terms. A head that does not suit the benchmark is refused."""
    benchmark = benchmark_named(name)
    if TASKS[benchmark.head].predicts_one_number and TASKS[head.name].predicts_one_number:
        return replace(head, name=benchmark.head)
    if head.name not in (benchmark.head, *benchmark.other_heads.values()):
        raise InputError(
            f"{model_name} has a head for {head.name}, and {name} needs one for {benchmark.head}. "
            f"Give another --config, or train one with `structxl finetune --config {name}`."
        )
    if not benchmark.labels:
        return head
    lowered = tuple(label.lower() for label in head.labels)
    if set(lowered) == set(benchmark.labels):
        return replace(head, labels=lowered)
    is_numbered = lowered[0] == "label_0" or benchmark.labels[0] == "0" or benchmark.has_usual_order
    if head.label_column or len(lowered) != len(benchmark.labels) or not is_numbered:
        raise InputError(
            f"{model_name} has the classes {', '.join(head.labels[:20])}, and {name} has "
            f"{', '.join(benchmark.labels)}. Use --config classify, or another model."
        )
    logger.info(
        "The model's classes %s are taken to mean %s.", ", ".join(head.labels), ", ".join(benchmark.labels)
    )
    return replace(head, labels=benchmark.labels)
