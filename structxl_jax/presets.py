"""Shipped defaults: the four sizes of every recipe, the keys of a task, and what follows a given model."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from structxl_jax.config import ModelConfig, PretrainConfig
from structxl_jax.config_files import with_origin
from structxl_jax.errors import InputError, suggest
from structxl_jax.finetune_config import FinetuneConfig

SIZED = "sized_config:"  # how the origin of a config begins that builds on no recipe
_SIZES: dict[str, dict[str, Any]] = {
    "tiny": {
        "model": {"layers": 2, "width": 128, "heads": 4, "dropout": 0.0, "init_deviation": 0.05},
        "data": {"length": 64},
        "optimizer": {"learning_rate": 2e-3},
        "train": {
            "steps": 4000,
            "batch_size": 32,
            "log_every": 50,
            "eval_every": 500,
            "checkpoint_every": 500,
        },
        "heldout": {"windows": 1024},
    },
    "small": {
        "model": {"layers": 4, "width": 256, "heads": 4, "init_deviation": 0.035},
        "data": {"length": 128},
        "optimizer": {"learning_rate": 1e-3},
        "train": {"steps": 20_000, "batch_size": 32, "eval_every": 1000, "checkpoint_every": 5000},
    },
    "base": {
        "train": {"checkpoint_every": 50_000},
    },
    "large": {
        "model": {"layers": 24, "width": 1024, "heads": 16},
        "train": {"batch_size": 512, "checkpoint_every": 50_000},
    },
}
_CONTINUING_RATE, _BASE_WIDTH, _BASE_LAYERS = 2e-5, 768, 12
_NARROW_WIDTH, _MOST_FINETUNING_RATE = 384, 1e-3
_CUT_AS_IN_PAPERS = ("glue:", "snli", "imdb", "race")
_CONTINUING_AT_MOST = {
    "train.steps": 10_000,
    "train.batch_size": 32,
    "train.eval_every": 1000,
    "train.checkpoint_every": 5000,
}


def sized_config(size: str) -> ConfigDict:
    """Every pretraining key, with the values of the `bert` recipe at one size."""
    if size not in _SIZES:
        raise InputError(f"config: there is no size {size!r}. {suggest(size, _SIZES)}")
    config = ConfigDict(dataclasses.asdict(PretrainConfig()))
    config.update(_SIZES[size])
    config.execution.update(fit=True, data_workers=-1)
    return with_origin(config, SIZED + size)


def task_config(name: str) -> ConfigDict:
    """Every fine-tuning key but the architecture's, which comes from the checkpoint."""
    values = dataclasses.asdict(FinetuneConfig())
    values["model"], values["task"]["name"] = {"dropout": values["model"]["dropout"]}, name
    values["task"] |= {"head": "keep", "fit_threshold": True, "threshold_slack": 2.0}
    return with_origin(ConfigDict(values), f"task_config:{name}")


def for_continuing(
    values: Mapping[str, Any], architecture: ModelConfig, trained_length: int
) -> dict[str, Any]:
    """A recipe's values are for starting from scratch. A trained model gets a gentler schedule."""
    gentler = {key: min(most, values[key]) for key, most in _CONTINUING_AT_MOST.items()}
    remat = {"execution.remat": "layer"} if architecture.layers > _BASE_LAYERS else {}
    rate = _CONTINUING_RATE * _BASE_WIDTH / architecture.width
    # Muon's products outweigh so small a batch, and released weights were not trained by it.
    return gentler | {"optimizer.name": "adamw"} | _fitted(rate, values, trained_length) | remat


def for_finetuning(
    values: Mapping[str, Any], architecture: ModelConfig, trained_length: int
) -> dict[str, Any]:
    """A task's values are for Base. Wider models take smaller steps, and narrow ones far larger."""
    width = architecture.width
    rate = values["optimizer.learning_rate"] * _BASE_WIDTH / width * max(1, _NARROW_WIDTH / width) ** 2
    fitted = _fitted(min(rate, _MOST_FINETUNING_RATE), values, trained_length)
    # A model that is shorter than a paper's would cut far more than the paper did.
    is_short = trained_length < values["data.length"] and values["task.name"].startswith(_CUT_AS_IN_PAPERS)
    return fitted | ({"data.long_text": "windows"} if is_short else {})


def _fitted(rate: float, values: Mapping[str, Any], trained_length: int) -> dict[str, Any]:
    return {
        "optimizer.learning_rate": float(f"{rate:.2g}"),
        "data.length": min(values["data.length"], trained_length),
    }
