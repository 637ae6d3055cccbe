"""What the loop trains in fine-tuning. A row of the Kind table supplies the model and the loss."""

import abc
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from structxl_jax.config.schema import FinetuneConfig
from structxl_jax.data.labelled.batches import LabelledBatch, collate
from structxl_jax.data.labelled.examples import Head
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.encoder import Compute
from structxl_jax.models.finetuning import SequenceModel
from structxl_jax.models.functional import MASKED
from structxl_jax.models.streams import Rows
from structxl_jax.training.runs.state import Params
from structxl_jax.training.task import Noise, Term

ByRow = dict[str, Array]

TOKENS_A_ROW = 256  # however long its texts are, a step holds the activations of about so many


@dataclass(frozen=True, eq=False)
class FinetuningTask(abc.ABC):
    config: FinetuneConfig
    head: Head
    vocab_size: int
    compute: Compute

    @property
    def loss_coefficients(self) -> dict[str, float]:
        return {"label_loss": 1.0}

    def init_params(self, key: Array) -> Params:
        batch = jax.tree.map(jnp.asarray, collate(1, 1, [None], 8))
        return self._model.init(key, *self._inputs(batch, None, predicting=False))["params"]

    def init_carry(self, rows: int) -> None:
        return None

    def loss_weights(self, batch: LabelledBatch) -> dict[str, Array]:
        return dict.fromkeys(self.loss_coefficients, self._row_weights(batch).sum())

    def measure(
        self, params: Params, carry: None, batch: LabelledBatch, noise: Noise | None
    ) -> tuple[dict[str, Term], None]:
        outputs = self._outputs(params, batch, noise, predicting=False)
        losses, weights = self._losses(outputs, batch), self.loss_weights(batch)
        totals = {name: jnp.where(batch.weight_B > 0, loss_B, 0).sum() for name, loss_B in losses.items()}
        return {name: Term(total, weights[name]) for name, total in totals.items()}, None

    def predict(self, params: Params, batch: LabelledBatch) -> ByRow:
        """Each row's loss, and what its prediction is made from."""
        outputs = self._outputs(params, batch, None, predicting=True)
        losses = self._losses(outputs, batch)
        loss_B = sum(losses[name] * factor for name, factor in self.loss_coefficients.items())
        return {
            "loss": jnp.asarray(loss_B),
            "weight": self._row_weights(batch),
            **self._findings(outputs, batch),
        }

    def update_scales(self, params: Params) -> Params:
        """Layer-wise decay: the heads and the last layer take whole steps, and each one below less."""
        decay, layers = self.config.optimizer.layer_decay, self.config.model.layers

        def scale(path: Any, leaf: Array) -> np.ndarray:
            names = [entry.key for entry in path]
            if names[:2] == ["encoder", "layers"]:
                depth = np.arange(layers)[::-1].reshape(-1, *[1] * (leaf.ndim - 1))
            else:
                depth = np.array(layers if names[0] == "encoder" else 0)
            return np.asarray(decay**depth, np.float32)

        return jax.tree.map_with_path(scale, params)

    def _rows_and_dropout(self, batch: LabelledBatch, noise: Noise | None) -> tuple[Rows, Dropout]:
        """Each option is a row of its own, which sees no other."""
        _, options, length = batch.token_BCL.shape
        present_BL = jnp.arange(length) < jnp.reshape(batch.length_BC, (-1, 1))
        token_BL, segment_BL = (jnp.reshape(x, (-1, length)) for x in (batch.token_BCL, batch.segment_BCL))
        rows = Rows(token_BL, segment_BL, present_BL)
        if noise is None:
            return rows, Dropout.off()
        number_B = (noise.rows_B[:, None] * options + jnp.arange(options)).ravel()
        return rows, Dropout.seeded(self.config.model.dropout, noise.step_seed, number_B)

    @property
    @abc.abstractmethod
    def _model(self) -> Any: ...

    def _inputs(self, batch: LabelledBatch, noise: Noise | None, predicting: bool) -> tuple[Any, ...]:
        return self._rows_and_dropout(batch, noise)

    def _outputs(self, params: Params, batch: LabelledBatch, noise: Noise | None, predicting: bool) -> Any:
        return self._model.apply({"params": params}, *self._inputs(batch, noise, predicting))

    def _in_parts(self, params: Params, rows: Rows, dropout: Dropout, most_rows: int) -> Array:
        """The backward pass computes each part again, so only one's activations are ever held."""
        count = len(rows.token_BL)

        def read(part: tuple[Rows, Array]) -> Array:
            return self._model.apply({"params": params}, part[0], dropout.replace(seed_B=part[1]))

        whole = rows, jnp.broadcast_to(dropout.seed_B, count)
        if count <= most_rows:
            return read(whole)
        size = max(size for size in range(1, max(1, most_rows) + 1) if count % size == 0)
        parts = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), whole)
        return jax.lax.map(jax.checkpoint(read), parts)

    def _row_weights(self, batch: LabelledBatch) -> Array:
        """How many terms each row's loss is the sum of."""
        return jnp.asarray(batch.weight_B)

    def _losses(self, outputs: Any, batch: LabelledBatch) -> ByRow:
        raise NotImplementedError

    def _findings(self, outputs: Any, batch: LabelledBatch) -> ByRow:
        raise NotImplementedError


