"""One class an example."""

import collections
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from structxl_jax.config.schema import FinetuneConfig
from structxl_jax.data.labelled import class_names
from structxl_jax.data.labelled.cells import list_in
from structxl_jax.data.labelled.class_names import ClassNumbers, canonical
from structxl_jax.data.labelled.examples import Example, Examples, Head, Prediction
from structxl_jax.data.labelled.features import FeatureSet
from structxl_jax.data.labelled.numbers import hold_fractions
from structxl_jax.data.labelled.own_labels import OneLabel
from structxl_jax.data.labelled.prediction_files import (
    predicted_labels,
    read_predicted_labels,
    read_predictions,
)
from structxl_jax.data.labelled.records import Record
from structxl_jax.data.labelled.schema import Schema
from structxl_jax.errors import InputError
from structxl_jax.tasks import metrics
from structxl_jax.tasks.kinds import kind
from structxl_jax.tasks.kinds.kind import Found, Kind, Scores
from structxl_jax.tasks.kinds.labels import Labels
from structxl_jax.tasks.kinds.number import Number

logger = logging.getLogger(__name__)

_FRACTION = re.compile(r"-?\d*[.,]\d+([eE][-+]?\d+)?")


class OneOfSeveral(Kind):
    """What classes and multiple choice share."""

    def names(self, example: Example) -> Sequence[str]:
        return self.head.labels

    def predictions(self, encoded: FeatureSet, found: Found, config: FinetuneConfig) -> list[Prediction]:
        return [
            _chosen(row, own["logits"].astype(np.float64), self.names(row), config.task.top)
            for row, own in zip(encoded.rows, found, strict=True)
        ]

    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        return self._score_said(examples, read_predicted_labels(name, examples, self.benchmark))

    def _score_said(self, examples: Examples, said: Sequence[Example]) -> dict[str, Any]:
        self.targets(said)  # so that a wrong one is named by its own line
        return self.score(examples.rows, [{"prediction": row.label} for row in said])

    def measure(self, rows: Sequence[Example], predictions: Sequence[Prediction]) -> Scores:
        said = [row._replace(label=own["prediction"]) for row, own in zip(rows, predictions, strict=True)]
        gold, chosen = np.array(self.targets(rows)), np.array(self.targets(said))
        shares = metrics.class_metrics(gold, chosen, len(self.head.labels) or max(*gold, *chosen) + 1)
        shares["f1"] = shares["last_f1" if self.benchmark.labels else "f1"]
        is_right, groups = gold == chosen, np.array([row.group for row in rows])
        levels = sorted(set(groups.tolist()) - {""})
        return shares, {f"{own}_accuracy": 100 * float(is_right[groups == own].mean()) for own in levels}


