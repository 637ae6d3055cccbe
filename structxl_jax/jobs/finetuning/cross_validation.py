"""Scores a run that trains on all of its examples, by copies of it that each leave a fold out.

The copies are trained first, with the run's compiled step. The run keeps only their logits.
"""

import dataclasses
import io
import logging
import time
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from etils import epath

from structxl_jax.data import heartbeat
from structxl_jax.data.labelled.batches import TrainingBatches
from structxl_jax.errors import InputError, StoppedBySignal
from structxl_jax.files.paths import open_path, write_whole, writing
from structxl_jax.jobs.finetuning.dev_set import DevSet, never_held_out
from structxl_jax.jobs.finetuning.frozen_start import FrozenStart
from structxl_jax.jobs.finetuning.suspects import write_suspects
from structxl_jax.jobs.progress import QUIET_SECONDS
from structxl_jax.training.devices import hosts
from structxl_jax.training.runs.state import Params
from structxl_jax.training.step import Requests
from structxl_jax.training.stopping import StopSignal
from structxl_jax.training.trainer import Trainer

logger = logging.getLogger(__name__)

FOLDS = "folds"
ByStep = dict[str, np.ndarray]  # a fold's logits, at each step of the run that is evaluated


@dataclasses.dataclass
class CrossValidation(DevSet):
    trainer: Trainer
    batches: TrainingBatches

    def __post_init__(self) -> None:
        super().__post_init__()
        assert self.sets.fold_N is not None
        self._fold_N, self._fold_H = self.sets.fold_N, self.sets.fold_N[self.sets.fold_N >= 0]
        self._count, self._held_out = int(self._fold_N.max()) + 1, self._encoded[""]
        self._logits: dict[int, ByStep] = {}
        self._calibrated_HC = np.zeros(0)

    @property
    def best_by(self) -> str:
        """On so few examples, accuracy is too noisy to tell steps apart."""
        return self.predictor.task.config.best_by or "loss"

    def can_win(self, scores: Mapping[str, Any]) -> bool:
        """A lower loss is not enough if fewer answers are right than the frozen encoder's."""
        task = self.predictor.task
        if not task.fits_head or task.config.best_by or task.head.weights:
            return bool(scores)
        is_right_H = self._logits_at(0).argmax(axis=1) == task.targets(self.examples.rows)
        return (scores.get("accuracy") or 0) >= 100 * is_right_H.mean() - 1e-6

    def start(self, params: Params, fits_head: bool) -> Params:
        features = self.train.features
        fold_N = never_held_out(self._fold_N, len(features))
        frozen = FrozenStart(self.predictor, params, features, fold_N) if fits_head else None
        self._warn_of_unscored()
        with StopSignal() as stop:
            for fold in range(self._count):
                if not hosts.on_first_host(self._file(fold).exists):
                    self._keep(fold, self._train(fold, frozen.params(fold) if frozen else params, stop))
        logger.info("Training on all examples. Its held-out scores are those of the folds.")
        return frozen.params() if frozen else params

    def evaluate(self, step: int, params: Params) -> dict[str, Any]:
        if any(str(step) not in self._stored(fold) for fold in range(self._count)):
            return {}  # train.eval_every was changed on a resume
        task: Any = self.predictor.task
        logits_HC = self._logits_at(step)
        outputs = task.scored_logits(self._held_out.features, logits_HC)
        scores, self._latest = self.predictor.scored(self._held_out, True, outputs)
        self._calibrated_HC = logits_HC / scores.get("temperature", 1)
        return scores | {"folds": self._count} | self.sets.dev_counts

    def keep_predictions(self) -> None:
        super().keep_predictions()
        write_suspects(self.workdir, self.predictor.task, self.examples, self._calibrated_HC)

    def _warn_of_unscored(self) -> None:
        task = self.predictor.task
        scored = set(task.targets(self.examples.rows))
        if names := [name for number, name in enumerate(task.head.labels) if number not in scored]:
            logger.warning(
                "no fold could spare an example of these classes, so the scores leave them out: %s. "
                "Add examples of them.",
                ", ".join(names[:10]) + ", ..." * (len(names) > 10),
            )

    def _logits_at(self, step: int) -> np.ndarray:
        logits_HC = np.zeros((len(self._fold_H), self.predictor.task.head.outputs), np.float32)
        for fold in range(self._count):
            logits_HC[self._fold_H == fold] = self._stored(fold)[str(step)]
        return logits_HC

    def _train(self, fold: int, params: Params, stop: StopSignal) -> ByStep:
        """For as many epochs as the run, and so for fewer steps."""
        trainer, config, logits = self.trainer, self.trainer.train, {}
        batches = self.batches.without(set(np.flatnonzero(self._fold_N == fold).tolist()))
        pace = batches.steps_per_epoch / self.batches.steps_per_epoch
        steps, title = round(pace * config.steps), f"Fold {fold + 1} of {self._count}"
        features = [self._held_out.features[number] for number in np.flatnonzero(self._fold_H == fold)]
        logger.info("%s: %s steps, with %s examples held out.", title, f"{steps:,}", f"{len(features):,}")
        state, done, shown_at = trainer.init_state(params), 0, time.monotonic()
        for evaluated in [*range(0, config.steps, config.eval_every), config.steps]:
            while done < round(pace * evaluated):
                batch = batches(done, trainer.local_rows)
                # The run's step at the same point of the schedule gives the rate.
                state, metrics = trainer.step(
                    state, batch, done * config.steps // steps, Requests(stop=stop.received)
                )
                done += 1
                heartbeat.beat()
                if trainer.fetch(metrics).requests.stop:
                    raise StoppedBySignal(
                        f"a signal arrived in fold {fold + 1}. The same command resumes there."
                    )
                if time.monotonic() - shown_at >= QUIET_SECONDS:
                    logger.info("%s: step %s of %s.", title, f"{done:,}", f"{steps:,}")
                    shown_at = time.monotonic()
            predictor = dataclasses.replace(self.predictor, params=trainer.global_params(state))
            outputs = predictor.outputs(self._held_out._replace(features=features))
            logits[str(evaluated)] = np.array([output["logits"] for output in outputs])
        return logits

    def _file(self, fold: int) -> epath.Path:
        return open_path(self.workdir) / FOLDS / f"{fold}.npz"

    def _keep(self, fold: int, logits: ByStep) -> None:
        def write() -> None:
            content = io.BytesIO()
            np.savez(content, allow_pickle=False, **logits)
            with writing(self._file(fold)):
                write_whole(self._file(fold), content.getvalue())

        hosts.on_first_host(write)
        self._logits[fold] = logits

    def _stored(self, fold: int) -> ByStep:
        if fold not in self._logits:
            try:
                self._logits[fold] = dict(np.load(io.BytesIO(self._file(fold).read_bytes())))
            except (FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile) as error:
                raise InputError(
                    f"{self._file(fold)} is missing or damaged. Restore it, or give another --workdir."
                ) from error
        return self._logits[fold]
