"""Any number of labels an example."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from structxl_jax.data.labelled import class_names, labels
from structxl_jax.data.labelled.cells import labels_in
from structxl_jax.data.labelled.class_names import ClassNumbers
from structxl_jax.data.labelled.examples import Example, Examples, Head, Prediction
from structxl_jax.data.labelled.features import Feature, FeatureSet
from structxl_jax.data.labelled.label_sets import label_sets
from structxl_jax.data.labelled.prediction_files import read_predictions
from structxl_jax.data.labelled.records import Record
from structxl_jax.errors import InputError
from structxl_jax.tasks import metrics
from structxl_jax.tasks.agreement import Agreement, same_labels
from structxl_jax.tasks.base import Outputs, Scores, head_labels, labels_config, reordered_classifier
from structxl_jax.tasks.sequence import SequenceTask, classifier_outputs, listed_probabilities
from structxl_jax.training.runs.state import Params

_PROBLEM_TYPE = "multi_label_classification"
_LEAST_TARGET_SIZE = 8  # so that few shapes are compiled
_THRESHOLDS = np.arange(1, 100) / 100


class Labels(SequenceTask):
    """An example's label is a tuple of names. Its target lists their numbers, counted from 1."""

    name, title, config_targets = "labels", "several labels an example (task.target=labels)", ("labels",)
    config_keys = "data.long_text data.label_names data.label_separator task.top task.threshold"
    score_names = ("micro_f1", "f1", "precision", "recall", "exact_match")
    threshold_key = "threshold"
    pools_by_max = True  # a label that one window has is the text's

    def find_label(self, wanted: Sequence[str], names: Sequence[str]) -> str:
        return labels.find_label_columns(wanted, names)

    def key_for_unread(self, name: str, cells: Sequence[Any]) -> str:
        return "" if labels.are_verdicts(cells) else super().key_for_unread(name, cells)

    def example(self, plain: Example, record: Record, label_column: str) -> Example:
        label = labels.label_cell(record, label_column, plain.texts, self.data)
        return super().example(plain, record, "")._replace(label=label)

    def checked(self, examples: Examples) -> Examples:
        return labels.with_label_sets(examples, self.head.labels or labels.given_names(self.data), self.data)

    def head_for(self, examples: Examples, training: bool = True) -> Head:
        if not (counts := _counts(examples)):
            raise InputError(f"{examples.name}: no example has a label. Check data.label_column.")
        if training:
            class_names.announce(counts, "labels")
        return examples.head(self.name, counts)

    def class_weights(self, examples: Examples) -> Sequence[float]:
        """The weight of the examples that have a label. Balanced, they weigh as much as all that lack it."""
        counts = _counts(examples)
        balanced = [max(len(examples.rows) - count, 1) / count for count in counts.values()]
        return class_names.class_weights(counts, self.config.class_weights, balanced)

    def targets(self, examples: Sequence[Example]) -> Sequence[Any]:
        number_of = ClassNumbers(self.head.labels)
        return [
            sorted(number_of(label, example) + 1 for label in example.label)
            + [0] * (_LEAST_TARGET_SIZE - len(example.label))
            for example in examples
        ]

    def inherited_head(self, params: Params, trained: Head) -> Params:
        return reordered_classifier(params, trained, self.head)

    def started_head(self, fresh: Params, features: Sequence[Feature]) -> Params:
        """Each bias starts at its label's log odds. Otherwise the encoder first learns to ignore the text."""
        if "classifier" not in fresh:
            return fresh
        numbers = np.concatenate([np.ravel(feature.target) for feature in features]).astype(int)
        count_C = np.bincount(numbers, minlength=self.head.outputs + 1)[1:]
        odds_C = np.multiply(self.head.weights or 1.0, count_C) + 1
        bias_C = np.log(odds_C / (len(features) - count_C + 1), dtype=np.float32)
        return {**fresh, "classifier": {**fresh["classifier"], "bias": bias_C}}

    def loss(self, logits_BC: Array, target_BT: Array) -> Array:
        has_BC = (target_BT[:, :, None] == jnp.arange(1, logits_BC.shape[1] + 1)).any(axis=1)
        weight_BC = jnp.where(has_BC, jnp.asarray(self.head.weights or 1.0), 1.0)
        return (weight_BC * optax.sigmoid_binary_cross_entropy(logits_BC, has_BC)).mean(axis=1)

    def predictions(self, encoded: FeatureSet, outputs: Outputs) -> list[Prediction]:
        names, threshold = self.head.labels, self.config.threshold
        return [
            {"id": example.id, "prediction": [names[n] for n in np.flatnonzero(probability_C >= threshold)]}
            | listed_probabilities(names, probability_C, self.config.top)
            for example, probability_C in zip(encoded.examples, map(_probabilities, outputs), strict=True)
        ]

    @property
    def agreement(self) -> Agreement:
        return same_labels(self.config.threshold)

    def threshold_scores(self, encoded: FeatureSet, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """Micro F1."""
        predicted_T, right_T, gold = np.zeros(len(_THRESHOLDS)), np.zeros(len(_THRESHOLDS)), 0
        for feature, output in zip(encoded.features, outputs, strict=True):
            is_predicted_CT = _probabilities(output)[:, None] >= _THRESHOLDS
            numbers = [int(number) - 1 for number in np.ravel(feature.target) if number]
            predicted_T += is_predicted_CT.sum(axis=0)
            right_T += is_predicted_CT[numbers].sum(axis=0)
            gold += len(numbers)
        return _THRESHOLDS, 2 * right_T / np.maximum(predicted_T + gold, 1)

    def raw_scores(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scores:
        gold = [set(example.label) for example in examples]
        predicted = [set(prediction["prediction"]) for prediction in predictions]
        counts = metrics.LabelCounts.of(gold, predicted, lambda label: label)
        overall = counts.overall
        exact = np.mean([left == right for left, right in zip(gold, predicted, strict=True)])
        shares = overall | {"micro_f1": overall["f1"], "f1": counts.mean_f1, "exact_match": float(exact)}
        return shares, {"by_label": counts.by_label}

    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        return self.score_records(read_predictions(name, examples), examples)

    def score_records(self, records: Sequence[Record], examples: Examples) -> dict[str, Any]:
        cells = [Example(record.place, 0, (), labels_in(record, ["prediction"])) for record in records]
        sets, number_of = label_sets(cells, self.head.labels), ClassNumbers(self.head.labels)
        each = [
            cell._replace(label=label) for cell, listed in zip(cells, sets, strict=True) for label in listed
        ]
        unknown = [example for example in each if number_of.find(example.label) is None]
        known = (*self.head.labels, *class_names.unseen_classes(unknown, len(each), self.head.labels))
        names = class_names.spellings((example.label for example in each), known)
        return self.score(
            examples.rows, [{"prediction": [names[label] for label in listed]} for listed in sets]
        )

    @staticmethod
    def transformers_config(head: Head) -> dict[str, Any]:
        return labels_config(head.labels) | {"problem_type": _PROBLEM_TYPE}

    @classmethod
    def released_head(cls, params: Params, config: Mapping[str, Any]) -> Head | None:
        is_one = config.get("problem_type") == _PROBLEM_TYPE and classifier_outputs(params)
        return Head(cls.name, head_labels(params, config)) if is_one else None


def _counts(examples: Examples) -> dict[str, int]:
    return class_names.counted(label for example in examples.rows for label in example.label)


def _probabilities(output: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -output["logits"].astype(np.float64)))
