"""The contract between the training loop and what it trains."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax

from structxl_jax.data.prefetch import Batch
from structxl_jax.training.runs.state import Carry, Params


class Term(NamedTuple):
    """A mean that is not divided yet, so that micro-batches and devices can be added up exactly."""

    total: jax.Array
    weight: jax.Array


class Noise(NamedTuple):
    """All that dropout may depend on, so that it is the same however the batch is divided."""

    step_seed: jax.Array  # a uint32 scalar, drawn from the run's seed and the step
    rows_B: jax.Array  # each row's index in the global batch


class Task(Protocol):
    @property
    def loss_coefficients(self) -> Mapping[str, float]:
        """The loss is the sum of these terms' means, each times its coefficient."""

    def init_params(self, key: jax.Array) -> Params:
        """Fresh parameters. Leaves whose names end in `kernel` or `embedding` get weight decay."""

    def init_carry(self, rows: int) -> Carry:
        """The carry of rows that remember nothing: all zeros."""

    def loss_weights(self, batch: Batch) -> Mapping[str, jax.Array]:
        """The weight that `measure` will give each loss term, known before the model runs."""

    def measure(
        self, params: Params, carry: Carry, batch: Batch, noise: Noise | None
    ) -> tuple[dict[str, Term], Carry]:
        """The loss terms and any other means worth reporting. Without noise, dropout is off."""


@runtime_checkable
class CoupledTask(Protocol):
    """A task with no carry whose rows' losses depend on one another. Training calls these, not `measure`."""

    def encode(self, params: Params, batch: Batch, noise: Noise | None) -> Any:
        """Arrays with a row for each of the batch's, which depends on no other."""

    def compare(self, own: Any, whole: Any, rows_B: jax.Array) -> dict[str, Term]:
        """These rows' share of the loss terms. `whole` has all rows of the global batch, encoded."""
