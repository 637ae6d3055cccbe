"""FSDP: a weight that is sharded over devices, as one of them sees it inside a step."""

from typing import Any

import jax
from flax import struct
from jax import Array, lax
from jax.sharding import PartitionSpec
from jax.typing import DTypeLike

FSDP = "fsdp"


class Shard(struct.PyTreeNode):
    part: Array
    axis: int = struct.field(pytree_node=False)  # from the end, so that it holds for one of stacked layers

    def of_sum(self, whole: Array) -> "Shard":
        """A reduce-scatter: this device's part of the sum of all devices' arrays."""
        axis = self.axis % whole.ndim
        return self.replace(part=lax.psum_scatter(whole, FSDP, scatter_dimension=axis, tiled=True))


def is_shard(value: Any) -> bool:
    return isinstance(value, Shard)


def gathered(weight: Array | Shard, dtype: DTypeLike) -> Array:
    """The whole weight in `dtype`. A shard is cast before the all-gather, so that fewer bytes travel."""
    if not isinstance(weight, Shard):
        return weight.astype(dtype)
    return lax.all_gather(weight.part.astype(dtype), FSDP, axis=weight.axis % weight.part.ndim, tiled=True)


def as_shards(parts: Any, specs: Any) -> Any:
    """Wraps each local array whose spec has the FSDP axis in a `Shard`. `as_parts` undoes it."""

    def marked(part: Array, spec: PartitionSpec) -> Array | Shard:
        return Shard(part, tuple(spec).index(FSDP) - part.ndim) if FSDP in spec else part

    return jax.tree.map(marked, parts, specs)


def as_parts(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.part if is_shard(leaf) else leaf, tree, is_leaf=is_shard)