class SequenceTask(FinetuningTask):
    """Logits from CLS. As it stands, it learns which of them is right."""

    pools_by_max = False  # whether a long text's logits are the highest of its windows', and not their mean

    def pooled(self, logits_WC: Any, present_WC: Any) -> Any:
        """Over the last axis but one, of NumPy's arrays or of JAX's."""
        if self.pools_by_max:
            return logits_WC.max(axis=-2, where=present_WC, initial=MASKED)
        return logits_WC.sum(axis=-2, where=present_WC) / present_WC.sum(axis=-2).clip(1)

    def losses_of(self, logits_BC: np.ndarray, target_BT: np.ndarray) -> np.ndarray:
        return np.asarray(self._loss(jnp.asarray(logits_BC), jnp.asarray(target_BT)))

    def _outputs(self, params: Params, batch: LabelledBatch, noise: Noise | None, predicting: bool) -> Array:
        """Each window is a row of its own, and they are read a part at a time."""
        if predicting or self.config.data.long_text != "windows":  # TaskRunner has taken the windows apart
            return super()._outputs(params, batch, noise, predicting)
        examples, options, length = batch.token_BCL.shape
        window = min(length, self.config.data.length)
        windows = length // window
        length_BCW = jnp.clip(batch.length_BC[:, :, None] - window * jnp.arange(windows), 0, window)
        token_BCL, segment_BCL = (
            x.reshape(examples, -1, window) for x in (batch.token_BCL, batch.segment_BCL)
        )
        apart = batch._replace(token_BCL=token_BCL, segment_BCL=segment_BCL, length_BC=length_BCW)  # type: ignore[arg-type]
        rows, dropout = self._rows_and_dropout(apart, noise)
        logits = self._in_parts(params, rows, dropout, examples * options * TOKENS_A_ROW // window)
        present_NW1 = length_BCW.reshape(-1, windows, 1) > 0
        return self.pooled(logits.reshape(examples * options, windows, -1), present_NW1)

    @property
    def _model(self) -> SequenceModel:
        config = self.config
        return SequenceModel(
            config.model, self.vocab_size, self.head.outputs, config.data.length, self.compute
        )

    def _findings(self, outputs: Array, batch: LabelledBatch) -> ByRow:
        return {"logits": outputs.reshape(len(batch.weight_B), -1)}

    def _losses(self, outputs: Array, batch: LabelledBatch) -> ByRow:
        return {
            "label_loss": self._loss(self._findings(outputs, batch)["logits"], jnp.asarray(batch.target_BT))
        }

    def _loss(self, logits_BC: Array, target_BT: Array) -> Array:
        loss_B = cross_entropy(logits_BC, target_BT[:, 0])
        weights = self.head.weights
        return loss_B * jnp.asarray(weights)[target_BT[:, 0].astype(int)] if weights else loss_B


def cross_entropy(logits: Array, labels: Array) -> Array:
    """Over the last axis. A label that is no class costs nothing."""
    is_label = labels[..., None] == jnp.arange(logits.shape[-1])
    return -jnp.where(is_label, jax.nn.log_softmax(logits), 0).sum(axis=-1)
