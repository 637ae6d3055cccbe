"""The training defaults that follow from the size of the training set."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from structxl_jax.config.keys import Values, assemble, dotted
from structxl_jax.config.schema import FinetuneConfig
from structxl_jax.data.labelled.batches import fitted_lengths
from structxl_jax.data.labelled.examples import Examples
from structxl_jax.data.labelled.features import Feature
from structxl_jax.tasks.base import FinetuningTask

logger = logging.getLogger(__name__)

FEW_EXAMPLES = 2000
_LEAST_TO_CHOOSE = 50  # dev examples, or queries
_MOST_EPOCHS = 20
_PLENTY_OF_STEPS = 600  # in three epochs. From here on, the task's rate holds
_MOST_RATE = 2e-3
_COMPILE_COST = 4e9  # on a CPU, compiling a step takes as long as so many tokens, over layers * width²
_EPOCHS, _RATE, _FROZEN = "train.epochs", "optimizer.learning_rate", "optimizer.frozen_layers"


def with_data_defaults(
    config: FinetuneConfig,
    given: Collection[str],
    task: FinetuningTask,
    train: Examples,
    features: Sequence[Feature],
    folds: int,
    stored: Values,
) -> FinetuneConfig:
    """Changes no key that is given. A run that exists keeps the values that it has `stored`."""
    if not config.train.fit_to_data:
        return config
    values = dotted(config)
    steps_per_epoch = math.ceil(sum(not f.is_alternative for f in features) / config.train.batch_size)
    fitted = task.few_example_keys(train)
    if _RATE in given:  # it is meant for the whole model
        fitted[_FROZEN] = values[_FROZEN]
    if not config.train.steps or stored:
        enough = min(math.ceil(task.least_steps / steps_per_epoch), _MOST_EPOCHS)
        fitted[_EPOCHS] = float(max(config.train.epochs, enough))
    # A short run must take larger steps, and so must a part of the model that learns for all of it.
    gain = min(max(1, math.sqrt(_PLENTY_OF_STEPS / (3 * steps_per_epoch))), task.most_rate_gain)
    frozen = values[_FROZEN] if _FROZEN in given else fitted.get(_FROZEN, 0)
    gain *= config.model.layers / (config.model.layers - frozen)
    fitted[_RATE] = float(f"{min(gain * values[_RATE], max(_MOST_RATE, values[_RATE])):.2g}")
    epochs = config.train.epochs if _EPOCHS in given else fitted.get(_EPOCHS, config.train.epochs)
    fitted["data.buckets"] = _paying_buckets(
        config, features, config.train.steps / steps_per_epoch or epochs, folds
    )
    changes = {key: stored.get(key, value) for key, value in fitted.items() if key not in given}
    if shown := [f"{key}={value}" for key, value in changes.items() if value != values[key]]:
        logger.info("For %s examples, the defaults become: %s.", f"{len(train.rows):,}", ", ".join(shown))
    return assemble(FinetuneConfig, values | changes)


def _paying_buckets(config: FinetuneConfig, features: Sequence[Feature], epochs: float, folds: int) -> int:
    """As many batch lengths as save more padding than they cost to compile. Folds train with the same."""
    length_N, rows = np.array([each.length for each in features]), max(len(each.rows) for each in features)
    token_cost = epochs * max(1, folds) * rows * config.model.layers * config.model.width**2

    def cost(count: int) -> float:
        padded = fitted_lengths(length_N.tolist(), config.data.length, count)
        return token_cost * int(padded[np.searchsorted(padded, length_N)].sum()) + _COMPILE_COST * len(padded)

    costs = {count: cost(count) for count in range(config.data.buckets, 0, -1)}
    return min(costs, key=costs.__getitem__)


def is_small_dev_set(config: FinetuneConfig, scores: Mapping[str, Any]) -> bool:
    """Whether its best epoch would be mostly luck, so that it may choose only the first step or the last."""
    if not config.train.fit_to_data or config.task.best_by or "folds" in scores:
        return False
    return scores.get("queries", scores.get("examples", _LEAST_TO_CHOOSE)) < _LEAST_TO_CHOOSE
