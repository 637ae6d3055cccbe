"""The two compiled passes: states at every position, and one token's probability given all the others."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from structxl_jax.config.schema import ModelConfig
from structxl_jax.inference.runner import CACHED_TOKENS, BatchRunner
from structxl_jax.inference.windows import Padded, Window, pad
from structxl_jax.interop.model import LoadedModel
from structxl_jax.models.encoder import Compute, Encoder
from structxl_jax.models.functional import take_positions
from structxl_jax.models.memory import Memory
from structxl_jax.models.pretraining import PretrainingModel
from structxl_jax.models.streams import Rows
from structxl_jax.tasks.compute import dtype_for
from structxl_jax.text.templates import Row
from structxl_jax.training.devices.placement import Placement

_MOST_UNROLLED_LAYERS = 6  # fewer than in training, since each length is compiled anew
_MOST_ROWS = 32  # of a batch


@dataclass(frozen=True)
class Passes:
    """Hashed by value, so that models of one architecture share their compilations."""

    config: ModelConfig
    vocab_size: int
    mask_id: int
    permuted: bool  # the model predicts from its query stream
    compute: Compute

    @classmethod
    def of(cls, model: LoadedModel, dtype: str) -> "Passes":
        config, trained = model.config, model.history.config if model.history else {}
        tokens = trained.get("objective", {}).get("tokens")
        permuted = tokens == "permutation" if tokens else config.traits.released_permuted
        compute = Compute(dtype_for(dtype, jax.default_backend()), config.layers > _MOST_UNROLLED_LAYERS)
        return cls(config, model.vocab_size, model.tokenizer.special.mask, permuted, compute)

    @functools.partial(jax.jit, static_argnums=0)
    def states(self, params: Any, batch: Padded, memory: Memory | None) -> tuple[Array, Memory | None]:
        """The last layer as [B, L, D], and the memory with these rows added."""
        rows = _rows(batch).replace(reuse_length=batch.token_BL.shape[1] if memory else 0)
        encoder = Encoder(self.config, self.vocab_size, self.compute)
        encoded: Any = encoder.apply({"params": params["encoder"]}, rows, memory=memory)
        return encoded.content_BRD.astype(jnp.float32), encoded.memory

    @functools.partial(jax.jit, static_argnums=0)
    def predict_token(
        self, params: Any, batch: Padded, position_B: Array, memory: Memory | None
    ) -> tuple[Array, Array]:
        """The log probability of each row's token at its position, and whether that is the highest.

        All rows share the memory, which has one row.
        """
        rows, position_B1 = _rows(batch), position_B[:, None]
        label_B1 = take_positions(rows.token_BL, position_B1)
        is_target_BL = jnp.arange(rows.token_BL.shape[1]) == position_B1
        memory = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (len(position_B), *leaf.shape[1:])), memory)
        if not self.permuted:
            rows = rows.replace(token_BL=jnp.where(is_target_BL, self.mask_id, rows.token_BL))
            read = {"read_BR": position_B1}
        else:  # the target comes last in the order, so no other token sees it
            mask_B1, read = jnp.full_like(label_B1, self.mask_id), {"target_BP": position_B1}
            rows = rows.replace(rank_BL=is_target_BL.astype(jnp.int32), query_token_BP=mask_B1)
        model = PretrainingModel(self.config, self.vocab_size, 0, self.compute)
        predictions: Any = model.apply({"params": params}, rows, memory=memory, **read)  # type: ignore[arg-type]
        value_BV = jax.nn.log_softmax(predictions.token_BRV[:, 0])
        return take_positions(value_BV, label_B1)[:, 0], value_BV.argmax(axis=1) == label_B1[:, 0]


class RowReader:
    """A model's passes over any number of rows, none longer than `window`."""

    def __init__(
        self, model: LoadedModel, dtype: str, window: int, placement: Placement | None = None
    ) -> None:
        devices, self._placement = placement.device_count if placement else 1, placement
        self.passes = Passes.of(model, dtype)
        self._run = BatchRunner(window, _MOST_ROWS * devices, CACHED_TOKENS * devices, placement)
        params = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), model.params)
        self.params = jax.device_put(params, placement and placement.replicated)

    def states(self, rows: Sequence[Window | Row]) -> Iterator[tuple[int, np.ndarray]]:
        """Each row's index and its padded last layer, in no order."""
        lengths = [len(row.token_L) for row in rows]
        return self._run(
            lambda batch: self._on_every_host(self.passes.states(self.params, batch, None)[0]),
            rows,
            lengths,
            pad,
        )

    def _on_every_host(self, results: Any) -> Any:
        return jax.device_put(results, self._placement.replicated) if self._placement else results

    def predict(
        self, targets: Sequence[tuple[Window | Row, int]], memory: Memory | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For one position of each row, its token's log probability and whether that is the highest."""

        def collate(own: Sequence[Any], length: int) -> tuple[Padded, np.ndarray]:
            rows, positions = zip(*(target or (None, 0) for target in own), strict=True)
            return pad(rows, length), np.array(positions, np.int32)

        def forward(batch: tuple[Padded, np.ndarray]) -> tuple[Array, Array]:
            return self._on_every_host(self.passes.predict_token(self.params, *batch, memory))

        values, is_best = np.zeros(len(targets)), np.zeros(len(targets), bool)
        lengths = [self._run.window if memory else len(row.token_L) for row, _ in targets]
        for index, found in self._run(forward, targets, lengths, collate):
            values[index], is_best[index] = found
        return values, is_best


def _rows(batch: Padded) -> Rows:
    return Rows(*map(jnp.asarray, batch))  # type: ignore[arg-type]
