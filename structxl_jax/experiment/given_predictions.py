"""`evaluate --predictions`: scores a file of predictions, whoever made it. No JAX."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from structxl_jax.data.labelled.benchmarks import benchmark_named
from structxl_jax.data.labelled.columns import ColumnFinder
from structxl_jax.data.labelled.labels import head_for, targets
from structxl_jax.data.labelled.prediction_files import read_predictions
from structxl_jax.data.labelled.sets import read_split
from structxl_jax.experiment.task_settings import before_model
from structxl_jax.tasks.scoring import score


def score_file(predictions_file: str, data: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    config = before_model(settings)
    benchmark = benchmark_named(config.task.name)
    finder = ColumnFinder(benchmark, config.data, None)
    examples, *_ = read_split(data, config.data.split, finder, labelled=True).values()
    head = head_for(examples, benchmark, config.task.target, training=False)
    predictions = read_predictions(predictions_file, examples, head, benchmark)
    if (
        head.kind == "classification" and not benchmark.labels
    ):  # the model may know classes that this set lacks
        labels = sorted({*head.labels, *(prediction["prediction"] for prediction in predictions)})
        head = dataclasses.replace(head, labels=tuple(labels))
    elif head.kind in ("classification", "choice"):  # so that a wrong one is named by its own line
        pairs = zip(examples.rows, predictions, strict=True)
        targets([row._replace(place=own["place"], label=own["prediction"]) for row, own in pairs], head)
    return score(examples.rows, predictions, benchmark, head)
