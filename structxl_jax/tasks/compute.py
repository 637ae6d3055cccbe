"""How a config's arithmetic is done on a platform."""

import logging
from dataclasses import replace

import jax.numpy as jnp
from jax.typing import DTypeLike

from structxl_jax.config.backbones import backbones_with
from structxl_jax.config.keys import require
from structxl_jax.config.schema import ExecutionConfig, FinetuneConfig, PretrainConfig
from structxl_jax.models.encoder import Compute
from structxl_jax.training.devices.utilization import multiplies_bfloat16

logger = logging.getLogger(__name__)

_LEAST_BFLOAT16_WIDTH = 384  # a narrower model spends too little of its time in products to gain
# On a CPU a scan copies every activation, so layers are unrolled, unless that would compile for too long.
_MOST_UNROLLED_LAYERS = 12


def dtype_for(name: str, platform: str) -> DTypeLike:
    return jnp.float32 if name == "float32" or (name == "auto" and platform == "cpu") else jnp.bfloat16


def suggest_bfloat16(config: PretrainConfig | FinetuneConfig, platform: str) -> None:
    is_undecided = platform == "cpu" and config.train.dtype == "auto"
    if is_undecided and config.model.width >= _LEAST_BFLOAT16_WIDTH and multiplies_bfloat16():
        logger.info("This CPU has bfloat16 instructions: --config.train.dtype=bfloat16 should train faster.")


def compute_for(config: PretrainConfig | FinetuneConfig, platform: str) -> Compute:
    kernel, model = config.execution.kernel, config.model
    require(
        kernel != "stock" or model.traits.stock_kernels,
        f"execution.kernel=stock needs the {backbones_with('stock_kernels')} backbone. "
        "Set it to pallas or plain.",
    )
    require(
        kernel != "pallas" or not model.distance_buckets,
        "execution.kernel=pallas cannot add the bias of model.distance_buckets. Set execution.kernel=plain.",
    )
    scan = config.execution.scan_layers
    scans_anyway = platform != "cpu" or model.layers > _MOST_UNROLLED_LAYERS
    return Compute(
        dtype=dtype_for(config.train.dtype, platform),
        scan_layers=scan == "on" or (scan == "auto" and scans_anyway),
        remat=config.execution.remat,
        kernel=kernel,
    )


def for_prediction(compute: Compute, execution: ExecutionConfig) -> Compute:
    """With no backward pass, a scan is as fast on a CPU too, and compiles in half the time."""
    return replace(compute, scan_layers=execution.scan_layers != "off", frozen_layers=0)
