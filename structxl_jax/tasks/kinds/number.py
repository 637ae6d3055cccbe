"""A number an example."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from structxl_jax.config.schema import FinetuneConfig
from structxl_jax.data.labelled.benchmarks import REGRESSION_SCORES
from structxl_jax.data.labelled.examples import Example, Examples, Head, Prediction
from structxl_jax.data.labelled.features import FeatureSet
from structxl_jax.data.labelled.numbers import numbers
from structxl_jax.data.labelled.own_labels import without_missing
from structxl_jax.data.labelled.prediction_files import read_predicted_labels
from structxl_jax.data.labelled.totals import require_no_totals
from structxl_jax.tasks import metrics
from structxl_jax.tasks.finetuning import SequenceTask
from structxl_jax.tasks.kinds.kind import Found, Kind, Scores, classifier_outputs, labels_config


class NumberTask(SequenceTask):
    @property
    def pools_by_max(self) -> bool:  # type: ignore[override]
        """A released head with one output, which names no column, is nearly always a reranker."""
        return not self.head.label_column

    def _loss(self, logits_BC: Array, target_BT: Array) -> Array:
        return jnp.square(logits_BC[:, 0] - target_BT[:, 0])


class OneNumber(Kind):
    """What regression and ranking share."""

    one_number = True

    def targets(self, rows: Sequence[Example]) -> Sequence[Any]:
        return numbers(rows)

    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        said = numbers(read_predicted_labels(name, examples, self.benchmark))
        return self.score(examples.rows, [{"prediction": value} for value in said])

    @staticmethod
    def transformers_config(head: Head) -> dict[str, Any]:
        return labels_config([head.label_column]) | {"problem_type": "regression"}


class Number(OneNumber):
    name, task, score_names = "regression", NumberTask, REGRESSION_SCORES

    def checked(self, examples: Examples) -> Examples:
        examples = without_missing(examples, (), self.data)
        require_no_totals(examples.rows, numbers(examples.rows))
        return examples

    def head_for(self, examples: Examples, target: str, training: bool = True) -> Head:
        values = numbers(examples.rows)
        return examples.head(self.name, mean=statistics.fmean(values), scale=statistics.pstdev(values) or 1.0)

    def predictions(self, encoded: FeatureSet, found: Found, config: FinetuneConfig) -> list[Prediction]:
        values = (float(own["logits"][0]) * self.head.scale + self.head.mean for own in found)
        return [{"id": row.id, "prediction": value} for row, value in zip(encoded.rows, values, strict=True)]

    def measure(self, rows: Sequence[Example], predictions: Sequence[Prediction]) -> Scores:
        gold, said = np.array(numbers(rows)), [own["prediction"] for own in predictions]
        return metrics.correlations(gold, said), {"rmse": float(np.sqrt(np.mean((gold - said) ** 2)))}

    def inherited(self, params: Mapping[str, Any], trained: Head) -> Mapping[str, Any]:
        """Only the column's name can tell that two numbers mean the same."""
        if (trained.kind, trained.label_column) != (self.name, self.head.label_column):
            return {}
        own, mean, scale = params["classifier"], self.head.mean, self.head.scale
        return {"classifier": {"kernel": own["kernel"] / scale, "bias": (own["bias"] - mean) / scale}}

    @staticmethod
    def finished(params: Any, head: Head) -> tuple[Any, Head]:
        """Training standardizes a target. Folded into the last layer, that is undone for every reader."""
        kernel, bias = params["classifier"]["kernel"], params["classifier"]["bias"]
        classifier = {"kernel": kernel * head.scale, "bias": bias * head.scale + head.mean}
        return {**params, "classifier": classifier}, dataclasses.replace(head, mean=0.0, scale=1.0)

    @classmethod
    def released_head(cls, params: Mapping[str, Any], config: Mapping[str, Any]) -> Head | None:
        return Head(cls.name) if classifier_outputs(params) == 1 else None
