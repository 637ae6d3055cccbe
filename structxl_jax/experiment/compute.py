"""How a config's arithmetic is done on a platform."""

import jax.numpy as jnp

from structxl_jax.config import PretrainConfig
from structxl_jax.finetune_config import FinetuneConfig
from structxl_jax.models.encoder import Compute

_MOST_UNROLLED_LAYERS = 12  # on a CPU, where a scan copies every activation; more would compile for too long


def compute_for(config: PretrainConfig | FinetuneConfig, platform: str) -> Compute:
    on_cpu, dtype, scan = platform == "cpu", config.train.dtype, config.execution.scan_layers
    return Compute(
        dtype=jnp.float32 if dtype == "float32" or (dtype == "auto" and on_cpu) else jnp.bfloat16,
        scan_layers=scan == "on"
        or (scan == "auto" and (not on_cpu or config.model.layers > _MOST_UNROLLED_LAYERS)),
        remat=config.execution.remat,
        kernel=config.execution.kernel,
    )
