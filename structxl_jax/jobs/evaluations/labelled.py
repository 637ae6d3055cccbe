"""`--labelled`: scores a pretrained model on a labelled set, frozen or after fine-tuning."""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from structxl_jax.config.resolve import resolve_part
from structxl_jax.config.schema import FinetuneConfig, TaskSetup
from structxl_jax.config_files import read_config
from structxl_jax.data.labelled.examples import Examples
from structxl_jax.errors import InputError
from structxl_jax.inference.text_encoder import TextEncoder
from structxl_jax.interop.load import load_model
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
    scored: int  # how many examples
    frozen: Callable[[TextEncoder], float] | None  # None if it takes fine-tuning
    tuned: Callable[[str, str], float] | None = None  # of a model's name and a folder to train in

    def score(self, model: str, workdir: str) -> float:
        if self.frozen:
            return self.frozen(TextEncoder(load_model(model), None, None, "auto"))
        assert self.tuned
        return self.tuned(model, workdir)


def open_sets(given: Iterable[str], by_finetuning: bool = False, most: int = 0) -> list[LabelledSet]:
    """With `most`, a frozen encoder gets at most so many examples to learn from, and as many to score."""
    names = [given] if isinstance(given, str) else given
    sets = [_open(name, by_finetuning, most) for name in names]
    if len({examples.title for examples in sets}) < len(sets):
        raise InputError("--labelled: two sets have one file name. Rename one.")
    return sets


def _open(given: str, by_finetuning: bool, most: int) -> LabelledSet:
    config, _, path = given.partition("=")
    if not path:
        raise InputError(f"--labelled {given}: give TASK=PATH, as in tag=entities.conll.")
    if config == "minimal_pairs":
        pairs = MinimalPairs.read(path, _MOST_PAIRS)
        title = f"{PurePath(path).name} accuracy"
        return LabelledSet(
            title, _digest(pairs), len(pairs.good), lambda encoder: pairs.score(encoder)["accuracy"]
        )
    # Only the last step is scored, so that the set picks no step and no threshold.
    keys = {"data.dev_share": _SCORED_SHARE, "train.eval_every": _NEVER, "task.fit_threshold": False}
    source = read_config(FinetuneConfig, "finetune", config, keys | _PLAIN_FINETUNING)
    setup = resolve_part(source, None, TaskSetup)
    sets = read_training_sets(path, None, setup.task, setup.data)
    name, (dev, *_) = sets.task.best_by, sets.dev.values()
    scored = _sample(dev, most)
    frozen = None if by_finetuning else sets.task.frozen_scorer(_sample(sets.train, most), scored)
    key = _digest(
        [config, by_finetuning, keys, *(part.fingerprint for part in (sets.train, *sets.dev.values()))]
    )
    return LabelledSet(
        f"{PurePath(path).name} {name}",
        key,
        len(scored.rows),
        (lambda encoder: frozen(encoder)[name]) if frozen else None,
        lambda model, workdir: train(source, None, sets, model, workdir)[name],
    )


def _sample(examples: Examples, most: int) -> Examples:
    if not 0 < most < len(examples.rows):
        return examples
    chosen = np.linspace(0, len(examples.rows) - 1, most).astype(int)
    return examples._replace(rows=[examples.rows[number] for number in chosen])


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]
