"""An array of size 0 that enters shard_map or pmap crashes jax 0.11's compiler, so only its shape enters."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Empty:
    shape: tuple[int, ...]
    dtype: Any


def hide_if_empty(array: Any, shape_on_device: tuple[int, ...]) -> Any:
    return array if array.size else _Empty(shape_on_device, array.dtype)


def restore_empty(tree: Any) -> Any:
    def is_empty(leaf: Any) -> bool:
        return isinstance(leaf, _Empty)

    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype) if is_empty(x) else x, tree, is_leaf=is_empty)
