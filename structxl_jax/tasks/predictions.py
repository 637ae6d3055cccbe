"""From what the model found in each feature to one record for each example."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from structxl_jax.data.labelled.benchmarks import benchmark_named
from structxl_jax.data.labelled.examples import Example, Head
from structxl_jax.data.labelled.features import Feature
from structxl_jax.data.labelled.labels import option_letters
from structxl_jax.data.labelled.prediction_files import Prediction
from structxl_jax.finetune_config import FinetuneConfig
from structxl_jax.tasks.metrics import rankings


def to_predictions(
    examples: Sequence[Example],
    features: Sequence[Feature],
    found: Mapping[str, np.ndarray],
    head: Head,
    config: FinetuneConfig,
) -> list[Prediction]:
    if head.kind == "span":
        windows = itertools.groupby(range(len(features)), lambda index: features[index].example)
        return [_answer(examples[number], features, list(own), found, config) for number, own in windows]
    logits = found["logits"].astype(np.float64)
    if head.kind == "ranking":
        return _ranked(examples, logits[:, 0].tolist())
    if head.kind == "regression":
        values = (logits[:, 0] * head.scale + head.mean).tolist()
        return [{"id": row.id, "prediction": value} for row, value in zip(examples, values, strict=True)]
    return [
        _chosen(row, own, head.labels or option_letters(row))
        for row, own in zip(examples, logits, strict=True)
    ]


def _chosen(example: Example, logits: np.ndarray, names: Sequence[str]) -> Prediction:
    weights = np.exp(logits[: len(names)] - logits.max())
    probabilities = dict(zip(names, (weights / weights.sum()).tolist(), strict=True))
    return {"id": example.id, "prediction": names[int(weights.argmax())], "probabilities": probabilities}


def _ranked(examples: Sequence[Example], scores: list[float]) -> list[Prediction]:
    ranks = {index: rank for own in rankings(examples, scores) for rank, index in enumerate(own, 1)}
    return [
        {"query_id": example.group, "id": example.id, "prediction": scores[index], "rank": ranks[index]}
        for index, example in enumerate(examples)
    ]


def _answer(
    example: Example,
    features: Sequence[Feature],
    windows: list[int],
    found: Mapping[str, np.ndarray],
    config: FinetuneConfig,
) -> Prediction:
    best = windows[int(found["score"][windows].argmax())]
    feature, score = features[best], float(found["score"][best])
    start = end = 0
    if np.isfinite(score) and feature.offset_L2 is not None:  # an empty passage has no span
        start = int(feature.offset_L2[found["start"][best] - feature.passage[0], 0])
        end = int(feature.offset_L2[found["end"][best] - feature.passage[0], 1])
    else:
        score = 0.0
    span = example.texts[0][start:end].rstrip()
    prediction = {
        "id": example.id,
        "prediction": span,
        "start": start,
        "end": start + len(span),
        "score": score,
    }
    if not benchmark_named(config.task.name).unanswerable:
        return prediction
    # One window that holds the answer is enough. BERT's head weighs CLS against the best span.
    no_answer = float(found["no_answer"][windows].min()) - (0 if config.conditional_end else score)
    declined = {"prediction": ""} if no_answer > config.task.no_answer_threshold else {}
    return prediction | declined | {"span": span, "no_answer_score": no_answer}
