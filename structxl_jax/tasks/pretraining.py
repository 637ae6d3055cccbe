"""The pretraining losses, each beside the baseline that a model must beat."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from structxl_jax.config.schema import PretrainConfig
from structxl_jax.data.objectives.batches import PretrainingBatch, blank_batch
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.encoder import Compute, Tap
from structxl_jax.models.functional import stored_as, take_positions
from structxl_jax.models.pretraining import Predictions, PretrainingModel
from structxl_jax.models.streams import Memory, Rows
from structxl_jax.training.runs.state import Params
from structxl_jax.training.task import Noise, Term


@dataclass(frozen=True, eq=False)
class PretrainingTask:
    config: PretrainConfig
    log_frequency_V: np.ndarray
    compute: Compute

    @property
    def model(self) -> PretrainingModel:
        classes = self.config.objective.sentence_classes
        return PretrainingModel(self.config.model, len(self.log_frequency_V), classes, self.compute)

    @property
    def loss_coefficients(self) -> dict[str, float]:
        objective = self.config.objective
        coefficients = {"token_loss": objective.token_weight}
        if objective.word_order:
            coefficients["word_order_loss"] = objective.word_order_weight
        if objective.sentence_classes:
            coefficients["sentence_loss"] = objective.sentence_weight
        return coefficients

    def init_params(self, key: Array) -> Params:
        rows = self._rows(blank_batch(self.config, 1))
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), rows)
        params = self.model.lazy_init(key, shapes)["params"]
        # The model starts as the unigram model, and does not spend its first steps on becoming it.
        params["token_head"]["output_bias"] = jnp.asarray(self.log_frequency_V)
        return params

    def init_carry(self, rows: int) -> Memory | None:
        length = self.config.data.memory_length
        return Memory.empty(self.config.model, rows, length, self.compute.dtype) if length else None

    def loss_weights(self, batch: PretrainingBatch) -> dict[str, Array]:
        weights = {
            "token_loss": batch.targets.weight_BP,
            "word_order_loss": batch.shuffled.weight_BP,
            "sentence_loss": batch.relation_weight_B,
        }
        return {name: jnp.sum(weights[name]) for name in self.loss_coefficients}

    def predict(
        self, params: Params, memory: Memory | None, batch: PretrainingBatch, noise: Noise | None = None
    ) -> Predictions:
        """Token logits at the targets and then at the shuffled positions, and sentence logits."""
        if memory is not None:
            # The batch says 0 at the start of a segment sequence, and the memory says 0 after a skipped step.
            memory = memory._replace(filled_B=jnp.minimum(memory.filled_B, batch.memory_filled_B))
        target_BP, read_BR = jnp.asarray(batch.targets.position_BP), jnp.asarray(batch.shuffled.position_BP)
        objective, tap = self.config.objective, None
        if objective.word_order_layer:
            read_BR, tap = read_BR[:, :0], Tap(objective.word_order_layer, read_BR)
        if objective.tokens == "masked":
            target_BP, read_BR = target_BP[:, :0], jnp.concatenate([target_BP, read_BR], axis=1)
        dropout = Dropout.seeded(self.config.model.dropout, *noise) if noise else None
        return self.model.apply(  # type: ignore[return-value]
            {"params": params},
            self._rows(batch),
            read_BR=read_BR,
            target_BP=target_BP,
            memory=memory,
            dropout=dropout,
            tap=tap,
        )

    def measure(
        self, params: Params, carry: Memory | None, batch: PretrainingBatch, noise: Noise | None
    ) -> tuple[dict[str, Term], Memory | None]:
        targets, shuffled = batch.targets, batch.shuffled
        predictions = self.predict(params, carry, batch, noise)
        label_BR = jnp.concatenate([targets.label_BP, shuffled.label_BP], axis=1)
        loss_BR, is_right_BR = _score(predictions.token_BRV, label_BR, self.compute.dtype)
        count = targets.label_BP.shape[1]
        terms = {
            "token_loss": _mean(loss_BR[:, :count], targets.weight_BP),
            "unigram_loss": Term(jnp.sum(batch.unigram_loss_B), jnp.sum(targets.weight_BP)),
            "token_accuracy": _percent(is_right_BR[:, :count], targets.weight_BP),
            "padding_share": _mean(jnp.mean(~batch.present_BL, axis=1), batch.row_weight_B),
        }
        if self.config.objective.word_order:
            copied_BP = take_positions(jnp.asarray(batch.token_BL), jnp.asarray(shuffled.position_BP))
            terms["word_order_loss"] = _mean(loss_BR[:, count:], shuffled.weight_BP)
            terms["word_order_accuracy"] = _percent(is_right_BR[:, count:], shuffled.weight_BP)
            terms["word_order_baseline"] = _percent(copied_BP == shuffled.label_BP, shuffled.weight_BP)
        if predictions.sentence_BC is not None:
            loss_B, is_right_B = _score(predictions.sentence_BC, jnp.asarray(batch.relation_B), jnp.float32)
            chance = 1 / self.config.objective.sentence_classes
            terms["sentence_loss"] = _mean(loss_B, batch.relation_weight_B)
            terms["sentence_accuracy"] = _percent(is_right_B, batch.relation_weight_B)
            terms["sentence_baseline"] = _percent(jnp.asarray(chance), batch.relation_weight_B)
            terms["labelled_share"] = _mean(jnp.asarray(batch.relation_weight_B), batch.row_weight_B)
        return terms, predictions.memory

    def _rows(self, batch: PretrainingBatch) -> Rows:
        data, permuted = self.config.data, self.config.objective.tokens == "permutation"
        return Rows(
            token_BL=jnp.asarray(batch.token_BL),
            segment_BL=jnp.asarray(batch.segment_BL),
            present_BL=jnp.asarray(batch.present_BL),
            rank_BL=jnp.asarray(batch.rank_BL) if permuted else None,
            backward_B=jnp.asarray(batch.backward_B) if data.reversed_rows else None,
            reuse_length=data.reuse_length,
            query_token_BP=jnp.asarray(batch.query_token_BP),
            masked_B=jnp.asarray(batch.masked_B) if self.config.objective.masked_share else None,
            document_BL=jnp.asarray(batch.document_BL) if data.packs else None,
        )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _score(logits: Array, labels: Array, kept: DTypeLike) -> tuple[Array, Array]:
    """Each label's cross-entropy, and whether it has the highest logit. `kept` is for the backward pass."""
    return _score_forward(logits, labels, kept)[0]


def _score_forward(logits: Array, labels: Array, kept: DTypeLike) -> tuple[tuple[Array, Array], tuple]:
    label_logits = jnp.take_along_axis(logits, labels[..., None], -1, mode="clip")
    peak = logits.max(-1, keepdims=True)
    weights = jnp.exp(logits - peak)
    total = weights.sum(-1, keepdims=True)
    losses = jnp.log(total) - (label_logits - peak)
    return (losses[..., 0], (label_logits >= peak)[..., 0]), (stored_as(weights, kept), total, labels)


def _score_backward(_: DTypeLike, saved: tuple, gradients: tuple[Array, Array]) -> tuple[Array, None]:
    # One pass over the vocabulary. Autodiff takes several, and a scatter.
    (weights, total, labels), scale = saved, gradients[0][..., None]
    is_label = labels[..., None] == jnp.arange(weights.shape[-1])
    return weights * (scale / total) - jnp.where(is_label, scale, 0), None


_score.defvjp(_score_forward, _score_backward)


def _mean(values: Array, weights: np.ndarray) -> Term:
    return Term(jnp.sum(values * weights), jnp.sum(weights))


def _percent(values: Array, weights: np.ndarray) -> Term:
    return _mean(100.0 * values, weights)
