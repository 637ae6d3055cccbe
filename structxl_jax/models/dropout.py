"""Dropout from a counter hash.

A mask is a function of the step's seed, the row's index in the global batch and the place in the model, so it
is the same on any devices and under accumulation. It is also several times cheaper than threefry bits.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

_GOLDEN_RATIO = np.uint32(0x9E3779B9)


def _scramble(bits: Array) -> Array:
    """The two multiplying rounds of MurmurHash3's finalizer."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    return (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)


@jax.jit  # called for every place in the model, and traced once
def _derive(seed: Array, number: Array | int) -> Array:
    return _scramble(_scramble(seed + (jnp.asarray(number, jnp.uint32) + 1) * _GOLDEN_RATIO))


def _is_kept(counter: Array, seed: Array, rate: float) -> Array:
    return _scramble(counter * _GOLDEN_RATIO + seed) >= np.uint32(rate * 2**32)


class Dropout(struct.PyTreeNode):
    """Call it on an array whose first axis is the batch."""

    rate: float = struct.field(pytree_node=False)
    batch_seed: Array  # the same for all rows
    seed_B: Array

    @classmethod
    def seeded(cls, rate: float, step_seed: Array, rows_B: Array) -> "Dropout":
        return cls(rate, step_seed, _derive(_scramble(step_seed), rows_B))

    @classmethod
    def off(cls) -> "Dropout":
        return cls(0.0, jnp.zeros((), jnp.uint32), jnp.zeros((1,), jnp.uint32))

    def at(self, place: Array | int) -> "Dropout":
        """Independent noise for one numbered place: a layer, or a site within one."""
        if self.rate == 0:
            return self
        return self.replace(batch_seed=_derive(self.batch_seed, place), seed_B=_derive(self.seed_B, place))

    def shared(self) -> "Dropout":
        """Noise for an array that all rows share, such as the table of distances. Its first axis is 1."""
        return self.replace(seed_B=self.batch_seed[None])

    def zero(self, values: Array) -> Array:
        """Zeroes a random share of each row, and leaves the rescaling to the caller."""
        if self.rate == 0:
            return values
        counter = jax.lax.iota(jnp.uint32, math.prod(values.shape[1:])).reshape(1, *values.shape[1:])
        seed = self.seed_B.reshape(-1, *[1] * (values.ndim - 1))
        return jnp.where(_is_kept(counter, seed, self.rate), values, 0)

    def __call__(self, values: Array) -> Array:
        if self.rate == 0:
            return values
        # In float32: bfloat16 would round the factor itself, and so bias every activation the same way.
        return (self.zero(values).astype(jnp.float32) * (1 / (1 - self.rate))).astype(values.dtype)
