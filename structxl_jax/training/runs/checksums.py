"""Checksums of array values, which do not depend on how the arrays are sharded.

Orbax restores a flipped bit without complaint. The formula is part of the run format (docs/run-format.md).
"""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_GOLDEN_RATIO = np.uint32(0x9E3779B1)  # the usual odd multiplier of hashes
# Up to this many elements, NumPy is quicker than compiling, and its temporary arrays stay at 1 MiB each.
_MAX_NUMPY_SIZE = 2**18


def describe(tree: Any) -> dict[str, dict[str, Any]]:
    """Each leaf's shape, dtype and checksum, by its path. Every host must call it."""
    leaves = named_leaves(tree)
    checksums = {name: _checksum(np, np.asarray(leaf)) for name, leaf in leaves.items() if _suits_numpy(leaf)}
    if others := {name: leaf for name, leaf in leaves.items() if name not in checksums}:
        checksums |= jax.device_get(_checksums_on_devices(others))
    return {
        name: {"shape": list(leaf.shape), "dtype": leaf.dtype.name, "checksum": int(checksums[name])}
        for name, leaf in leaves.items()
    }


def named_leaves(tree: Any) -> dict[str, Any]:
    paths_and_leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in paths_and_leaves}


def _suits_numpy(leaf: Any) -> bool:
    """Whether the leaf is small, and all of it is in this host's main memory."""
    if leaf.size > _MAX_NUMPY_SIZE:
        return False
    if not isinstance(leaf, jax.Array):
        return True
    devices: set[Any] = leaf.sharding.device_set
    is_on_cpu = all(device.platform == "cpu" for device in devices)
    return is_on_cpu and (leaf.is_fully_addressable or leaf.is_fully_replicated)


@jax.jit
def _checksums_on_devices(leaves: dict[str, jax.Array]) -> dict[str, jax.Array]:
    return {name: _checksum(jnp, leaf) for name, leaf in leaves.items()}


def _checksum(xp: ModuleType, leaf: Any) -> Any:
    """Sums each element's bits, mixed with its index. `xp` is NumPy or jax.numpy.

    The mix is one-to-one, so a change to a single element always changes the sum.
    """
    words = xp.atleast_1d(leaf).view(f"uint{8 * leaf.dtype.itemsize}").astype(np.uint32)
    # Built axis by axis, since flattening a sharded array would gather it.
    flat_index, *later_indices = xp.indices(words.shape, np.uint32, sparse=True)
    for size, index in zip(words.shape[1:], later_indices, strict=True):
        flat_index = flat_index * np.uint32(size) + index
    mixed = (words + flat_index * _GOLDEN_RATIO) * _GOLDEN_RATIO
    return xp.sum((mixed ^ (mixed >> 15)) * _GOLDEN_RATIO, dtype=np.uint32)
