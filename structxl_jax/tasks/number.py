"""A number an example: regression."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from structxl_jax.data.labelled.benchmarks import REGRESSION_SCORES
from structxl_jax.data.labelled.examples import Example, Examples, Head, Prediction
from structxl_jax.data.labelled.features import FeatureSet
from structxl_jax.data.labelled.labels import without_missing
from structxl_jax.data.labelled.numbers import numbers
from structxl_jax.data.labelled.prediction_files import read_predicted_numbers
from structxl_jax.data.labelled.totals import require_no_totals
from structxl_jax.tasks import metrics
from structxl_jax.tasks.base import Outputs, Scores, labels_config
from structxl_jax.tasks.sequence import SequenceTask, classifier_outputs
from structxl_jax.training.runs.state import Params


class Number(SequenceTask):
    """The head learns the standardized label, by the squared error."""

    name, title, config_targets = "regression", "regression", ("number",)
    score_names = REGRESSION_SCORES
    predicts_one_number = is_regression = True

    def checked(self, examples: Examples) -> Examples:
        examples = without_missing(examples, (), self.data)
        require_no_totals(examples.rows, numbers(examples.rows))
        return examples

    def head_for(self, examples: Examples, training: bool = True) -> Head:
        values = numbers(examples.rows)
        return examples.head(self.name, mean=statistics.fmean(values), scale=statistics.pstdev(values) or 1.0)

    def targets(self, examples: Sequence[Example]) -> Sequence[Any]:
        return numbers(examples)

    def inherited_head(self, params: Params, trained: Head) -> Params:
        """Only the column's name can tell that two numbers mean the same."""
        if (trained.name, trained.label_column) != (self.name, self.head.label_column):
            return {}
        layer, mean, scale = params["classifier"], self.head.mean, self.head.scale
        return {"classifier": {"kernel": layer["kernel"] / scale, "bias": (layer["bias"] - mean) / scale}}

    @property
    def pools_by_max(self) -> bool:
        """A released head with one output, which names no column, is nearly always a reranker."""
        return not self.head.label_column

    def loss(self, logits_BC: Array, target_BT: Array) -> Array:
        return jnp.square(logits_BC[:, 0] - target_BT[:, 0])

    def predictions(self, encoded: FeatureSet, outputs: Outputs) -> list[Prediction]:
        return [
            {"id": example.id, "prediction": float(output["logits"][0]) * self.head.scale + self.head.mean}
            for example, output in zip(encoded.examples, outputs, strict=True)
        ]

    def raw_scores(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scores:
        gold, predicted = np.array(numbers(examples)), [record["prediction"] for record in predictions]
        return metrics.correlations(gold, predicted), {
            "rmse": float(np.sqrt(np.mean((gold - predicted) ** 2)))
        }

    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        return self.score(examples.rows, read_predicted_numbers(name, examples))

    @staticmethod
    def finished(params: Params, head: Head, heldout: Mapping[str, Any]) -> tuple[Params, Head]:
        """Folds the label's mean and scale into the last layer, so that it predicts in the label's units."""
        kernel, bias = params["classifier"]["kernel"], params["classifier"]["bias"]
        classifier = {"kernel": kernel * head.scale, "bias": bias * head.scale + head.mean}
        return {**params, "classifier": classifier}, dataclasses.replace(head, mean=0.0, scale=1.0)

    @staticmethod
    def transformers_config(head: Head) -> dict[str, Any]:
        return labels_config([head.label_column]) | {"problem_type": "regression"}

    @classmethod
    def released_head(cls, params: Params, config: Mapping[str, Any]) -> Head | None:
        return Head(cls.name) if classifier_outputs(params) == 1 else None
