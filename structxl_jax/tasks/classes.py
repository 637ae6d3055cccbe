"""One class an example."""

import collections
import functools
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from structxl_jax.data.labelled import class_names, labels
from structxl_jax.data.labelled.cells import list_in
from structxl_jax.data.labelled.class_names import ClassNumbers, canonical
from structxl_jax.data.labelled.examples import Example, Examples, Head, Prediction
from structxl_jax.data.labelled.features import FeatureSet
from structxl_jax.data.labelled.numbers import hold_fractions
from structxl_jax.data.labelled.prediction_files import (
    predicted_labels,
    read_predicted_labels,
    read_predictions,
)
from structxl_jax.data.labelled.records import Record
from structxl_jax.errors import InputError
from structxl_jax.tasks import metrics
from structxl_jax.tasks.base import (
    Outputs,
    Scores,
    cross_entropy,
    head_labels,
    labels_config,
    reordered_classifier,
)
from structxl_jax.tasks.frozen import FrozenEncoder, fit_logistic
from structxl_jax.tasks.labels import Labels
from structxl_jax.tasks.number import Number
from structxl_jax.tasks.sequence import SequenceTask, classifier_outputs, listed_probabilities
from structxl_jax.training.runs.health import guesses
from structxl_jax.training.runs.state import Params

logger = logging.getLogger(__name__)

_FRACTION = re.compile(r"-?\d*[.,]\d+([eE][-+]?\d+)?")


