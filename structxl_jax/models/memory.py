"""Transformer-XL's memory: each layer's input at the reused tokens of earlier windows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from structxl_jax.config.schema import ModelConfig


class Memory(NamedTuple):
    state_BNMD: Array  # the newest position is last
    filled_B: Array  # how many of the last positions hold text; the others are masked

    @classmethod
    def empty(cls, config: ModelConfig, rows: int, length: int, dtype: DTypeLike) -> "Memory":
        return cls(jnp.zeros((rows, config.layers, length, config.width), dtype), jnp.zeros(rows, jnp.int32))

    @property
    def length(self) -> int:
        return self.state_BNMD.shape[2]

    def extended(self, reused_BNLD: Array) -> "Memory":
        """The memory for the next window. No gradient flows through it."""
        parts = [self.state_BNMD, jax.lax.stop_gradient(reused_BNLD)]
        joined = jnp.concatenate(parts, axis=2, dtype=self.state_BNMD.dtype)
        added = reused_BNLD.shape[2]
        return Memory(joined[:, :, added:], jnp.minimum(self.filled_B + added, self.length))
