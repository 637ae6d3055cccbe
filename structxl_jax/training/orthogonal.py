"""Muon's Newton-Schulz iteration, with the matrices divided among the devices."""

import collections
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from structxl_jax.training.devices.placement import divisors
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
    return max(size for size in divisors(devices) if size <= _LARGEST_GROUP)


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

    def turned(stack: Array, like: Array) -> Array:
        """A tall matrix is transposed, and then back: its Gram matrix is the smaller that way."""
        return stack.mT if like.shape[1] > like.shape[2] else stack

    leaves, structure = jax.tree.flatten(stacks)
    wide = [turned(leaf.astype(sharing.dtype), leaf) for leaf in leaves]
    results = map(_newton_schulz, wide) if sharing.devices == 1 else _shared(wide, sharing)
    restored = [turned(result, leaf).astype(leaf.dtype) for result, leaf in zip(results, leaves, strict=True)]
    return jax.tree.unflatten(structure, restored)


def _shared(stacks: list[Array], sharing: Sharing) -> list[Array]:
    """The stacks of one shape are joined, so that they divide more evenly and are gathered once."""
    by_shape, results = collections.defaultdict(list), dict[int, Array]()
    for index, stack in enumerate(stacks):
        by_shape[stack.shape[1:]].append(index)
    for indices in by_shape.values():
        counts = [len(stacks[index]) for index in indices]
        spare = -sum(counts) % sharing.devices
        joined = jnp.pad(jnp.concatenate([stacks[index] for index in indices]), [(0, spare), (0, 0), (0, 0)])
        *parts, _ = jax.lax.split(sharing.apply(_newton_schulz, joined), [*counts, spare])
        results |= dict(zip(indices, parts, strict=True))
    return [results[index] for index in range(len(stacks))]


def _newton_schulz(stack: Array) -> Array:
    linear, cubic, quintic = _COEFFICIENTS

    def times(left: Array, right: Array) -> Array:
        return jnp.matmul(left, right, precision="highest" if stack.dtype == jnp.float32 else None)

    def step(_: Array, stack: Array) -> Array:
        gram = times(stack, stack.mT)
        return linear * stack + times(cubic * gram + quintic * times(gram, gram), stack)

    return jax.lax.fori_loop(0, _STEPS, step, stack)
