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
from structxl_jax.training.task import Noise, Task

logger = logging.getLogger(__name__)

_WEIGHT_COPIES = 3  # the gradient, a micro-batch's, and the weights in the compute dtype
_HEADROOM = 1.5  # for a layer's temporaries, and the padding of a TPU's layouts


def fitted(build: Build, execution: ExecutionConfig, limit_bytes: int | None) -> ExecutionConfig:
    """The fewest micro-batches that fit, and remat only if one row does not. Chosen values are kept."""
    if not (limit_bytes and execution.fit and execution.accumulation == 1 and execution.remat == "none"):
        return execution
    for frugal in (execution, dataclasses.replace(execution, remat="layer")):
        trainer, batch = build(frugal)
        state, rows = trainer.abstract_state, trainer.train.batch_size // trainer.placement.device_count
        room = limit_bytes - device_bytes(state) - _WEIGHT_COPIES * device_bytes(state.params)
        if (most_rows := room // (_HEADROOM * row_bytes(trainer.task, state.params, batch))) >= 1:
            break
    count = next((count for count in divisors(rows) if rows // count <= most_rows), rows)
    if (frugal := dataclasses.replace(frugal, accumulation=count)) != execution:
        logger.info(
            "To fit %.1f GiB a device: execution.accumulation=%d, execution.remat=%s.",
            *(limit_bytes / 2**30, count, frugal.remat),
        )
    return frugal


def row_bytes(task: Task, params: Any, batch: Batch) -> int:
    """What the forward pass keeps of each row for the backward pass."""

    def kept(rows: int) -> int:
        def backward(params: Any) -> Any:
            blank = jax.tree.map(lambda own: jnp.zeros((rows, *own.shape[1:]), own.dtype), batch)
            others = task.init_carry(rows), blank, Noise(jnp.uint32(0), jnp.arange(rows))
            return jax.vjp(lambda own: task.measure(own, *others)[0], params)[1]

        return sum(own.size * own.dtype.itemsize for own in jax.tree.leaves(jax.eval_shape(backward, params)))

    return kept(2) - kept(1)
