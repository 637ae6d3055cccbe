"""The contract between the training loop and what it trains."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax

from structxl_jax.data.prefetch import Batch
from structxl_jax.training.runs.state import Carry, Params

FROZEN = "frozen"  # the key under which a task finds the trainer's frozen arrays among its `params`


def with_frozen(params: Params, frozen: Params) -> Params:
    """The tree that a task reads: the trained parameters and, if there are any, the frozen arrays."""
    return {**params, FROZEN: frozen} if frozen else params


class Term(NamedTuple):
    """A mean as its sum and weight, so that micro-batches and devices can be added up exactly."""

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
        """The loss terms and any other means worth reporting. Without noise, dropout is off.

        If the trainer was given frozen arrays, such as a teacher's weights, they are `params[FROZEN]`.
        """


@runtime_checkable
class CoupledTask(Protocol):
    """A loss that couples the rows of a batch, as in-batch negatives do. It has no carry.

    The step calls these two methods in the place of `measure`.
    """

    def encode(self, params: Params, batch: Batch, noise: Noise | None) -> Any:
        """Encodes each row of the batch independently of the others."""

    def compare(self, local: Any, gathered: Any, rows_B: jax.Array) -> dict[str, Term]:
        """This device's share of the loss terms, from its encoded rows and those of the global batch."""
