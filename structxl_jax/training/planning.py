"""Whether a step fits a chip's memory, by compiling it, and what would make it fit."""

import dataclasses
import logging
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from structxl_jax.config.schema import ExecutionConfig
from structxl_jax.data.prefetch import Batch
from structxl_jax.training.devices.placement import divisors
from structxl_jax.training.traffic import Traffic, count_traffic
from structxl_jax.training.trainer import Trainer

logger = logging.getLogger(__name__)

Build = Callable[[ExecutionConfig], tuple[Trainer, Batch]]  # the batch shows the shape of a row
UNITS = {"B": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
SLACK = 0.9  # memory falls a little less than in proportion to the micro-batch
# A GPU times cuBLAS against Triton for each product. With none here, assume cuBLAS, which fuses less.
_GPU_OPTIONS: dict[str, Any] = {"xla_gpu_enable_triton_gemm": False}


class Fit(NamedTuple):
    fits: bool
    hbm_bytes: int
    state_bytes: int  # what stays on a chip between steps: parameters, optimizer, carry and frozen arrays
    traffic: Traffic | None = None  # counted only for a GPU


def device_bytes(tree: Any) -> int:
    """One device's share of abstract arrays."""
    leaves = jax.tree.leaves(tree)
    return sum(math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize for leaf in leaves)


def measure(trainer: Trainer, batch: Batch, limit_bytes: int) -> Fit:
    execution, state = (
        trainer.placement.execution,
        device_bytes((trainer.abstract_state, trainer.abstract_frozen)),
    )
    logger.info(
        "Compiling for %d chips with execution.accumulation=%d, execution.remat=%s and execution.fsdp=%d.",
        *(trainer.placement.device_count, execution.accumulation, execution.remat, execution.fsdp),
    )
    is_gpu = trainer.placement.platform == "gpu"
    try:
        compiled = trainer.trace(batch).lower().compile(_GPU_OPTIONS if is_gpu else None)
    except jax.errors.JaxRuntimeError as error:
        if (needed := _refused_bytes(str(error), state)) is None:
            raise
        return Fit(False, needed, state)
    memory = compiled.memory_analysis()
    assert memory is not None
    if is_gpu:  # it allocates all temporaries as one block, gaps included
        results = memory.output_size_in_bytes - memory.alias_size_in_bytes
        needed = memory.argument_size_in_bytes + results + memory.temp_size_in_bytes
        traffic = count_traffic(compiled.as_text() or "", trainer.placement.device_count)
        return Fit(needed <= limit_bytes, needed, state, traffic)
    # The peak is what the compiler holds against its limit. Arguments plus temporaries count some twice.
    needed = memory.peak_memory_in_bytes + memory.generated_code_size_in_bytes
    return Fit(needed <= limit_bytes, needed, state)


def _refused_bytes(message: str, state_bytes: int) -> int | None:
    """The compiler's own figure, from any of the ways in which it says that memory ran out."""
    if "RESOURCE_EXHAUSTED" not in message:
        return None
    if match := re.search(r"(?:Used |temporaries \()([\d.]+)([BKMGT])", message):
        return int(float(match[1]) * UNITS[match[2]])
    if match := re.search(r"Allocation \(size=(\d+)\) would exceed", message):
        return int(match[1]) + state_bytes
    return None


def find_remedy(
    build: Build, trainer: Trainer, fit: Fit, limit_bytes: int, chips_per_slice: int
) -> tuple[ExecutionConfig, Fit] | None:
    """Settings that were compiled and fit, or None if not even the most frugal ones do."""
    while (execution := _more_frugal(trainer, fit, limit_bytes, chips_per_slice)) is not None:
        trainer, batch = build(execution)
        fit = measure(trainer, batch, limit_bytes)
        if fit.fits:
            return execution, fit
    return None


def _more_frugal(
    trainer: Trainer, fit: Fit, limit_bytes: int, chips_per_slice: int
) -> ExecutionConfig | None:
    """Accumulation repeats no work, so it comes first. A compile takes minutes, so the steps are large."""
    execution = trainer.placement.execution
    rows = trainer.train.batch_size // trainer.placement.device_count
    can_shard = execution.fsdp < chips_per_slice
    sharded = dataclasses.replace(execution, fsdp=chips_per_slice)
    room = limit_bytes - fit.state_bytes
    if room <= 0:
        return sharded if can_shard else None
    wanted = execution.accumulation * (fit.hbm_bytes - fit.state_bytes) / (SLACK * room)
    finer = [count for count in divisors(rows) if count > execution.accumulation]
    if finer and (finer[-1] >= wanted or execution.remat == "layer"):
        return dataclasses.replace(execution, accumulation=next((n for n in finer if n >= wanted), finer[-1]))
    if execution.remat != "layer":
        return dataclasses.replace(execution, remat="layer")
    return sharded if can_shard else None
