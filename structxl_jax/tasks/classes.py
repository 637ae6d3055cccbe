"""One class an example."""

import collections
import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from structxl_jax.data.labelled import class_names, labels
from structxl_jax.data.labelled.class_names import ClassNumbers
from structxl_jax.data.labelled.examples import Example, Examples, Head, Prediction
from structxl_jax.data.labelled.features import FeatureSet
from structxl_jax.data.labelled.numbers import hold_fractions
from structxl_jax.data.labelled.prediction_files import (
    read_predicted_labels,
)
from structxl_jax.data.labelled.records import Record
from structxl_jax.tasks import metrics
from structxl_jax.tasks.agreement import SAME_CLASS, Agreement
from structxl_jax.tasks.base import (
    Outputs,
    Scores,
    cross_entropy,
    head_labels,
    labels_config,
    reordered_classifier,
)
from structxl_jax.tasks.calibration import answered, calibration_scores, fitted_temperature
from structxl_jax.tasks.class_files import score_classes, score_labels
from structxl_jax.tasks.data_defaults import FEW_EXAMPLES
from structxl_jax.tasks.frozen import FrozenEncoder, fit_logistic
from structxl_jax.tasks.labels import Labels
from structxl_jax.tasks.number import Number
from structxl_jax.tasks.sequence import SequenceTask, classifier_outputs, listed_probabilities
from structxl_jax.training.runs.health import guesses
from structxl_jax.training.runs.state import Params

logger = logging.getLogger(__name__)

_FEW_A_CLASS, _TOKEN_DROPOUT = 50, 0.15


class Classes(SequenceTask):
    """With task.target=auto, the data may turn out to be for `Labels` or for `Number`."""

    name, title, config_targets = "classification", "classes", ("classes",)
    config_keys = (
        "data.long_text data.label_names task.top task.new_head task.learn_names task.calibrate "
        "task.abstain_below data.folds data.token_dropout"
    )
    calibrates = True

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

    @property
    def fits_head(self) -> bool:
        return self.config.new_head == "fitted"

    @property
    def folds(self) -> int:
        return self.data.folds

    def few_example_keys(self, train: Examples) -> dict[str, Any]:
        if len(train.rows) > FEW_EXAMPLES:
            return {}
        is_single = len(train.text_columns) == 1  # a pair's class may hang on one word
        return {
            "task.learn_names": is_single and len(train.rows) <= _FEW_A_CLASS * len(self.head.labels),
            "data.token_dropout": _TOKEN_DROPOUT * is_single,
            "optimizer.frozen_layers": self.model.layers // 2,
        }

    def made_examples(self) -> list[Example]:
        spoken = class_names.as_texts(self.head.labels) if self.config.learn_names else {}
        return [
            Example(f"the name of the class {name}", name, (text,), name) for name, text in spoken.items()
        ]

    def loss(self, logits_BC: Array, target_BT: Array) -> Array:
        loss_B, weights = cross_entropy(logits_BC, target_BT[:, 0]), self.head.weights
        return loss_B * jnp.asarray(weights)[target_BT[:, 0].astype(int)] if weights else loss_B

    def predictions(self, encoded: FeatureSet, outputs: Outputs) -> list[Prediction]:
        predictions = [
            most_probable(example, output["logits"], self.head.labels, self.config.top)
            for example, output in zip(encoded.examples, outputs, strict=True)
        ]
        floor = self.config.abstain_below
        return [each | {"prediction": None} if each["confidence"] < floor else each for each in predictions]

    def calibrated(self, encoded: FeatureSet, outputs: Outputs) -> tuple[Outputs, dict[str, float]]:
        logits_NC = np.array([output["logits"] for output in outputs])
        temperature = fitted_temperature(logits_NC, np.array(self.targets(encoded.examples)))
        return self.scored_logits(encoded.features, logits_NC / temperature), {"temperature": temperature}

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
        extras: dict[str, Any] = commonest(gold) | {"by_label": counts.by_label, "confusion": confusion}
        if all("confidence" in prediction for prediction in predictions):
            confidence_N = np.array([prediction["confidence"] for prediction in predictions])
            is_right_N = np.equal(gold, predicted)
            extras |= calibration_scores(confidence_N, is_right_N)
            if self.config.abstain_below:
                extras |= answered(confidence_N >= self.config.abstain_below, is_right_N)
        return shares, extras

    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        if self.benchmark.labels:
            return score_labels(self, examples, read_predicted_labels(name, examples, self.benchmark))
        return score_classes(self, name, examples)

    @property
    def agreement(self) -> Agreement:
        return SAME_CLASS

    def frozen_scorer(self, train: Examples, dev: Examples) -> Callable[[FrozenEncoder], dict[str, Any]]:
        """Logistic regression on the mean state of each of an example's texts."""

        def scores(encoder: FrozenEncoder) -> dict[str, Any]:
            def vectors(examples: Examples) -> np.ndarray:
                columns = zip(*(example.texts for example in examples.rows), strict=True)
                return np.hstack([encoder.embed(texts, pooling="mean") for texts in columns])

            classify = fit_logistic(vectors(train), [example.label for example in train.rows])
            return self.score(dev.rows, [{"prediction": label} for label in classify(vectors(dev))])

        return scores

    def failure(self, scores: Mapping[str, Any]) -> str | None:
        """Whoever weighs rare classes up, or goes by another score, may give up accuracy for them."""
        # By chance, Matthews' correlation has a standard error of at most 1 / sqrt(examples).
        correlates = scores.get("matthews", 0) / 100 * math.sqrt(scores.get("examples", 0)) > 2
        return None if correlates and (self.head.weights or self.best_by != "accuracy") else guesses(scores)

    @staticmethod
    def finished(params: Params, head: Head, heldout: Mapping[str, Any]) -> tuple[Params, Head]:
        """The temperature goes into the last layer, so that an export is calibrated too."""
        temperature = np.float32(heldout.get("temperature") or 1)
        return {**params, "classifier": {k: v / temperature for k, v in params["classifier"].items()}}, head

    @staticmethod
    def transformers_config(head: Head) -> dict[str, Any]:
        return labels_config(head.labels) | {"problem_type": "single_label_classification"}

    @classmethod
    def released_head(cls, params: Params, config: Mapping[str, Any]) -> Head | None:
        return Head(cls.name, head_labels(params, config)) if classifier_outputs(params) > 1 else None


def commonest(classes: Sequence[int]) -> dict[str, float]:
    """The baseline that always gives one answer."""
    return {"commonest_accuracy": 100 * int(np.bincount(classes).max()) / len(classes)}


def most_probable(example: Example, logits_C: np.ndarray, names: Sequence[str], top: int) -> Prediction:
    weights = np.exp(logits_C[: len(names)].astype(np.float64) - logits_C.max())
    best, probability_C = int(weights.argmax()), weights / weights.sum()
    chosen = {"id": example.id, "prediction": names[best], "confidence": float(probability_C[best])}
    return chosen | listed_probabilities(names, probability_C, top)


def with_predicted_labels(examples: Sequence[Example], predictions: Sequence[Prediction]) -> list[Example]:
    """Where the model abstains, the likeliest class stands in."""

    def label(prediction: Prediction) -> str:
        if prediction["prediction"] is not None:
            return prediction["prediction"]
        listed = prediction.get("top") or prediction["probabilities"]
        return max(listed, key=listed.get)

    return [example._replace(label=label(each)) for example, each in zip(examples, predictions, strict=True)]
