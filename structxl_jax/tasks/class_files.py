"""Scores a file of predicted classes, whoever wrote it."""

import itertools
import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from structxl_jax.data.labelled import class_names
from structxl_jax.data.labelled.cells import list_in
from structxl_jax.data.labelled.class_names import ClassNumbers, canonical
from structxl_jax.data.labelled.examples import Example, Examples, Head
from structxl_jax.data.labelled.numbers import numbers
from structxl_jax.data.labelled.prediction_files import predicted_labels, read_predictions
from structxl_jax.data.labelled.records import Record
from structxl_jax.data.labelled.seen import where
from structxl_jax.errors import InputError
from structxl_jax.tasks.calibration import answered, calibration_scores
from structxl_jax.tasks.labels import Labels
from structxl_jax.tasks.number import Number
from structxl_jax.tasks.sequence import SequenceTask

logger = logging.getLogger(__name__)

_FRACTION = re.compile(r"-?\d*[.,]\d+([eE][-+]?\d+)?")


def score_classes(task: SequenceTask, name: str, examples: Examples) -> dict[str, Any]:
    """The model may know classes that this set lacks, or predict several labels or numbers."""
    records, names = read_predictions(name, examples), task.head.labels
    if any(map(_abstains, records)):
        return _score_answered(task, records, examples)
    is_auto, number_of = task.config.target == "auto", ClassNumbers(names)
    if is_auto and any(_lists_labels(record.fields["prediction"], names) for record in records):
        as_sets = examples._replace(
            rows=[example._replace(label=(example.label,)) for example in examples.rows]
        )
        return Labels(task.config, examples.head(Labels.name, names)).score_records(records, as_sets)
    predicted = predicted_labels(records, examples)
    unknown = [example for example in predicted if number_of.find(example.label) is None]
    fraction = next((example for example in unknown if _FRACTION.fullmatch(canonical(example.label))), None)
    if fraction and all(label.lstrip("-").isdecimal() for label in names):
        if is_auto and not set(names) <= {"0", "1"}:  # beside 0 and 1, fractions may be probabilities
            return Number(task.config, Head(Number.name)).score_file(name, examples)
        raise InputError(
            f"{fraction.place}: the prediction {fraction.label} is a fraction, and the labels are "
            "classes. Predict a class, or score numbers with --config.task.target=number."
        )
    others = class_names.unseen_classes(unknown, len(predicted), names)
    scores = score_labels(replace(task, head=Head(task.name, (*names, *others))), examples, predicted)
    if (confidence_N := _confidences(records)) is None:
        return scores
    return scores | calibration_scores(confidence_N, _are_right(task, predicted, examples.rows))


def score_labels(task: SequenceTask, examples: Examples, predicted: Sequence[Example]) -> dict[str, Any]:
    task.targets(predicted)  # so that an unknown label is reported with its line in the predictions
    return task.score(examples.rows, [{"prediction": example.label} for example in predicted])


def _score_answered(task: SequenceTask, records: Sequence[Record], examples: Examples) -> dict[str, Any]:
    """The file need not say which class was likeliest, so only the answers are scored."""
    is_answered_N = np.array([not _abstains(record) for record in records])
    asked, is_right_N = where(examples, is_answered_N), np.zeros(len(records), bool)
    given = predicted_labels(list(itertools.compress(records, is_answered_N)), asked)
    is_right_N[is_answered_N] = _are_right(task, given, asked.rows)
    return {"examples": len(records), **answered(is_answered_N, is_right_N)}


def _are_right(task: SequenceTask, predicted: Sequence[Example], examples: Sequence[Example]) -> np.ndarray:
    number_of, pairs = ClassNumbers(task.head.labels), zip(predicted, task.targets(examples), strict=True)
    return np.array([number_of.find(said.label) == number for said, number in pairs], bool)


def _confidences(records: Sequence[Record]) -> np.ndarray | None:
    """None unless all are probabilities: another system's column of that name may hold anything."""
    if not any("confidence" in record.fields for record in records):
        return None
    cells = [Example(each.place, "", (), str(each.fields.get("confidence", "")).strip()) for each in records]
    try:
        confidence_N = np.array(numbers(cells))
        if odd := next(itertools.compress(cells, (confidence_N < 0) | (confidence_N > 1)), None):
            raise InputError(f'{odd.place}: "{odd.label}" is not between 0 and 1. Give probabilities.')
    except InputError as error:
        logger.warning("the column confidence is not scored. %s", error)
        return None
    return confidence_N


def _abstains(record: Record) -> bool:
    """An empty cell with no confidence beside it is an empty set of labels."""
    return record.fields["prediction"] in (None, "") and "confidence" in record.fields


def _lists_labels(prediction: Any, names: Sequence[str]) -> bool:
    is_joined = isinstance(prediction, str) and (
        not prediction or ("|" in prediction and prediction not in names)
    )
    return is_joined or isinstance(list_in(prediction), list)
