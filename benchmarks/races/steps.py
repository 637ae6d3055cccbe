"""A pretraining step at Base's width. All sides get the same shapes, batches, dropout, clipping and AdamW."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from races.turns import ROUNDS, Inputs, Side, Step
from structxl_jax.config.schema import PretrainConfig
from structxl_jax.config_files import load_pretrain_config
from structxl_jax.data.mixture import open_sources
from structxl_jax.data.objectives.batches import PretrainingBatch, training_batches

_SHAPE = {
    "model.layers": 4,
    "train.batch_size": 2,
    "train.dtype": "float32",
    "optimizer.name": "adamw",
    "execution.devices": 1,
}
_VOCAB_SIZE = 32_000  # the store uses only the first of them
_WARM_UP_STEPS = 3  # compile, and fill the memory

Update = Callable[[PretrainingBatch], Step]  # prepares the batch, which a data worker would do in a run


def ours(config: PretrainConfig) -> Update:
    from structxl_jax.jobs.pretrain import blank_trainer, fitted_config
    from structxl_jax.training.devices.hosts import start_jax

    start_jax()
    trainer, _ = blank_trainer(config, _VOCAB_SIZE, None, fitted_config(config, _VOCAB_SIZE).execution)
    state = trainer.init_state()

    def update(batch: PretrainingBatch) -> object:
        nonlocal state
        state, metrics = trainer.step(state, batch, 0)
        return trainer.fetch(metrics)

    return lambda batch: functools.partial(update, batch)


def peer(config: PretrainConfig, compiled: bool) -> Update:
    from races.peers import Peer

    model = Peer(config, _VOCAB_SIZE, compiled)
    return lambda batch: functools.partial(model.update, model.inputs(batch), rate=1e-6)


def side(make: Callable[[PretrainConfig], Update], recipe: str, keys: Mapping[str, Any]) -> Side:
    def steps(inputs: Inputs) -> list[Step]:
        config = load_pretrain_config(f"{recipe}:base", {**_SHAPE, **keys, **inputs.overrides})
        update, batches = make(config), training_batches(config, open_sources([inputs.store]))
        rows = np.arange(config.train.batch_size)
        every = [update(batches(step, rows)) for step in range(_WARM_UP_STEPS + ROUNDS)]
        for step in every[:_WARM_UP_STEPS]:
            step()
        return [*every[_WARM_UP_STEPS:]]

    return steps


def race(recipe: str, keys: Mapping[str, Any]) -> dict[str, Side]:
    makers: dict[str, Callable[[PretrainConfig], Update]] = {
        "ours": ours,
        "compiled": functools.partial(peer, compiled=True),
        "eager": functools.partial(peer, compiled=False),
    }
    return {name: side(make, recipe, keys) for name, make in makers.items()}
