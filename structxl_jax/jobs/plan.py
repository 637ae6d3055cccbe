"""`plan`: the step that `pretrain` would run, compiled for TPUs or GPUs that are not here."""

import dataclasses
import functools
import logging
import numbers
from typing import Any

import jax
import jax.numpy as jnp

from structxl_jax.config.keys import require
from structxl_jax.config.schema import PretrainConfig
from structxl_jax.config_files import load_pretrain_config
from structxl_jax.data.mixture import open_sources
from structxl_jax.data.store import TOKENIZER
from structxl_jax.errors import InputError
from structxl_jax.files.paths import is_remote, open_path
from structxl_jax.jobs.arguments import (
    Name,
    Overrides,
    Result,
    as_keys,
    as_name,
)
from structxl_jax.jobs.messages import messages
from structxl_jax.jobs.pretrain import blank_trainer
from structxl_jax.tasks.compute import obstacle_to_kernel, with_kernel
from structxl_jax.tasks.flops import flops_per_step
from structxl_jax.text.find_tokenizer import load_tokenizer
from structxl_jax.training import planning
from structxl_jax.training.devices.gpus import GPU_NAMES, Cluster
from structxl_jax.training.devices.slices import Slice
from structxl_jax.training.devices.utilization import peak_flops
from structxl_jax.training.fitting import fitted
from structxl_jax.training.traffic import Traffic

logger = logging.getLogger(__name__)

_NO_CUDNN = "this JAX compiles cuDNN's attention only on a GPU. JAX 0.10.2 and 0.11.2 do so without one."


@messages()
def plan(
    config: Name,
    topology: str,
    *,
    slices: int = 1,
    data: Name | None = None,
    vocab_size: int = 32000,
    utilization: float = 0.4,
    overrides: Overrides = None,
) -> Result:
    """Whether the step fits TPUs such as `v5e-256` or GPUs such as `h100-8`, and how long it may take.

    Where it does not fit, `remedy` has overrides with which it does, or is None. Afterwards this process
    cannot use a real accelerator.

    Args:
        data: a token store, whose vocabulary's size takes the place of `vocab_size`.
        utilization: the share of the chips' peak that the run's length assumes, unless its bound is lower.
    """
    resolved = load_pretrain_config(as_name("config", config), as_keys(overrides))
    target = Cluster.named(str(topology)) or Slice.named(str(topology), GPU_NAMES)
    for flag, value in [("--slices", slices), ("--vocab-size", vocab_size)]:
        if not isinstance(value, numbers.Integral) or value < 1:
            raise InputError(f"{flag} is {value!r}. Give a whole number that is at least 1.")
    if not isinstance(utilization, numbers.Real) or not 0 < utilization <= 1:
        raise InputError(f"--utilization is {utilization!r}. Give a share above 0 and up to 1, such as 0.4.")
    size = _vocab_size(as_name("data", data)) if data else vocab_size
    return {"steps": resolved.train.steps} | _compiled(resolved, size, target, slices, utilization)


def _vocab_size(store: str) -> int:
    if is_remote(store):  # without copying the corpus here
        return load_tokenizer(open_path(store) / TOKENIZER).size
    return open_sources([store])[0].store.tokenizer.size


def _compiled(
    config: PretrainConfig, vocab_size: int, target: Slice | Cluster, slices: int, utilization: float
) -> dict[str, Any]:
    devices, limit = target.devices(slices), target.hbm_limit_bytes
    config = _with_assumed_kernel(config, devices[0])
    build = functools.partial(blank_trainer, config, vocab_size, devices)
    trainer, batch = build(fitted(build, config.execution, target.memory_limit))
    fit = planning.measure(trainer, batch, limit)
    placement, flops = trainer.placement, flops_per_step(config, vocab_size)
    peak = peak_flops(placement.device_kind)
    assert peak is not None
    seconds_at_peak = flops / (peak * placement.device_count)
    bound = _bound(seconds_at_peak, fit.traffic, target)
    utilization = min(utilization, bound["utilization_bound"] or 1)
    step_seconds = seconds_at_peak / utilization
    result = {
        "fits": fit.fits,
        "hbm_bytes": fit.hbm_bytes,
        "hbm_limit_bytes": limit,
        "state_bytes": fit.state_bytes,
        "parameters": trainer.parameter_count,
        "chips": placement.device_count,
        "accumulation": placement.execution.accumulation,
        "remat": placement.execution.remat,
        "device_kind": placement.device_kind,
        "kernel": placement.execution.kernel,
        "flops_per_step": flops,
        **bound,
        "utilization": utilization,
        "step_seconds": step_seconds,
        "run_hours": config.train.steps * step_seconds / 3600,
    }
    if fit.fits:
        return result
    if (found := planning.find_remedy(build, trainer, fit, limit, target.chips)) is None:
        return result | {"remedy": None}
    given, frugal = dataclasses.asdict(config.execution), dataclasses.asdict(found[0])
    remedy = {f"execution.{key}": value for key, value in frugal.items() if value != given[key]}
    return result | {"remedy": remedy, "remedy_hbm_bytes": found[1].hbm_bytes}


def _with_assumed_kernel(config: PretrainConfig, device: Any) -> PretrainConfig:
    """Only a device can settle `auto`. A TPU's plan is of memory alone, and plain attention needs more."""
    asked = config.execution.kernel
    may_be_cudnn = asked != "plain" and device.platform == "gpu" and not obstacle_to_kernel(config, "gpu")
    if may_be_cudnn and not _compiles_cudnn(device):
        require(
            asked == "auto", f"execution.kernel is stock, but {_NO_CUDNN} Install one, or leave the key out."
        )
        logger.warning("The plan is for plain attention, which needs more memory and traffic: %s", _NO_CUDNN)
        may_be_cudnn = False
    return with_kernel(config, may_be_cudnn or asked == "stock")


def _compiles_cudnn(device: Any) -> bool:
    sharding = jax.sharding.NamedSharding(jax.sharding.Mesh([device], "one"), jax.sharding.PartitionSpec())
    operand = jax.ShapeDtypeStruct((1, 64, 1, 64), jnp.bfloat16, sharding=sharding)
    attend = jax.jit(functools.partial(jax.nn.dot_product_attention, implementation="cudnn"))
    try:
        attend.lower(operand, operand, operand).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _bound(seconds_at_peak: float, traffic: Traffic | None, target: Slice | Cluster) -> dict[str, Any]:
    """The roofline: arithmetic, memory and links all work at once and at their peaks."""
    if traffic is None or not isinstance(target, Cluster):
        return dict.fromkeys(["traffic_bytes", "exchanged_bytes", "utilization_bound", "bound_by"])
    seconds = {
        "arithmetic": seconds_at_peak,
        "memory": traffic.memory_bytes / target.gpu.memory_bandwidth,
        "links": traffic.sent_bytes / target.link_bandwidth,
    }
    slowest = max(seconds, key=seconds.__getitem__)
    return {
        "traffic_bytes": traffic.memory_bytes,
        "exchanged_bytes": traffic.sent_bytes,
        "utilization_bound": seconds_at_peak / seconds[slowest],
        "bound_by": slowest,
    }
