"""NVIDIA GPUs by name, as devices that can be compiled for with no GPU present."""

import importlib.util
import os
import re
from typing import Any, NamedTuple

from structxl_jax.errors import InputError
from structxl_jax.training.devices.slices import GIB

_PER_HOST, _MOST_HOSTS = 8, 256
_PREALLOCATED = 0.75  # of a GPU's memory, which is all that JAX uses unless told otherwise
_SCRATCH = 0.05  # of that, kept back for what cuDNN asks for only on a device


class Architecture(NamedTuple):
    capability: int
    cores: int
    fpus_per_core: int
    clock_ghz: float
    shared_bytes_per_core: int
    cache_bytes: int
    # Bytes a second in one direction: a GPU's NVLink, and the eight network cards of NVIDIA's own hosts.
    within_host: float
    between_hosts: float


class Gpu(NamedTuple):
    kind: str
    architecture: Architecture
    memory_bytes: int
    memory_bandwidth: float

    @property
    def target_config(self) -> str:
        """XLA's description of a device, in protobuf's text format."""
        chip = self.architecture
        return f"""
            platform_name: "CUDA" device_description_str: "{self.kind}"
            runtime_version {{ major: 12 minor: 9 }} dnn_version_info {{ major: 9 minor: 10 }}
            gpu_device_info {{
                cuda_compute_capability {{ major: {chip.capability} }}
                core_count: {chip.cores} fpus_per_core: {chip.fpus_per_core} clock_rate_ghz: {chip.clock_ghz}
                device_memory_size: {self.memory_bytes} memory_bandwidth: {self.memory_bandwidth:.0f}
                l2_cache_size: {chip.cache_bytes} shared_memory_per_core: {chip.shared_bytes_per_core}
                shared_memory_per_block: 49152
                shared_memory_per_block_optin: {chip.shared_bytes_per_core - 1024}
                registers_per_core_limit: 65536 registers_per_block_limit: 65536
                threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
                block_dim_limit_x: {2**31 - 1} block_dim_limit_y: 65535 block_dim_limit_z: 65535
            }}"""


_AMPERE = Architecture(8, 108, 64, 1.41, 164 << 10, 40 << 20, 300e9, 200e9)
_HOPPER = Architecture(9, 132, 128, 1.98, 228 << 10, 50 << 20, 450e9, 400e9)
GPUS = {
    "a100-40gb": Gpu("NVIDIA A100-SXM4-40GB", _AMPERE, 39 * GIB, 1.555e12),
    **dict.fromkeys(["a100-80gb", "a100"], Gpu("NVIDIA A100-SXM4-80GB", _AMPERE, 79 * GIB, 2.039e12)),
    "h100": Gpu("NVIDIA H100 80GB HBM3", _HOPPER, 79 * GIB, 3.35e12),
    "h200": Gpu("NVIDIA H200", _HOPPER, 139 * GIB, 4.8e12),
}
GPU_NAMES = ", ".join(f"{model}-N" for model in sorted(GPUS))


class Cluster(NamedTuple):
    gpu: Gpu
    chips: int

    @classmethod
    def named(cls, name: str) -> "Cluster | None":
        """None for a name that is no GPU's."""
        model = next((model for model in GPUS if f"{name.lower()}-".startswith(f"{model}-")), None)
        if model is None:
            return None
        counted = re.fullmatch(r"-([1-9]\d{0,3})", name[len(model) :], re.ASCII)
        chips = int(counted[1]) if counted else 0
        if not 0 < chips <= _PER_HOST * _MOST_HOSTS or (chips > _PER_HOST and chips % _PER_HOST):
            raise InputError(
                f"--topology {name}: give one of {GPU_NAMES}. N is the number of GPUs: from 1 to "
                f"{_PER_HOST}, or a multiple of {_PER_HOST} up to {_PER_HOST * _MOST_HOSTS}."
            )
        return cls(GPUS[model], chips)

    @property
    def memory_limit(self) -> int:
        """As a run would read it from a device."""
        return int(_PREALLOCATED * self.gpu.memory_bytes)

    @property
    def hbm_limit_bytes(self) -> int:
        return int((1 - _SCRATCH) * self.memory_limit)

    @property
    def link_bandwidth(self) -> float:
        """A ring through several hosts is as fast as the network between them."""
        chip = self.gpu.architecture
        return chip.within_host if self.chips <= _PER_HOST else chip.between_hosts

    def devices(self, slices: int = 1) -> list[Any]:
        """Afterwards this process cannot use a real GPU."""
        if slices != 1:
            raise InputError("--slices is for TPUs. Leave it out, and count all the GPUs in --topology.")
        if not any(importlib.util.find_spec(f"jax_cuda{version}_plugin") for version in (12, 13)):
            raise InputError(
                "planning for a GPU needs JAX's CUDA compiler, though no GPU. Install StructXL with the "
                "`cuda` or `cuda13` extra, on Linux."
            )
        # Of a step that is too large, the compiler logs its own rough guesses as errors.
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        import jax
        from jax.experimental import topologies

        jax.config.update("jax_platforms", "cpu")
        shape = f"1x{-(-self.chips // _PER_HOST)}x{min(self.chips, _PER_HOST)}"
        found = topologies.get_topology_desc(
            "gpu", "cuda", target_config=self.gpu.target_config, topology=shape
        )
        return list(found.devices)
