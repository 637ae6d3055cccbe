"""Any number of labels an example."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from structxl_jax.config.schema import FinetuneConfig
from structxl_jax.data.labelled import class_names
from structxl_jax.data.labelled.cells import labels_in
from structxl_jax.data.labelled.class_names import ClassNumbers
from structxl_jax.data.labelled.examples import Example, Examples, Head, Prediction
from structxl_jax.data.labelled.features import Feature, FeatureSet
from structxl_jax.data.labelled.label_sets import label_sets
from structxl_jax.data.labelled.own_labels import SeveralLabels
from structxl_jax.data.labelled.prediction_files import read_predictions
from structxl_jax.data.labelled.records import Record
from structxl_jax.errors import InputError
from structxl_jax.tasks import metrics
from structxl_jax.tasks.finetuning import SequenceTask
from structxl_jax.tasks.kinds import kind
from structxl_jax.tasks.kinds.kind import Found, Kind, Scores

_PROBLEM_TYPE = "multi_label_classification"
_USUAL_MOST = 8  # Every target has at least this size, so that few shapes are compiled.
_THRESHOLDS = np.arange(1, 100) / 100


class LabelsTask(SequenceTask):
    """A target lists its labels' numbers, counted from 1."""

    pools_by_max = True  # a label that one window has is the text's

    def _loss(self, logits_BC: Array, target_BT: Array) -> Array:
        has_BC = (target_BT[:, :, None] == jnp.arange(1, logits_BC.shape[1] + 1)).any(axis=1)
        weight_BC = jnp.where(has_BC, jnp.asarray(self.head.weights or 1.0), 1.0)
        return (weight_BC * optax.sigmoid_binary_cross_entropy(logits_BC, has_BC)).mean(axis=1)


class Labels(SeveralLabels, Kind):
    name, task, score_names = "labels", LabelsTask, ("micro_f1", "f1", "precision", "recall", "exact_match")
    threshold_key = "threshold"

    def head_for(self, examples: Examples, target: str, training: bool = True) -> Head:
        if not (counts := self._counts(examples)):
            raise InputError(f"{examples.name}: no example has a label. Check data.label_column.")
        if training:
            class_names.announce(counts, "labels")
        return examples.head(self.name, counts)

    def class_weights(self, examples: Examples, given: str) -> Sequence[float]:
        """Of a label's own examples. Balanced, they weigh as much as all the others."""
        counts = self._counts(examples)
        balanced = [max(len(examples.rows) - count, 1) / count for count in counts.values()]
        return class_names.class_weights(counts, given, balanced)

    def _counts(self, examples: Examples) -> dict[str, int]:
        return class_names.counted(label for row in examples.rows for label in row.label)

    def targets(self, rows: Sequence[Example]) -> Sequence[Any]:
        number_of = ClassNumbers(self.head.labels)
        return [
            sorted(number_of(label, row) + 1 for label in row.label) + [0] * (_USUAL_MOST - len(row.label))
            for row in rows
        ]

    def threshold_scores(
        self, encoded: FeatureSet, found: Found, config: FinetuneConfig
    ) -> tuple[np.ndarray, np.ndarray]:
        """Micro F1."""
        said, right, gold = np.zeros(len(_THRESHOLDS)), np.zeros(len(_THRESHOLDS)), 0
        for feature, own in zip(encoded.features, found, strict=True):
            is_said_CT = _probabilities(own)[:, None] >= _THRESHOLDS
            numbers = [int(number) - 1 for number in np.ravel(feature.target) if number]
            said, right = said + is_said_CT.sum(axis=0), right + is_said_CT[numbers].sum(axis=0)
            gold += len(numbers)
        return _THRESHOLDS, 2 * right / np.maximum(said + gold, 1)

    def predictions(self, encoded: FeatureSet, found: Found, config: FinetuneConfig) -> list[Prediction]:
        names, task = self.head.labels, config.task
        return [
            {"id": row.id, "prediction": [names[number] for number in np.flatnonzero(own >= task.threshold)]}
            | kind.listed(names, own, task.top)
            for row, own in zip(encoded.rows, map(_probabilities, found), strict=True)
        ]

    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        return self.score_records(read_predictions(name, examples), examples)

    def score_records(self, records: Sequence[Record], examples: Examples) -> dict[str, Any]:
        said = [Example(own.place, 0, (), labels_in(own, ["prediction"])) for own in records]
        sets, labels = label_sets(said, self.head.labels), self.head.labels
        each = [row._replace(label=label) for row, own in zip(said, sets, strict=True) for label in own]
        number_of = ClassNumbers(labels)
        unknown = [row for row in each if number_of.find(row.label) is None]
        known = (*labels, *class_names.unseen_classes(unknown, len(each), labels))
        names = class_names.spellings((row.label for row in each), known)
        return self.score(examples.rows, [{"prediction": [names[label] for label in own]} for own in sets])

    def measure(self, rows: Sequence[Example], predictions: Sequence[Prediction]) -> Scores:
        gold, said = [set(row.label) for row in rows], [set(own["prediction"]) for own in predictions]
        counts = metrics.LabelCounts.of(gold, said, lambda label: label)
        overall = counts.overall
        exact = np.mean([left == right for left, right in zip(gold, said, strict=True)])
        shares = overall | {"micro_f1": overall["f1"], "f1": counts.mean_f1, "exact_match": float(exact)}
        return shares, {"by_label": counts.by_label}

    def started(self, fresh: Mapping[str, Any], features: Sequence[Feature]) -> Mapping[str, Any]:
        """Each label starts at its odds. Left to learn that most are absent, the encoder stops reading."""
        if "classifier" not in fresh:
            return fresh
        numbers = np.concatenate([np.ravel(own.target) for own in features]).astype(int)
        count_C = np.bincount(numbers, minlength=self.head.outputs + 1)[1:]
        odds_C = np.multiply(self.head.weights or 1.0, count_C) + 1
        bias_C = np.log(odds_C / (len(features) - count_C + 1), dtype=np.float32)
        return {**fresh, "classifier": {**fresh["classifier"], "bias": bias_C}}

    def inherited(self, params: Mapping[str, Any], trained: Head) -> Mapping[str, Any]:
        return kind.reordered(params, trained, self.head)

    @staticmethod
    def transformers_config(head: Head) -> dict[str, Any]:
        return kind.labels_config(head.labels) | {"problem_type": _PROBLEM_TYPE}

    @classmethod
    def released_head(cls, params: Mapping[str, Any], config: Mapping[str, Any]) -> Head | None:
        is_one = config.get("problem_type") == _PROBLEM_TYPE and kind.classifier_outputs(params)
        return Head(cls.name, kind.released_labels(params, config)) if is_one else None


def _probabilities(found: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -found["logits"].astype(np.float64)))
