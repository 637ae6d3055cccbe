"""Which devices take part, and which of them holds which rows and parameters."""

import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jax.typing import DTypeLike

from structxl_jax.config.schema import ExecutionConfig
from structxl_jax.data.prefetch import Batch
from structxl_jax.errors import InputError
from structxl_jax.models.shards import FSDP
from structxl_jax.training.devices import hosts

AXES = ("data", FSDP)
_MAX_SCORED_ROWS_PER_DEVICE = 32  # a pod's batch would not fit on the one machine that scores its model
_WORKERS_PER_DEVICE = 2


def dtype_for(name: str, platform: str) -> DTypeLike:
    """What `train.dtype` means on a platform."""
    return jnp.float32 if name == "float32" or (name == "auto" and platform == "cpu") else jnp.bfloat16


def asks_determinism(execution: ExecutionConfig) -> bool:
    """Of a GPU, by the key or by XLA's flag. Other devices need no asking."""
    flag = re.search(r"--xla_gpu_deterministic_ops(=true|=1)?(\s|$)", os.environ.get("XLA_FLAGS", ""), re.I)
    return execution.deterministic or flag is not None


def divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


def memory_limit(devices: Sequence[Any]) -> int | None:
    """The bytes of the smallest of these local devices: 0 if one does not tell, and None on a CPU."""
    if devices[0].platform == "cpu":
        return None
    return min((device.memory_stats() or {}).get("bytes_limit", 0) for device in devices)


