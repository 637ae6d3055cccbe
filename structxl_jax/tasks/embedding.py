"""Trains vectors. A row's loss depends on the whole batch, so encoding and comparing are apart."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from structxl_jax.data.labelled.batches import LabelledBatch, collate
from structxl_jax.data.labelled.features import Feature
from structxl_jax.models.finetuning import StatesModel
from structxl_jax.models.functional import MASKED
from structxl_jax.tasks.embedder import POOLING_WEIGHTS, Embedder
from structxl_jax.tasks.finetuning import TOKENS_A_ROW, ByRow, FinetuningTask, cross_entropy
from structxl_jax.training.runs.state import Params
from structxl_jax.training.task import Noise, Term

DENSE = "dense"  # among the params while an embedder's dense layers learn
_DENSE_TENSORS = {"kernel": "linear.weight", "bias": "linear.bias"}
_USUAL_PERCENT = 90  # so many of the rows have all their negatives in each step
_CANDIDATES_SEED = np.uint32(0x9E3779B9)  # so that the two sides have different dropout


class PairBatch(NamedTuple):
    """Anchors are apart, since queries are short. The first of a row's candidates is the right one."""

    anchors: LabelledBatch  # the target is the pair's score; the passage starts after a prompt
    candidates: LabelledBatch
    key_BC: np.ndarray  # of the anchor, then of each candidate: equal for equal texts, and 0 for none


def in_turns(features: list[Feature], most_negatives: int) -> list[Feature]:
    """Every row is padded to the widest, so one with unusually many negatives is divided into several."""
    if not most_negatives:
        return features
    usual = np.percentile([len(own.rows) - 2 for own in features], _USUAL_PERCENT, method="higher")
    width, divided = int(np.clip(usual, 1, most_negatives)), []
    for own in features:
        for start in range(2, max(len(own.rows), 3), width):
            rows, target = own.rows[start : start + width], np.ravel(own.target)
            target = np.concatenate([target[:3], target[1 + start : 1 + start + width]])
            divided.append(own._replace(rows=own.rows[:2] + rows, target=target, is_alternative=start > 2))
    return divided


def collate_pairs(
    texts: int, longest_anchor: int, features: Sequence[Feature | None], length: int
) -> PairBatch:
    """A feature's target is its score, then its texts' keys. Its passage is where pooling starts."""

    def side(rows: slice, which: int) -> list[Feature | None]:
        return [
            own and Feature(0, own.rows[rows], np.ravel(own.target)[:1], (own.passage[which], 0))
            for own in features
        ]

    key_BC = np.zeros((len(features), texts), np.int32)
    for key_C, own in zip(key_BC, features, strict=True):
        if own:
            key_C[: len(own.rows)] = np.ravel(own.target)[1:]
    anchors = collate(1, 1, side(slice(1), 0), min(length, longest_anchor))
    return PairBatch(anchors, collate(texts - 1, 1, side(slice(1, None), 1), length), key_BC)


def _dense_params(embedder: Embedder) -> Params:
    """Named and laid out as every other layer's, so that weight decay treats them alike."""
    return {
        str(number): {
            ours: jnp.asarray(layer.tensors[theirs].T, jnp.float32)
            for ours, theirs in _DENSE_TENSORS.items()
            if theirs in layer.tensors
        }
        for number, layer in enumerate(embedder.dense)
    }


def with_learned_dense(embedder: Embedder, dense: Params) -> Embedder:
    layers = (
        layer._replace(tensors={_DENSE_TENSORS[name]: own.T.copy() for name, own in dense[str(n)].items()})
        for n, layer in enumerate(embedder.dense)
    )
    return replace(embedder, dense=tuple(layers))


class Vectors(NamedTuple):
    vector_BCD: Array  # of length 1; the anchor's is first
    key_BC: Array
    score_B: Array


