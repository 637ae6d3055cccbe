"""Scores a run on its dev set."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from structxl_jax.data.labelled.dev_split import make_folds
from structxl_jax.data.labelled.examples import Prediction
from structxl_jax.data.labelled.features import FeatureSet
from structxl_jax.data.labelled.seen import where
from structxl_jax.data.labelled.writers import write_predictions
from structxl_jax.files.sources import locate
from structxl_jax.inference.predictor import Predictor
from structxl_jax.jobs.finetuning.frozen_start import FrozenStart, sample_of
from structxl_jax.jobs.finetuning.suspects import write_suspects
from structxl_jax.tasks.sets import TrainingSets
from structxl_jax.training.devices import hosts
from structxl_jax.training.runs.state import Params

DEV_PREDICTIONS = "dev_predictions.jsonl"
_FROZEN_FOLDS = 3


@dataclasses.dataclass
class DevSet:
    predictor: Predictor
    sets: TrainingSets
    train: FeatureSet  # the training set, and then any examples that the task has made
    workdir: str

    def __post_init__(self) -> None:
        self.examples = next(iter(self.sets.dev.values()))  # of the main variant
        self._encoded = {variant: self.predictor.encode(part) for variant, part in self.sets.dev.items()}
        self._latest: list[Prediction] = []

    @property
    def best_by(self) -> str:
        return self.predictor.task.best_by

    def can_win(self, scores: Mapping[str, Any]) -> bool:
        return True

    def start(self, params: Params, fits_head: bool) -> Params:
        """The weights of step 0, from the initial model's. Called only if the run has no checkpoint."""
        if not fits_head:
            return params
        task, count = self.predictor.task, len(self.sets.train.rows)
        number_S = sample_of(self.train.features[:count])
        sample = where(self.sets.train, np.isin(np.arange(count), number_S))
        fold_S = make_folds(sample, task, _FROZEN_FOLDS, np.zeros(len(number_S), bool))
        features = [*map(self.train.features.__getitem__, number_S), *self.train.features[count:]]
        frozen = FrozenStart(self.predictor, params, features, never_held_out(fold_S, len(features)))
        held_out = where(sample, fold_S >= 0)
        hosts.on_first_host(lambda: write_suspects(self.workdir, task, held_out, frozen.held_out_logits))
        return frozen.params()

    def evaluate(self, step: int, params: Params) -> dict[str, Any]:
        predictor = dataclasses.replace(self.predictor, params=params)
        scores, self._latest = predictor.evaluate(self._encoded, fitting=True)
        return scores | self.sets.dev_counts

    def keep_predictions(self) -> None:
        """Writes the latest ones, each beside its texts and its label, so that errors can be read."""
        with_cells, task = [], self.predictor.task
        for example in self.examples.rows:
            cells = dict(zip(self.examples.text_columns, example.texts, strict=False))
            cells |= {} if example.label is None else {"label": example.label}
            with_cells.append(example._replace(cells=cells))
        blocks = [(self.examples._replace(rows=with_cells), self._latest)]
        write_predictions(locate(self.workdir) / DEV_PREDICTIONS, blocks, task.benchmark, task)


def never_held_out(fold_N: np.ndarray, count: int) -> np.ndarray:
    """Adds the examples that the task has made."""
    return np.pad(fold_N, (0, count - len(fold_N)), constant_values=-1)