class Classes(OneLabel, OneOfSeveral):
    name, has_one_class = "classification", True

    def example(self, plain: Example, record: Record, label_column: str) -> Example:
        read = Schema.example if self.benchmark.labels else OneLabel.example
        return read(self, plain, record, label_column)

    def checked(self, examples: Examples) -> Examples:
        """A benchmark's classes are fixed, so there is nothing to find out."""
        return examples if self.benchmark.labels else super().checked(examples)

    def stratum(self, example: Example) -> str:
        return str(ClassNumbers(self.head.labels).find(example.label))

    def head_for(self, examples: Examples, target: str, training: bool = True) -> Head:
        if self.benchmark.labels:
            return examples.head(self.name, self.benchmark.labels)
        if isinstance(examples.rows[0].label, tuple):
            logger.info("Examples have several labels. --config.task.target=classes overrules that.")
            return Labels(self.benchmark, self.head).head_for(examples, target, training)
        if target == "auto" and hold_fractions(examples.rows):
            logger.info("The labels hold fractions, so this is regression. task.target overrules that.")
            return Number(self.benchmark, self.head).head_for(examples, target, training)
        if training:
            return examples.head(self.name, class_names.class_counts(examples, target == "classes"))
        return examples.head(self.name, class_names.counted(row.label for row in examples.rows))

    def class_weights(self, examples: Examples, given: str) -> Sequence[float]:
        """The mean example weighs 1, so that the loss keeps its size."""
        count_C = np.bincount(self.targets(examples.rows), minlength=len(self.head.labels))
        counts = dict(zip(self.head.labels, count_C.tolist(), strict=True))
        weight_C = np.array(class_names.class_weights(counts, given, (1 / np.maximum(count_C, 1)).tolist()))
        return (weight_C * count_C.sum() / (weight_C @ count_C)).tolist()

    def targets(self, rows: Sequence[Example]) -> Sequence[Any]:
        number_of = ClassNumbers(self.head.labels)
        return [number_of(row.label, row) for row in rows]

    def measure(self, rows: Sequence[Example], predictions: Sequence[Prediction]) -> Scores:
        shares, extras = super().measure(rows, predictions)
        labels, number_of = self.head.labels, ClassNumbers(self.head.labels)
        said = [number_of(own["prediction"], row) for row, own in zip(rows, predictions, strict=True)]
        confusion: dict[str, dict[str, int]] = collections.defaultdict(
            dict
        )  # without its zeros, for many classes' sake
        gold = self.targets(rows)
        for (true, own), count in sorted(collections.Counter(zip(gold, said, strict=True)).items()):
            confusion[labels[true]][labels[own]] = count
        counts = metrics.LabelCounts.of(zip(gold), zip(said), labels.__getitem__)
        return shares, extras | {"by_label": counts.by_label, "confusion": dict(confusion)}

    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        """The model may know classes that this set lacks, or predict several labels or numbers."""
        if self.benchmark.labels:
            return super().score_file(name, examples)
        records, labels = read_predictions(name, examples), self.head.labels
        if self.target == "auto" and any(_lists_labels(own.fields["prediction"], labels) for own in records):
            several = examples._replace(rows=[row._replace(label=(row.label,)) for row in examples.rows])
            return Labels(self.benchmark, examples.head(Labels.name, labels)).score_records(records, several)
        said, number_of = predicted_labels(records, examples), ClassNumbers(labels)
        unknown = [row for row in said if number_of.find(row.label) is None]
        fraction = next((row for row in unknown if _FRACTION.fullmatch(canonical(row.label))), None)
        if fraction and all(label.lstrip("-").isdecimal() for label in labels):
            if self.target == "auto" and not set(labels) <= {"0", "1"}:  # or else they may be probabilities
                return Number(self.benchmark, Head(Number.name)).score_file(name, examples)
            raise InputError(
                f"{fraction.place}: the prediction {fraction.label} is a fraction, and the labels are "
                "classes. Predict a class, or score numbers with --config.task.target=number."
            )
        others = class_names.unseen_classes(unknown, len(said), labels)
        return Classes(self.benchmark, Head(self.name, (*labels, *others)))._score_said(examples, said)

    def inherited(self, params: Mapping[str, Any], trained: Head) -> Mapping[str, Any]:
        return kind.reordered(params, trained, self.head)

    @staticmethod
    def transformers_config(head: Head) -> dict[str, Any]:
        return kind.labels_config(head.labels) | {"problem_type": "single_label_classification"}

    @classmethod
    def released_head(cls, params: Mapping[str, Any], config: Mapping[str, Any]) -> Head | None:
        is_one = kind.classifier_outputs(params) > 1
        return Head(cls.name, kind.released_labels(params, config)) if is_one else None


def _lists_labels(said: Any, labels: Sequence[str]) -> bool:
    is_joined = isinstance(said, str) and (not said or ("|" in said and said not in labels))
    return is_joined or isinstance(list_in(said), list)


def _chosen(example: Example, logits: np.ndarray, names: Sequence[str], top: int) -> Prediction:
    weights = np.exp(logits[: len(names)] - logits.max())
    chosen = {"id": example.id, "prediction": names[int(weights.argmax())]}
    return chosen | kind.listed(names, weights / weights.sum(), top)
