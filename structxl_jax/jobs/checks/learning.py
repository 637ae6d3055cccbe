"""A short run: its loss must fall, and after a stop and a resume it must end with the same weights."""

import functools
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from structxl_jax.config.schema import PretrainConfig
from structxl_jax.data.mixture import WeightedStore, log_frequencies
from structxl_jax.data.objectives.batches import training_batches
from structxl_jax.errors import StoppedBySignal, StructXLError
from structxl_jax.files.paths import open_path
from structxl_jax.jobs.checks.miniature import (
    FOR_STOCK_KERNEL,
    VOCAB_SIZE,
    Weights,
    by_path,
    gather_weights,
    miniature_config,
    synthetic_stores,
)
from structxl_jax.jobs.checks.results import Figure, Measurement, Skipped
from structxl_jax.jobs.pretrain import build_task, build_trainer, train
from structxl_jax.training.devices import hosts
from structxl_jax.training.devices.placement import Placement, asks_determinism
from structxl_jax.training.observer import Observer
from structxl_jax.training.runs.logs import STARTS, read_lines
from structxl_jax.training.runs.run import Run

STEPS, _LAST_STEPS = 40, 5
MAX_LOSS_LEFT = 0.85
MAX_DRIFT = 0.1  # allowed where sums have no fixed order, as a share of the distance the weights moved
_KEYS = {
    "train.steps": STEPS,
    "optimizer.learning_rate": 3e-3,
    "heldout.windows": 16,
    "heldout.run_windows": 2,
}


class _Uninterrupted(NamedTuple):
    token_losses: list[float]
    first: Weights
    last: Weights


class _Preemption(Observer):
    def stepped(self, step: int, losses: Mapping[str, float | None], tokens_per_second: float) -> None:
        if step == STEPS // 2:
            signal.raise_signal(signal.SIGTERM)


class ShortRun:
    """Trains a very small model with the config's backbone, dtype and execution keys."""

    def __init__(self, config: PretrainConfig, scratch: Path, workdir: str | None) -> None:
        # Under `auto`, the run that is resumed and the one beside it might choose differently.
        for_kernel = FOR_STOCK_KERNEL if config.execution.kernel == "stock" else {"execution.kernel": "plain"}
        keys = {**_KEYS, **for_kernel, "train.dtype": config.train.dtype}
        self._config = miniature_config(config.model.backbone, config.execution, 16, keys)
        self._placement, self._scratch, self._workdir = Placement(self._config.execution), scratch, workdir

    def learn(self) -> Measurement:
        losses = self._uninterrupted.token_losses
        first, last = losses[0], float(np.mean(losses[-_LAST_STEPS:]))
        figures = [
            Figure("share of loss left", last / first, MAX_LOSS_LEFT),
            Figure("steps not finite", int(np.isnan(losses).sum()), 0),
        ]
        return Measurement(figures, f"from {first:.2f} to {last:.2f} in {STEPS} steps")

    def resume(self) -> Measurement:
        folder = self._shared_folder()
        try:
            self._pretrain(folder, _Preemption())
        except StoppedBySignal:
            self._pretrain(folder, Observer())
        start = hosts.on_first_host(lambda: read_lines(open_path(folder) / STARTS)[-1]["step"])
        if not start:
            raise StructXLError("the run did not stop on SIGTERM and go on from its checkpoint")
        resumed, (_, first, last) = by_path(Run(folder).params()[1]), self._uninterrupted
        drift, note = _distance(resumed, last) / _distance(last, first), f"from step {start} of {STEPS}"
        if self._placement.platform != "gpu" or asks_determinism(self._config.execution):
            return Measurement([Figure("weights' drift", drift, 0)], note)
        note += "; for an exact resume, set execution.deterministic=true"
        return Measurement([Figure("weights' drift", drift, MAX_DRIFT)], note)

    def _pretrain(self, folder: str, observer: Observer) -> None:
        train(self._config, self._sources, folder, observer)

    def _shared_folder(self) -> str:
        scratch = Path(hosts.gather(str(self._scratch))[0])
        if self._workdir:
            return str(open_path(self._workdir) / scratch.name)
        if not all(hosts.gather(scratch.exists())):
            raise Skipped("the hosts need a folder that all of them see: give --workdir")
        return str(scratch / "run")

    @functools.cached_property
    def _sources(self) -> list[WeightedStore]:
        return synthetic_stores(self._config, VOCAB_SIZE, self._scratch)

    @functools.cached_property
    def _uninterrupted(self) -> _Uninterrupted:
        """Trains without a run directory, since a pod's hosts may share no folder."""
        placement, batches = self._placement, training_batches(self._config, self._sources)
        task = build_task(self._config, log_frequencies(self._sources), placement.platform)
        trainer = build_trainer(task, placement)
        state, losses = trainer.init_state(), []
        first = gather_weights(trainer.global_params(state), placement)
        for step in range(STEPS):
            state, unread = trainer.step(state, batches(step, trainer.local_rows), step)
            metrics = trainer.fetch(unread)
            term = metrics.terms["token_loss"]
            losses.append(float(term.total / term.weight) if metrics.finite else np.nan)
        return _Uninterrupted(losses, first, gather_weights(trainer.global_params(state), placement))


def _distance(one: Weights, other: Weights) -> float:
    return float(np.sqrt(sum(np.square(one[path] - other[path]).sum() for path in other)))
