"""`plan`: the step that `pretrain` would run, compiled for a TPU slice that is not here."""

import dataclasses
import functools
from typing import Any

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
from structxl_jax.tasks.flops import flops_per_step
from structxl_jax.text.find_tokenizer import load_tokenizer
from structxl_jax.training import planning
from structxl_jax.training.devices.slices import Slice
from structxl_jax.training.devices.utilization import peak_flops
from structxl_jax.training.fitting import fitted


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
    """Whether the step fits a TPU slice such as `v5e-256`. Afterwards this process cannot use a real TPU.

    Where it does not fit, `remedy` has overrides with which it does, or is None.

    Args:
        data: a token store, whose vocabulary's size takes the place of `vocab_size`.
        utilization: the share of the chips' peak that the run's length assumes.
    """
    resolved = load_pretrain_config(as_name("config", config), as_keys(overrides))
    target = Slice.named(topology)
    for flag, value in [("--slices", slices), ("--vocab-size", vocab_size)]:
        if value < 1:
            raise InputError(f"{flag} is {value}. Give at least 1.")
    if not 0 < utilization <= 1:
        raise InputError(f"--utilization is {utilization}. Give a share above 0 and up to 1, such as 0.4.")
    size = _vocab_size(as_name("data", data)) if data else vocab_size
    return {"steps": resolved.train.steps} | _compiled(resolved, size, target, slices, utilization)


def _vocab_size(store: str) -> int:
    if is_remote(store):  # without copying the corpus here
        return load_tokenizer(open_path(store) / TOKENIZER).size
    return open_sources([store])[0].store.tokenizer.size


def _compiled(
    config: PretrainConfig, vocab_size: int, target: Slice, slices: int, utilization: float
) -> dict[str, Any]:
    devices, limit = target.devices(slices), target.hbm_limit_bytes
    build = functools.partial(blank_trainer, config, vocab_size, devices)
    trainer, batch = build(fitted(build, config.execution, limit))
    fit = planning.measure(trainer, batch, limit)
    placement, flops = trainer.placement, flops_per_step(config, vocab_size)
    peak = peak_flops(placement.device_kind)
    assert peak is not None
    step_seconds = flops / (utilization * peak * placement.device_count)
    result = {
        "fits": fit.fits,
        "hbm_bytes": fit.hbm_bytes,
        "hbm_limit_bytes": limit,
        "state_bytes": fit.state_bytes,
        "parameters": trainer.parameter_count,
        "chips": placement.device_count,
        "accumulation": placement.execution.accumulation,
        "remat": placement.execution.remat,
        "flops_per_step": flops,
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
