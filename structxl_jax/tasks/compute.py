"""How a config's arithmetic is done on a platform."""

import logging
from dataclasses import replace
from typing import TypeVar

import jax.numpy as jnp

from structxl_jax.config.backbones import backbones_with
from structxl_jax.config.keys import require
from structxl_jax.config.schema import ExecutionConfig, FinetuneConfig, PretrainConfig
from structxl_jax.models.encoder import Compute
from structxl_jax.models.fused_attention import KERNELS
from structxl_jax.training.devices.placement import asks_determinism, dtype_for
from structxl_jax.training.devices.utilization import multiplies_bfloat16

logger = logging.getLogger(__name__)

Config = TypeVar("Config", PretrainConfig, FinetuneConfig)

_LEAST_BFLOAT16_WIDTH = 384  # a narrower model spends too little of its time in products to gain
_MOST_UNROLLED_LAYERS = 12  # on a CPU; more would compile for too long
_HEAD_WIDTHS = range(8, 129, 8)  # that the kernels take


def suggest_bfloat16(config: PretrainConfig | FinetuneConfig, platform: str) -> None:
    is_undecided = platform == "cpu" and config.train.dtype == "auto"
    if is_undecided and config.model.width >= _LEAST_BFLOAT16_WIDTH and multiplies_bfloat16():
        logger.info("This CPU has bfloat16 instructions: --config.train.dtype=bfloat16 should train faster.")


def obstacle_to_kernel(config: PretrainConfig | FinetuneConfig, platform: str) -> str | None:
    """Why the platform's fused kernel cannot compute this config's attention, if it cannot."""
    model, kernel = config.model, KERNELS.get(platform)
    if kernel is None:
        return "needs a GPU or a TPU"
    needs = {
        f"needs the {backbones_with('stock_kernels')} backbone": model.traits.stock_kernels,
        "cannot add the bias of model.distance_buckets": not model.distance_buckets,
        f"has no dropout, and model.dropout is {model.dropout}": not model.dropout,
        "needs train.dtype=bfloat16": dtype_for(config.train.dtype, platform) == jnp.bfloat16,
        "needs heads whose width is a multiple of 8, up to 128": model.head_width in _HEAD_WIDTHS,
        "may not repeat bit for bit, as execution.deterministic or XLA_FLAGS asks": (
            kernel.is_deterministic or not asks_determinism(config.execution)
        ),
    }
    return next((obstacle for obstacle, is_met in needs.items() if not is_met), None)


def with_kernel(config: Config, is_fused: bool) -> Config:
    return replace(config, execution=replace(config.execution, kernel="stock" if is_fused else "plain"))


def compute_for(config: PretrainConfig | FinetuneConfig, platform: str) -> Compute:
    """Attention is plain under `kernel=auto`, until a run has tried the kernel and put its choice there."""
    is_fused = config.execution.kernel == "stock"
    obstacle = obstacle_to_kernel(config, platform) if is_fused else None
    require(obstacle is None, f"execution.kernel=stock {obstacle}. Set execution.kernel=auto.")
    scan = config.execution.scan_layers
    return Compute(
        dtype=dtype_for(config.train.dtype, platform),
        scan_layers=scan == "on" or (scan == "auto" and not _pays_to_unroll(config, platform)),
        remat=config.execution.remat,
        kernel=KERNELS[platform] if is_fused else None,
    )


def _pays_to_unroll(config: PretrainConfig | FinetuneConfig, platform: str) -> bool:
    """Except on a TPU, a scan copies every activation that it keeps, on the way in and on the way out."""
    if platform == "gpu":
        # Fine-tuning compiles a step for each length. Under FSDP a scan keeps one layer's weights whole.
        return isinstance(config, PretrainConfig) and config.execution.fsdp == 1
    return platform == "cpu" and config.model.layers <= _MOST_UNROLLED_LAYERS


def for_prediction(compute: Compute, execution: ExecutionConfig) -> Compute:
    """With no backward pass, a scan is as fast on a CPU too, and compiles in half the time."""
    return replace(compute, scan_layers=execution.scan_layers != "off", frozen_layers=0)