class Placement:
    """A mesh over the devices. Rows are divided over both axes, parameters over `fsdp` alone."""

    def __init__(self, execution: ExecutionConfig, devices: Sequence[Any] | None = None) -> None:
        chosen = _choose(jax.devices() if devices is None else devices, execution.devices)
        self.execution = execution
        self.mesh = Mesh(_arrange(chosen, execution), AXES)
        self.device_count = len(chosen)
        self.platform: str = chosen[0].platform
        self.device_kind: str = chosen[0].device_kind
        self.by_row = NamedSharding(self.mesh, P(AXES))
        self.replicated = NamedSharding(self.mesh, P())

    @property
    def compiler_options(self) -> dict[str, Any]:
        is_asked = self.execution.deterministic and self.platform == "gpu"
        return {"xla_gpu_deterministic_ops": True} if is_asked else {}

    @property
    def data_workers(self) -> int:
        """The processes that build batches. By default a CPU has none, since the step needs its cores."""
        if self.execution.data_workers >= 0 or self.platform == "cpu":
            return max(0, self.execution.data_workers)
        return min(_WORKERS_PER_DEVICE * len(self.mesh.local_devices), (os.cpu_count() or 1) // 2)

    @property
    def memory_limit(self) -> int | None:
        """The memory of the smallest device in bytes, or None on a CPU. Every host must read it."""
        local = memory_limit(self.mesh.local_devices)
        return None if local is None else min(hosts.gather(local))

    def shard_map(self, function: Callable[..., Any], in_specs: tuple, out_specs: Any) -> Callable[..., Any]:
        """`jax.shard_map` over the mesh, for arguments that may hold arrays of size 0."""
        mapped = jax.shard_map(
            lambda *parts: function(*restore_empty(parts)),
            mesh=self.mesh,
            in_specs=in_specs,
            out_specs=out_specs,
            check_vma=False,
        )

        def hidden(whole: Any, spec: P) -> Any:
            return hide_if_empty(whole, NamedSharding(self.mesh, spec).shard_shape(whole.shape))

        return lambda *wholes: mapped(*jax.tree.map(hidden, wholes, jax.tree.broadcast(in_specs, wholes)))

    def split_weights(self, tree: Any) -> Any:
        """An FSDP sharding for each leaf, along its longest axis whose size is a multiple of `fsdp`."""
        ways = self.execution.fsdp

        def sharding(leaf: Any) -> NamedSharding:
            axes = [axis for axis, size in enumerate(leaf.shape) if size % ways == 0]
            if ways == 1 or not axes:
                return self.replicated
            longest = max(axes, key=lambda axis: leaf.shape[axis])
            return NamedSharding(self.mesh, P(*[None] * longest, FSDP))

        return jax.tree.map(sharding, tree)

    def whole_rows(self, rows: int) -> int:
        """`rows`, rounded up to a multiple of the device count."""
        return self.device_count * max(1, math.ceil(rows / self.device_count))

    def scoring_rows(self, batch_size: int) -> int:
        """The most rows to score at once, for a model that was trained at this batch size."""
        return min(batch_size // self.execution.accumulation, _MAX_SCORED_ROWS_PER_DEVICE * self.device_count)

    def local_rows(self, rows: int) -> np.ndarray:
        """The global indices of this host's rows, ascending."""
        is_local = [device.process_index == jax.process_index() for device in self.mesh.devices.flat]
        return np.arange(rows).reshape(self.device_count, -1)[is_local].ravel()

    def put_rows(self, batch: Batch) -> Batch:
        """Global arrays from this host's rows."""
        if jax.process_count() == 1:
            return jax.device_put(batch, self.by_row)
        return jax.tree.map(lambda x: jax.make_array_from_process_local_data(self.by_row, x), batch)

    def require_divisible(self, batch_size: int) -> None:
        accumulation = self.execution.accumulation
        unit = self.device_count * accumulation
        if batch_size % unit == 0:
            return
        sizes = [size for size in (batch_size // unit * unit, (batch_size // unit + 1) * unit) if size]
        cures = [f"train.batch_size to {' or '.join(map(str, sizes))}"]
        if batch_size % self.device_count == 0:
            fitting = divisors(batch_size // self.device_count)
            cures.append(f"execution.accumulation to {min(fitting, key=lambda n: abs(n - accumulation))}")
        elif (
            len({device.process_index for device in self.mesh.devices.flat}) == 1
            and batch_size % accumulation == 0
        ):
            counts = [n for n in divisors(batch_size // accumulation) if n < self.device_count]
            cures.append(f"execution.devices to {counts[-1]}")
        raise InputError(
            f"config: train.batch_size ({batch_size}) is not a multiple of the devices ({self.device_count}) "
            f"times execution.accumulation ({accumulation}). Set {', or '.join(cures)}."
        )


def put_whole(tree: Any, shardings: Any) -> Any:
    """Global arrays from arrays that every host has whole. Each device gets a copy that a step may donate."""

    def put(leaf: Any, sharding: NamedSharding) -> jax.Array:
        values = np.asarray(leaf)
        return jax.make_array_from_callback(values.shape, sharding, lambda index: np.array(values[index]))

    return jax.tree.map(put, tree, shardings)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _EmptyArray:
    shape: tuple[int, ...]
    dtype: Any


def hide_if_empty(array: Any, shape_on_device: tuple[int, ...]) -> Any:
    """An array of size 0 crashes jax 0.11's compiler inside shard_map or pmap, so only its shape enters."""
    return array if array.size else _EmptyArray(shape_on_device, array.dtype)


def restore_empty(tree: Any) -> Any:
    def is_empty(leaf: Any) -> bool:
        return isinstance(leaf, _EmptyArray)

    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype) if is_empty(x) else x, tree, is_leaf=is_empty)


def _choose(devices: Sequence[Any], wanted: int) -> list[Any]:
    processes = sorted({device.process_index for device in devices})
    if wanted > len(devices) or wanted % len(processes):
        multiple = f", and a multiple of the {len(processes)} processes" if len(processes) > 1 else ""
        raise InputError(
            f"config: execution.devices is {wanted}. Give at most the {len(devices)} that JAX finds"
            f"{multiple}, or 0 for all."
        )
    each = wanted // len(processes) or None
    return [device for host in processes for device in [d for d in devices if d.process_index == host][:each]]


def _arrange(devices: list[Any], execution: ExecutionConfig) -> np.ndarray:
    """The devices as [data, fsdp]. Parameters are never divided across slices, whose links are slow."""
    fsdp = execution.fsdp
    if execution.strategy == "pmap" and fsdp > 1:
        raise InputError(
            f"config: pmap keeps all parameters on every device, but execution.fsdp is {fsdp}. "
            "Set execution.fsdp=1 or execution.strategy=mesh."
        )
    on_tpu = devices[0].platform == "tpu"
    slices = len({getattr(device, "slice_index", 0) for device in devices}) if on_tpu else 1
    per_slice = len(devices) // slices
    if per_slice % fsdp:
        raise InputError(
            f"config: execution.fsdp ({fsdp}) does not divide the {per_slice} devices"
            f"{' of a slice' if slices > 1 else ''}. Choose from: {', '.join(map(str, divisors(per_slice)))}."
        )
    if not on_tpu or execution.strategy == "pmap" or execution.devices:
        return np.array(devices).reshape(-1, fsdp)
    shape = (per_slice // fsdp, fsdp)
    if slices == 1:
        return mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    return mesh_utils.create_hybrid_device_mesh(shape, (slices, 1), devices, allow_split_physical_axes=True)
