"""Muon's Newton-Schulz iteration, with the matrices divided among the devices."""

import collections
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from structxl_jax.training.runs.state import Params

_STEPS = 5
_COEFFICIENTS = 3.4445, -4.7750, 2.0315  # Jordan et al. 2024
_LARGEST_GROUP = 32  # a model has about 100 matrices of a shape, so more devices would gather mostly padding

OnStack = Callable[[Array], Array]  # treats each matrix of a stack alone


class Sharing(NamedTuple):
    """How the devices share the work."""

    devices: int = 1  # of a group
    # Applies a function to each device's part of a stack, and gives every device all the results.
    apply: Callable[[OnStack, Array], Array] = lambda function, stack: function(stack)
    dtype: DTypeLike = jnp.float32


ALONE = Sharing()


def group_size(devices: int) -> int:
    """How many neighbouring devices share the matrices. Each such group does all the work."""
    return max(size for size in range(1, _LARGEST_GROUP + 1) if devices % size == 0)


def in_parts(axes: str | tuple[str, ...], function: OnStack, stack: Array) -> Array:
    """`Sharing.apply`, as each device along these axes runs it."""
    size = group_size(devices := jax.lax.axis_size(axes))
    part = stack.reshape(size, -1, *stack.shape[1:])[jax.lax.axis_index(axes) % size]
    groups = [list(range(first, first + size)) for first in range(0, devices, size)]
    return jax.lax.all_gather(function(part), axes, axis_index_groups=groups, tiled=True)


def products(rows: int, columns: int) -> int:
    """Each iteration makes the Gram matrix of the shorter side, squares it, and multiplies by it."""
    short, long = sorted((rows, columns))
    return _STEPS * short**2 * (2 * long + short)


def orthogonalized(stacks: Params, sharing: Sharing) -> Params:
    """Brings the singular values of stacked matrices, each of norm 1, close to 1."""
    leaves, structure = jax.tree.flatten(stacks)
    if sharing.devices == 1:
        groups = [[index] for index in range(len(leaves))]  # joining them would only copy them
    else:
        by_shape = collections.defaultdict(list)
        for index, leaf in enumerate(leaves):
            by_shape[tuple(sorted(leaf.shape[1:]))].append(index)
        groups = list(by_shape.values())

    def turned(stack: Array, index: int) -> Array:
        """A tall matrix is transposed, and then back: its Gram matrix is the smaller that way."""
        return stack.mT if leaves[index].shape[1] > leaves[index].shape[2] else stack

    results = {}
    for group in groups:
        parts = [turned(leaves[index].astype(sharing.dtype), index) for index in group]
        counts = [len(part) for part in parts]
        spare = -sum(counts) % sharing.devices
        stack = sharing.apply(_newton_schulz, jnp.pad(jnp.concatenate(parts), [(0, spare), (0, 0), (0, 0)]))
        for index, part in zip(group, jax.lax.split(stack, [*counts, spare]), strict=False):
            results[index] = turned(part, index).astype(leaves[index].dtype)
    return jax.tree.unflatten(structure, [results[index] for index in range(len(leaves))])


def _newton_schulz(stack: Array) -> Array:
    linear, cubic, quintic = _COEFFICIENTS

    def times(left: Array, right: Array) -> Array:
        return jnp.matmul(left, right, precision="highest" if stack.dtype == jnp.float32 else None)

    def step(_: Array, stack: Array) -> Array:
        gram = times(stack, stack.mT)
        return linear * stack + times(cubic * gram + quintic * times(gram, gram), stack)

    return jax.lax.fori_loop(0, _STEPS, step, stack)
