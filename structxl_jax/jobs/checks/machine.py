"""Starts JAX with a CPU beside the devices, says what it finds, and chooses a config to suit."""

import importlib.metadata
import os
import platform
import re
from pathlib import Path
from typing import Any

import jax

from structxl_jax.config.schema import PretrainConfig
from structxl_jax.config_files import load_pretrain_config
from structxl_jax.jobs.checks.request import ACCELERATOR_CONFIG, CPU_CONFIG, Request
from structxl_jax.training.devices import hosts
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.devices.slices import GIB

_PACKAGES = re.compile(r"structxl.jax|jax|jaxlib|flax|optax|orbax.checkpoint|numpy|libtpu.*|jax.*plugin")
_VARIABLES = ("JAX_PLATFORMS", "XLA_FLAGS", "LIBTPU_INIT_ARGS", "XLA_PYTHON_CLIENT_MEM_FRACTION")
_BASE_ROW_BYTES, _MOST_ROWS = 3 * GIB // 2, 32  # a device; generous, so that it covers the state too


def start(scratch: Path) -> None:
    # JAX starts only the platforms that are listed. The first stays the default.
    listed = jax.config.values["jax_platforms"]
    if listed and "cpu" not in listed.split(","):
        jax.config.update("jax_platforms", f"{listed},cpu")
    hosts.start_jax()
    # One step is compiled three times. Only the first host writes to a cache, so several gain nothing.
    if jax.process_count() == 1 and not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(scratch / "compiled"))


def describe() -> dict[str, Any]:
    device = jax.local_devices()[0]
    installed = {own.name: own.version for own in importlib.metadata.distributions()}
    packages = {name: installed[name] for name in sorted(filter(_PACKAGES.fullmatch, map(str, installed)))}
    return {
        "platform": device.platform,
        "device_kind": device.device_kind,
        "devices": jax.device_count(),
        "hosts": jax.process_count(),
        "host": jax.process_index(),
        "system": f"{platform.platform()}; {' '.join(device.client.platform_version.split())}",
        "versions": {"python": platform.python_version(), **packages},
        "environment": {name: os.environ[name] for name in _VARIABLES if os.environ.get(name)},
    }


def chosen_config(request: Request) -> tuple[str, PretrainConfig]:
    """The user's config as it is, or a shipped one with a batch that suits the devices."""
    on_cpu = jax.default_backend() == "cpu"
    name = request.config or (CPU_CONFIG if on_cpu else ACCELERATOR_CONFIG)
    config = load_pretrain_config(name, request.overrides)
    placement, accumulation = Placement(config.execution), config.execution.accumulation
    if not request.config:
        rows = config.train.batch_size // accumulation if on_cpu else _base_rows(placement)
        batch = {"train.batch_size": placement.whole_rows(rows) * accumulation}
        config = load_pretrain_config(name, batch | dict(request.overrides))
    placement.require_divisible(config.train.batch_size)
    return name, config


def _base_rows(placement: Placement) -> int:
    """A power of two for each device. Base's own batch would take long on a few devices."""
    fitting = (placement.memory_limit or 0) // _BASE_ROW_BYTES
    return min(_MOST_ROWS, 1 << max(0, fitting.bit_length() - 1)) * placement.device_count
