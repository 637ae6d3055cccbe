"""Checksums of array values, computed where the arrays lie and the same however they are sharded.

They are part of the run format (docs/run-format.md). Orbax restores a flipped bit without complaint.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

GOLDEN = np.uint32(0x9E3779B1)


def describe(tree: Any) -> dict[str, dict[str, Any]]:
    """Each leaf's shape, dtype and checksum, by its path."""
    leaves = named_leaves(tree)
    sums = jax.device_get(_checksums(leaves))
    return {
        name: {"shape": list(leaf.shape), "dtype": leaf.dtype.name, "checksum": int(sums[name])}
        for name, leaf in leaves.items()
    }


def named_leaves(tree: Any) -> dict[str, Any]:
    paths_and_leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in paths_and_leaves}


@jax.jit
def _checksums(leaves: dict[str, jax.Array]) -> dict[str, jax.Array]:
    return {name: _checksum(leaf) for name, leaf in leaves.items()}


def _checksum(leaf: jax.Array) -> jax.Array:
    """The sum of each element's bits mixed with its place. The mix is one-to-one: one change always shows."""
    if leaf.dtype != jnp.bool_:
        leaf = lax.bitcast_convert_type(leaf, np.dtype(f"uint{8 * leaf.dtype.itemsize}"))
    place = jnp.uint32(0)
    for axis, size in enumerate(leaf.shape):
        place = place * np.uint32(size) + lax.broadcasted_iota(jnp.uint32, leaf.shape, axis)
    mixed = (leaf.astype(jnp.uint32) + place * GOLDEN) * GOLDEN
    return jnp.sum((mixed ^ (mixed >> 15)) * GOLDEN, dtype=jnp.uint32)
