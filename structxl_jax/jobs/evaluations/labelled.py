"""`compare --labelled`: scores a pretrained model on a labelled set, frozen or after fine-tuning."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from structxl_jax.config.resolve import resolve_part
from structxl_jax.config.schema import FinetuneConfig, TaskSetup
from structxl_jax.config_files import read_config
from structxl_jax.data.labelled.entities import entities_of, in_characters, is_plain, tags_of
from structxl_jax.data.labelled.examples import Example, Prediction
from structxl_jax.errors import InputError
from structxl_jax.inference import search
from structxl_jax.inference.text_encoder import TextEncoder
from structxl_jax.interop.load import load_model
from structxl_jax.interop.model import LoadedModel
from structxl_jax.jobs.evaluations.minimal_pairs import MinimalPairs
from structxl_jax.jobs.evaluations.statistics import fit_logistic
from structxl_jax.jobs.finetune import train
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.sets import TrainingSets, read_training_sets

_MOST_PAIRS, _NEVER = 2000, 10**9
_SCORED_SHARE = 0.75  # of a set with no dev part: few examples to learn from tell models apart best


class LabelledSet(NamedTuple):
    title: str
    key: str  # for a folder's name; it changes with the examples
    score: Callable[[str, str], float]  # of a model's name and a folder to train in


def open_labelled(given: str, by_finetuning: bool) -> LabelledSet:
    task, _, path = given.partition("=")
    if not path:
        raise InputError(f"--labelled {given}: give TASK=PATH, as in tag=entities.conll.")
    if task == "minimal_pairs":
        pairs = MinimalPairs.read(path, _MOST_PAIRS)
        title, key = f"{PurePath(path).name} accuracy", _digest(pairs)
        return LabelledSet(title, key, lambda model, _: pairs.score(_encoder(load_model(model)))["accuracy"])
    # Only the last step is scored, so that the set picks no step and no threshold.
    keys = {"data.dev_share": _SCORED_SHARE, "train.eval_every": _NEVER, "task.fit_threshold": False}
    source = read_config(FinetuneConfig, "finetune", task, keys)
    setup = resolve_part(source, None, TaskSetup)
    sets = read_training_sets(path, None, setup.task, setup.data)
    name = sets.kind.best_by(setup.task)

    def score(model: str, workdir: str) -> float:
        if by_finetuning or sets.kind.name not in _FROZEN:
            return train(source, None, sets, model, workdir)[name]
        return _FROZEN[sets.kind.name](load_model(model), sets)[name]

    key = _digest([task, by_finetuning, keys, *(own.fingerprint for own in (sets.train, *sets.dev.values()))])
    return LabelledSet(f"{PurePath(path).name} {name}", key, score)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]


def _encoder(model: LoadedModel) -> TextEncoder:
    return TextEncoder(model, None, None, "auto")


def _frozen_classes(model: LoadedModel, sets: TrainingSets) -> dict[str, Any]:
    encoder, (dev, *_) = _encoder(model), sets.dev.values()

    def features(rows: Sequence[Example]) -> np.ndarray:
        return np.hstack(
            [encoder.embed(side, pooling="mean") for side in zip(*(r.texts for r in rows), strict=True)]
        )

    classify = fit_logistic(features(sets.train.rows), [row.label for row in sets.train.rows])
    return sets.kind.score(dev.rows, [{"prediction": own} for own in classify(features(dev.rows))])


def _frozen_tags(model: LoadedModel, sets: TrainingSets) -> dict[str, Any]:
    kind, plain, rows, (dev, *_) = sets.kind, is_plain(sets.head.labels), sets.train.rows, sets.dev.values()
    gold = (tags_of(own, row.word_W2, plain) for row, own in zip(rows, kind.targets(rows), strict=True))
    classify = fit_logistic(np.concatenate(_word_states(model, rows)), [tag for own in gold for tag in own])

    def prediction(row: Example, state_WD: np.ndarray) -> Prediction:
        entities = in_characters(entities_of(classify(state_WD), plain), row.word_W2)
        return {"entities": [own._asdict() for own in entities]}

    return kind.score(dev.rows, list(map(prediction, dev.rows, _word_states(model, dev.rows))))


def _word_states(model: LoadedModel, rows: Sequence[Example]) -> list[np.ndarray]:
    """The mean of each word's pieces."""
    (first,), found = model.tokenizer.template_for(model.config).starts([0]), []
    for row, state_LD in zip(rows, _encoder(model).states(own.texts[0] for own in rows), strict=True):
        _, offset_L2 = model.tokenizer.encode_with_offsets(row.texts[0])
        within_WL = (offset_L2[:, 1] > row.word_W2[:, :1]) & (offset_L2[:, 0] < row.word_W2[:, 1:])
        found.append(
            within_WL @ state_LD[first : first + len(offset_L2)] / np.maximum(within_WL.sum(1)[:, None], 1)
        )
    return found


def _frozen_search(model: LoadedModel, sets: TrainingSets) -> dict[str, Any]:
    dev, *_ = sets.dev.values()
    return search.score_search(_encoder(model), Embedder(), search.SearchSet.of_table(dev))


def _frozen_similarity(model: LoadedModel, sets: TrainingSets) -> dict[str, Any]:
    dev, *_ = sets.dev.values()
    return search.score_similarity(_encoder(model), Embedder(), sets.kind, dev)


# By kind. The others are always fine-tuned.
_FROZEN: dict[str, Callable[[LoadedModel, TrainingSets], dict[str, Any]]] = {
    "classification": _frozen_classes,
    "tags": _frozen_tags,
    "embedding": _frozen_search,
    "similarity": _frozen_similarity,
}