class Classes(SequenceTask):
    """With task.target=auto, the data may turn out to be for `Labels` or for `Number`."""

    name, title, config_targets = "classification", "classes", ("classes",)
    config_keys = "data.long_text data.label_names task.top"

    def find_label(self, wanted: Sequence[str], names: Sequence[str]) -> str:
        return labels.find_label_columns(wanted, names)

    def key_for_unread(self, name: str, cells: Sequence[Any]) -> str:
        return "" if labels.are_verdicts(cells) else super().key_for_unread(name, cells)

    def example(self, plain: Example, record: Record, label_column: str) -> Example:
        if self.benchmark.labels:
            return super().example(plain, record, label_column)
        label = labels.label_cell(record, label_column, plain.texts, self.data, self._known)
        return super().example(plain, record, "")._replace(label=label)

    def checked(self, examples: Examples) -> Examples:
        if self.benchmark.labels:  # fixed, so there is nothing to find out
            return examples
        may_be_other = self.config.target == "auto" and not self.head.labels
        return labels.with_classes(examples, self._known, self.data, may_be_other)

    @property
    def _known(self) -> Sequence[str]:
        return self.head.labels or labels.given_names(self.data)

    @functools.cached_property
    def _number_of(self) -> ClassNumbers:
        return ClassNumbers(self.head.labels)

    def with_head_names(self, examples: Examples) -> Examples:
        return class_names.with_label_names(examples, self.head.labels)

    def stratum(self, example: Example) -> str:
        return str(self._number_of.find(example.label))

    def head_for(self, examples: Examples, training: bool = True) -> Head:
        if self.benchmark.labels:
            return examples.head(self.name, self.benchmark.labels)
        if isinstance(examples.rows[0].label, tuple):
            logger.info("Examples have several labels each. task.target=classes overrules that.")
            return Labels(self.config, self.head).head_for(examples, training)
        if self.config.target == "auto" and hold_fractions(examples.rows):
            logger.info(
                "The labels hold fractions, so this is regression. task.target=classes overrules that."
            )
            return Number(self.config, self.head).head_for(examples, training)
        if training:
            return examples.head(
                self.name, class_names.class_counts(examples, self.config.target == "classes")
            )
        return examples.head(self.name, class_names.counted(example.label for example in examples.rows))

    def class_weights(self, examples: Examples) -> Sequence[float]:
        """Scaled so that the mean example weighs 1, and the loss keeps its size."""
        count_C = np.bincount(self.targets(examples.rows), minlength=len(self.head.labels))
        counts = dict(zip(self.head.labels, count_C.tolist(), strict=True))
        balanced = (1 / np.maximum(count_C, 1)).tolist()
        weight_C = np.array(class_names.class_weights(counts, self.config.class_weights, balanced))
        return (weight_C * count_C.sum() / (weight_C @ count_C)).tolist()

    def targets(self, examples: Sequence[Example]) -> Sequence[Any]:
        return [self._number_of(example.label, example) for example in examples]

    def inherited_head(self, params: Params, trained: Head) -> Params:
        return reordered_classifier(params, trained, self.head)

    def loss(self, logits_BC: Array, target_BT: Array) -> Array:
        loss_B, weights = cross_entropy(logits_BC, target_BT[:, 0]), self.head.weights
        return loss_B * jnp.asarray(weights)[target_BT[:, 0].astype(int)] if weights else loss_B

    def predictions(self, encoded: FeatureSet, outputs: Outputs) -> list[Prediction]:
        return [
            most_probable(example, output["logits"], self.head.labels, self.config.top)
            for example, output in zip(encoded.examples, outputs, strict=True)
        ]

    def raw_scores(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scores:
        names, gold = self.head.labels, self.targets(examples)
        predicted = self.targets(with_predicted_labels(examples, predictions))
        shares = metrics.class_metrics(gold, predicted, len(names))
        if self.benchmark.labels:  # GLUE's F1 is that of the positive class
            shares["f1"] = shares["last_f1"]
        confusion: dict[str, dict[str, int]] = {}  # without its zeros, since there may be many classes
        for (true, chosen), count in sorted(collections.Counter(zip(gold, predicted, strict=True)).items()):
            confusion.setdefault(names[true], {})[names[chosen]] = count
        counts = metrics.LabelCounts.of(zip(gold), zip(predicted), names.__getitem__)
        return shares, {"by_label": counts.by_label, "confusion": confusion}

    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        """The model may know classes that this set lacks, or predict several labels or numbers."""
        if self.benchmark.labels:
            return score_labels(self, examples, read_predicted_labels(name, examples, self.benchmark))
        records, names = read_predictions(name, examples), self.head.labels
        is_auto = self.config.target == "auto"
        if is_auto and any(_lists_labels(record.fields["prediction"], names) for record in records):
            as_sets = examples._replace(
                rows=[example._replace(label=(example.label,)) for example in examples.rows]
            )
            return Labels(self.config, examples.head(Labels.name, names)).score_records(records, as_sets)
        predicted = predicted_labels(records, examples)
        unknown = [example for example in predicted if self._number_of.find(example.label) is None]
        fraction = next(
            (example for example in unknown if _FRACTION.fullmatch(canonical(example.label))), None
        )
        if fraction and all(label.lstrip("-").isdecimal() for label in names):
            if is_auto and not set(names) <= {"0", "1"}:  # beside 0 and 1, fractions may be probabilities
                return Number(self.config, Head(Number.name)).score_file(name, examples)
            raise InputError(
                f"{fraction.place}: the prediction {fraction.label} is a fraction, and the labels are "
                "classes. Predict a class, or score numbers with --config.task.target=number."
            )
        others = class_names.unseen_classes(unknown, len(predicted), names)
        return score_labels(replace(self, head=Head(self.name, (*names, *others))), examples, predicted)

    def frozen_scorer(self, train: Examples, dev: Examples) -> Callable[[FrozenEncoder], dict[str, Any]]:
        """Logistic regression on the mean state of each of an example's texts."""

        def scores(encoder: FrozenEncoder) -> dict[str, Any]:
            def vectors(examples: Examples) -> np.ndarray:
                columns = zip(*(example.texts for example in examples.rows), strict=True)
                return np.hstack([encoder.embed(texts, pooling="mean") for texts in columns])

            classify = fit_logistic(vectors(train), [example.label for example in train.rows])
            return self.score(dev.rows, [{"prediction": label} for label in classify(vectors(dev))])

        return scores

    def warn_if_guessing(self, examples: Sequence[Example], scores: Mapping[str, Any]) -> None:
        if warning := guesses(scores["accuracy"], self.targets(examples)):
            logger.warning("%s", warning)

    @staticmethod
    def transformers_config(head: Head) -> dict[str, Any]:
        return labels_config(head.labels) | {"problem_type": "single_label_classification"}

    @classmethod
    def released_head(cls, params: Params, config: Mapping[str, Any]) -> Head | None:
        return Head(cls.name, head_labels(params, config)) if classifier_outputs(params) > 1 else None


def most_probable(example: Example, logits_C: np.ndarray, names: Sequence[str], top: int) -> Prediction:
    weights = np.exp(logits_C[: len(names)].astype(np.float64) - logits_C.max())
    chosen = {"id": example.id, "prediction": names[int(weights.argmax())]}
    return chosen | listed_probabilities(names, weights / weights.sum(), top)


def with_predicted_labels(examples: Sequence[Example], predictions: Sequence[Prediction]) -> list[Example]:
    pairs = zip(examples, predictions, strict=True)
    return [example._replace(label=prediction["prediction"]) for example, prediction in pairs]


def score_labels(task: SequenceTask, examples: Examples, predicted: Sequence[Example]) -> dict[str, Any]:
    task.targets(predicted)  # so that an unknown label is reported with its line in the predictions
    return task.score(examples.rows, [{"prediction": example.label} for example in predicted])


def _lists_labels(prediction: Any, names: Sequence[str]) -> bool:
    is_joined = isinstance(prediction, str) and (
        not prediction or ("|" in prediction and prediction not in names)
    )
    return is_joined or isinstance(list_in(prediction), list)
