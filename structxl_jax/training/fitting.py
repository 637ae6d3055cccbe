"""Chooses accumulation and remat for a device's memory from shapes alone, since compiling takes minutes."""

import dataclasses
import logging
from typing import Any

import jax
import jax.numpy as jnp

from structxl_jax.config.schema import ExecutionConfig
from structxl_jax.data.prefetch import Batch
from structxl_jax.training.devices.placement import divisors
from structxl_jax.training.planning import Build, device_bytes
from structxl_jax.training.runs.state import Params
from structxl_jax.training.task import Noise, Task, with_frozen

logger = logging.getLogger(__name__)

_WEIGHT_COPIES = 3  # the gradient, a micro-batch's, and the weights in the compute dtype
_HEADROOM = 1.5  # for a layer's temporaries, and the padding of a TPU's layouts


def fitted(build: Build, execution: ExecutionConfig, limit_bytes: int | None) -> ExecutionConfig:
    """The fewest micro-batches that fit, with remat only if one row does not. A user's choice is kept."""
    if not (limit_bytes and execution.fit and execution.accumulation == 1 and execution.remat == "none"):
        return execution
    trainer, batch = build(execution)
    state, frozen = trainer.abstract_state, trainer.abstract_frozen
    free_bytes = limit_bytes - device_bytes((state, frozen)) - _WEIGHT_COPIES * device_bytes(state.params)

    def max_rows(task: Task) -> float:
        return free_bytes // (_HEADROOM * row_bytes(task, state.params, frozen, batch))

    chosen = execution
    if (fitting_rows := max_rows(trainer.task)) < 1:
        chosen = dataclasses.replace(execution, remat="layer")
        fitting_rows = max_rows(build(chosen)[0].task)
    rows = trainer.train.batch_size // trainer.placement.device_count
    count = next((count for count in divisors(rows) if rows // count <= fitting_rows), rows)
    if (chosen := dataclasses.replace(chosen, accumulation=count)) != execution:
        logger.info(
            "To fit %.1f GiB of device memory, using execution.accumulation=%d and execution.remat=%s.",
            *(limit_bytes / 2**30, count, chosen.remat),
        )
    return chosen


def row_bytes(task: Task, params: Params, frozen: Params, batch: Batch) -> int:
    """The activations of one row that the forward pass keeps for the backward pass."""

    def residual_bytes(rows: int) -> int:
        def residuals(params: Params, frozen: Params) -> Any:
            blank = jax.tree.map(lambda leaf: jnp.zeros((rows, *leaf.shape[1:]), leaf.dtype), batch)
            inputs = task.init_carry(rows), blank, Noise(jnp.uint32(0), jnp.arange(rows))
            return jax.vjp(lambda trained: task.measure(with_frozen(trained, frozen), *inputs)[0], params)[1]

        leaves = jax.tree.leaves(jax.eval_shape(residuals, params, frozen))
        return sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)

    return residual_bytes(2) - residual_bytes(1)  # the difference leaves out the weights
