"""`compare --labelled`: scores a pretrained model on a labelled set, frozen or after fine-tuning."""

import hashlib
import json
from collections.abc import Callable
from pathlib import PurePath
from typing import Any, NamedTuple

from structxl_jax.config.resolve import resolve_part
from structxl_jax.config.schema import FinetuneConfig, TaskSetup
from structxl_jax.config_files import read_config
from structxl_jax.errors import InputError
from structxl_jax.inference.text_encoder import TextEncoder
from structxl_jax.interop.load import load_model
from structxl_jax.interop.model import LoadedModel
from structxl_jax.jobs.evaluations.minimal_pairs import MinimalPairs
from structxl_jax.jobs.finetune import train
from structxl_jax.tasks.sets import read_training_sets

_MOST_PAIRS, _NEVER = 2000, 10**9
_SCORED_SHARE = 0.75  # of a set with no dev part: few examples to learn from tell models apart best
# A start from the frozen encoder could win, and so the scored set would pick the step.
_PLAIN_FINETUNING = {"task.new_head": "random", "task.calibrate": False, "train.fit_to_data": False}


class LabelledSet(NamedTuple):
    title: str
    key: str  # for a folder's name; it changes with the examples
    score: Callable[[str, str], float]  # of a model's name and a folder to train in


def open_labelled(given: str, by_finetuning: bool) -> LabelledSet:
    config, _, path = given.partition("=")
    if not path:
        raise InputError(f"--labelled {given}: give TASK=PATH, as in tag=entities.conll.")
    if config == "minimal_pairs":
        pairs = MinimalPairs.read(path, _MOST_PAIRS)
        title, key = f"{PurePath(path).name} accuracy", _digest(pairs)
        return LabelledSet(title, key, lambda model, _: pairs.score(_encoder(load_model(model)))["accuracy"])
    # Only the last step is scored, so that the set picks no step and no threshold.
    keys = {"data.dev_share": _SCORED_SHARE, "train.eval_every": _NEVER, "task.fit_threshold": False}
    source = read_config(FinetuneConfig, "finetune", config, keys | _PLAIN_FINETUNING)
    setup = resolve_part(source, None, TaskSetup)
    sets = read_training_sets(path, None, setup.task, setup.data)
    name, (dev, *_) = sets.task.best_by, sets.dev.values()
    frozen = None if by_finetuning else sets.task.frozen_scorer(sets.train, dev)

    def score(model: str, workdir: str) -> float:
        scores = frozen(_encoder(load_model(model))) if frozen else train(source, None, sets, model, workdir)
        return scores[name]

    key = _digest(
        [config, by_finetuning, keys, *(part.fingerprint for part in (sets.train, *sets.dev.values()))]
    )
    return LabelledSet(f"{PurePath(path).name} {name}", key, score)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]


def _encoder(model: LoadedModel) -> TextEncoder:
    return TextEncoder(model, None, None, "auto")