@dataclass(frozen=True, eq=False)
class EmbeddingTask(FinetuningTask):
    """Each anchor picks its passage from all of the batch's."""

    embedder: Embedder = field(default_factory=Embedder)

    @property
    def _model(self) -> StatesModel:
        return StatesModel(self.config.model, self.vocab_size, self.compute)

    def init_params(self, key: Array) -> Params:
        learns = self.embedder.dense and self.config.task.train_dense
        return {**super().init_params(key), **({DENSE: _dense_params(self.embedder)} if learns else {})}

    def _row_weights(self, batch: Any) -> Array:
        return jnp.asarray(batch.anchors.weight_B)

    def encode(self, params: Params, batch: PairBatch, noise: Noise | None) -> Vectors:
        other_noise = noise and noise._replace(step_seed=noise.step_seed ^ _CANDIDATES_SEED)
        sides = (
            self._vectors(params, batch.anchors, noise),
            self._vectors(params, batch.candidates, other_noise),
        )
        score_B = jnp.asarray(batch.anchors.target_BT[:, 0])
        return Vectors(jnp.concatenate(sides, axis=1), jnp.asarray(batch.key_BC), score_B)

    def compare(self, own: Vectors, whole: Vectors, rows_B: Array) -> dict[str, Term]:
        """N counts the whole batch's candidates, and M its rows."""
        key_N, anchor_B1 = whole.key_BC[:, 1:].ravel(), own.key_BC[:, :1]
        vector_ND = whole.vector_BCD[:, 1:].reshape(len(key_N), -1)
        cosine_BN = jnp.matmul(own.vector_BCD[:, 0], vector_ND.T, precision="highest")
        # No negative: the anchor itself, and any text that some row gives as this anchor's passage.
        same_anchor_BM, is_passage_MN = anchor_B1 == whole.key_BC[:, 0], whole.key_BC[:, 1:2] == key_N
        answers_BN = same_anchor_BM.astype(jnp.float32) @ is_passage_MN.astype(jnp.float32) > 0
        right_B = rows_B * (own.key_BC.shape[1] - 1)
        counts_BN = ~answers_BN & (key_N != anchor_B1) & (key_N > 0)
        counts_BN |= right_B[:, None] == jnp.arange(len(key_N))
        loss_B = cross_entropy(jnp.where(counts_BN, self.config.task.scale * cosine_BN, MASKED), right_B)
        is_real_B = anchor_B1[:, 0] > 0
        return {"label_loss": Term(jnp.where(is_real_B, loss_B, 0).sum(), is_real_B.sum(dtype=jnp.float32))}

    def measure(
        self, params: Params, carry: None, batch: Any, noise: Noise | None
    ) -> tuple[dict[str, Term], None]:
        vectors = self.encode(params, batch, noise)
        return self.compare(vectors, vectors, jnp.arange(len(vectors.score_B))), None

    def predict(self, params: Params, batch: Any) -> ByRow:
        return {"vectors": self.encode(params, batch, None).vector_BCD}

    def _vectors(self, params: Params, side: LabelledBatch, noise: Noise | None) -> Array:
        batch, options, length = side.token_BCL.shape
        most_rows = batch * TOKENS_A_ROW // length if noise else batch * options
        states = self._in_parts(params, *self._rows_and_dropout(side, noise), most_rows)
        states = states.reshape(batch * options, length, -1)
        at_L, first_B1 = jnp.arange(length), jnp.repeat(side.passage_B2[:, :1], options, axis=0)
        stop_B1 = jnp.maximum(jnp.reshape(side.length_BC, (-1, 1)), first_B1 + 1)
        inside_BL1 = ((at_L >= first_B1) & (at_L < stop_B1))[:, :, None]
        state_BLD = jnp.where(inside_BL1, states.astype(jnp.float32), 0)
        pooled = [
            jnp.where(inside_BL1, state_BLD, -jnp.inf).max(axis=1)
            if name == "max"
            else (POOLING_WEIGHTS[name](at_L, first_B1, stop_B1)[:, :, None] * state_BLD).sum(axis=1)
            for name in self.embedder.poolings
        ]
        vector_BD = jnp.concatenate(pooled, axis=1)
        embedder = with_learned_dense(self.embedder, params[DENSE]) if DENSE in params else self.embedder
        for layer in embedder.dense:
            vector_BD = layer(vector_BD)
        vector_BD = vector_BD[:, : embedder.truncate_dim]
        vector_BD *= jax.lax.rsqrt(jnp.maximum(jnp.square(vector_BD).sum(axis=1, keepdims=True), 1e-24))
        return vector_BD.reshape(batch, options, -1)


class SimilarityTask(EmbeddingTask):
    """CoSENT: of any two pairs, the one with the higher score should have the higher cosine."""

    def compare(self, own: Vectors, whole: Vectors, rows_B: Array) -> dict[str, Term]:
        cosine_M = self.config.task.scale * (whole.vector_BCD[:, 0] * whole.vector_BCD[:, 1]).sum(axis=1)
        is_real_M = whole.key_BC[:, 0] > 0
        is_lower_MM = (whole.score_B[:, None] < whole.score_B) & is_real_M[:, None] & is_real_M
        excess_MM = jnp.where(is_lower_MM, cosine_M[:, None] - cosine_M, MASKED)
        rows = (own.key_BC[:, 0] > 0).sum(dtype=jnp.float32)
        return {"label_loss": Term(rows * jax.nn.softplus(jax.nn.logsumexp(excess_MM)), rows)}
