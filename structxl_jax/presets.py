"""What the shipped configs build on: the four sizes of every recipe, and the keys of a task."""

import dataclasses
from typing import Any

from ml_collections import ConfigDict

from structxl_jax.config.resolve import SIZED
from structxl_jax.config.schema import FinetuneConfig, PretrainConfig
from structxl_jax.config_files import with_origin
from structxl_jax.errors import InputError, suggest

_FOR_ANY_DATA = ("classify", "tag", "embed", "rank")  # the benchmarks keep their papers' settings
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
    if name in _FOR_ANY_DATA:
        values["task"] |= {"new_head": "fitted", "calibrate": True}
        values["data"]["folds"], values["train"]["fit_to_data"] = 3, True
    return with_origin(ConfigDict(values), f"task_config:{name}")
