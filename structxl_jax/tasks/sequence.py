"""What the tasks with logits for a whole text share: classes, labels, number, choice and rank."""

import abc
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from structxl_jax.data.labelled.batches import Collate, Tokens, padded_tokens, padded_vectors
from structxl_jax.data.labelled.examples import Examples, Prediction
from structxl_jax.data.labelled.features import Feature, FeatureSet, sequence_features
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.finetuning import SequenceModel
from structxl_jax.models.functional import MASKED
from structxl_jax.models.streams import Rows
from structxl_jax.tasks.base import (
    HELD_TOKENS_A_ROW,
    ByRow,
    FinetuningTask,
    Outputs,
    apply_network,
    in_parts,
    init_network,
    rows_and_dropout,
    sample_rows,
)
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.training.runs.state import Params
from structxl_jax.training.task import Noise


class SequenceBatch(NamedTuple):
    """T counts an example's targets."""

    tokens: Tokens
    target_BT: np.ndarray
    weight_B: np.ndarray  # 0 in rows that only fill the batch


class SequenceTask(FinetuningTask):
    """With data.long_text=windows, a long text's windows are read apart and their logits are pooled."""

    config_keys: ClassVar[str] = "data.long_text"

    def features(self, examples: Examples, tokenizer: Tokenizer) -> FeatureSet:
        listed, head = examples.rows, self.head
        targets = self.targets(listed) if examples.label_column else [0.0] * len(listed)
        scaled = [np.subtract(target, head.mean) / head.scale for target in targets]
        return FeatureSet(
            listed, *sequence_features(listed, self.texts, scaled, tokenizer, self.model, self.data)
        )

    @property
    def advice_for_cuts(self) -> str:
        return "Set data.long_text=windows."

    def collator(self, features: Sequence[Feature]) -> Collate:
        return functools.partial(
            _collate, max(len(feature.rows) for feature in features), _target_size(features)
        )

    @property
    def network(self) -> SequenceModel:
        return SequenceModel(
            self.model, self.vocab_size, self.head.outputs, self.data.length, self.compute, self.head.averages
        )

    def init_params(self, key: Array) -> Params:
        return init_network(self.network, key, sample_rows(), Dropout.off())

    def forward(self, params: Params, batch: SequenceBatch, noise: Noise | None, predicting: bool) -> ByRow:
        tokens, apply = batch.tokens, functools.partial(apply_network, self.network, params)
        examples, options, length = tokens.token_BCL.shape
        if predicting or self.data.long_text != "windows":  # `outputs` has taken the windows apart
            logits = apply(*rows_and_dropout(tokens, noise, self.model.dropout))
        else:
            window = min(length, self.data.length)
            windows = length // window
            length_BCW = jnp.clip(tokens.length_BC[:, :, None] - window * jnp.arange(windows), 0, window)
            apart: Any = (*(x.reshape(examples, -1, window) for x in tokens[:2]), length_BCW)
            rows, dropout = rows_and_dropout(Tokens(*apart), noise, self.model.dropout)
            logits = in_parts(apply, rows, dropout, examples * options * HELD_TOKENS_A_ROW // window)
            present_NW1 = length_BCW.reshape(-1, windows, 1) > 0
            logits = self._pooled(logits.reshape(examples * options, windows, -1), present_NW1)
        logits_BC = logits.reshape(examples, -1)
        if options > 1:  # an example may have fewer than the batch has room for
            logits_BC = jnp.where(tokens.length_BC > 0, logits_BC, MASKED)
        return {"label_loss": self.loss(logits_BC, jnp.asarray(batch.target_BT)), "logits": logits_BC}

    def head_logits(self, params: Params, rows: Rows, hidden_BLD: Array | None) -> Array:
        return apply_network(self.network, params, rows, Dropout.off(), hidden_BLD)[:, None]

    @abc.abstractmethod
    def loss(self, logits_BC: Array, target_BT: Array) -> Array:
        """Of each example."""

    @property
    def pools_by_max(self) -> bool:
        """Whether a long text's logits are the highest of its windows', and not their mean."""
        return False

    def _pooled(self, logits_WC: Any, present_WC: Any) -> Any:
        """Over the last axis but one, of NumPy's arrays or of JAX's."""
        if self.pools_by_max:
            return logits_WC.max(axis=-2, where=present_WC, initial=MASKED)
        return logits_WC.sum(axis=-2, where=present_WC) / present_WC.sum(axis=-2).clip(1)

    def outputs(
        self, features: Sequence[Feature], predict: Callable[[Sequence[Feature]], Outputs], with_losses: bool
    ) -> Outputs:
        """Each window is predicted as a row, so no text needs a shape of its own."""
        if all(feature.windows == 1 for feature in features):
            return predict(features)
        windows = [
            feature.with_windows(slice(n, n + 1)) for feature in features for n in range(feature.windows)
        ]
        by_window = (output["logits"] for output in predict(windows))

        def pooled(feature: Feature) -> np.ndarray:
            logits_WC = np.array(list(itertools.islice(by_window, feature.windows)))
            present_WC = logits_WC > MASKED  # an option may have fewer windows than another
            return np.where(present_WC.any(axis=0), self._pooled(logits_WC, present_WC), MASKED)

        logits_BC = np.array([pooled(feature) for feature in features], np.float32)
        return self.scored_logits(features, logits_BC) if with_losses else [{"logits": x} for x in logits_BC]

    def scored_logits(self, features: Sequence[Feature], logits_BC: np.ndarray) -> Outputs:
        target_BT = padded_vectors(
            [feature.target for feature in features], _target_size(features), np.float32
        )
        return [
            {"logits": logits_C, "loss": loss, "weight": np.ones(())}
            for logits_C, loss in zip(logits_BC, np.asarray(_losses(self, logits_BC, target_BT)), strict=True)
        ]


@functools.partial(jax.jit, static_argnums=0)
def _losses(task: SequenceTask, logits_BC: Array, target_BT: Array) -> Array:
    return task.loss(logits_BC, target_BT)


def _target_size(features: Sequence[Feature]) -> int:
    return max(np.size(feature.target) for feature in features)


def _collate(options: int, targets: int, features: Sequence[Feature | None], length: int) -> SequenceBatch:
    return SequenceBatch(
        padded_tokens([feature.rows if feature else () for feature in features], options, length),
        padded_vectors([feature.target if feature else () for feature in features], targets, np.float32),
        np.array([feature is not None for feature in features], np.float32),
    )


def classifier_outputs(params: Params) -> int:
    """How many logits a released model's head gives for a text; 0 if it has no such head."""
    return len(params["classifier"]["bias"]) if {"pooler", "classifier"} <= params.keys() else 0


def listed_probabilities(names: Sequence[str], probability_C: np.ndarray, top: int) -> Prediction:
    """All of them, or with task.top the highest few."""
    if not top:
        return {"probabilities": dict(zip(names, probability_C.tolist(), strict=True))}
    best = np.argsort(-probability_C, kind="stable")[:top]
    return {"top": {names[number]: float(probability_C[number]) for number in best}}
