"""What the encoder and its heads ask of a backbone."""

import abc
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from structxl_jax.config.schema import ModelConfig
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.functional import dense
from structxl_jax.models.fused_attention import Kernel
from structxl_jax.models.streams import Block, Rows

Shapes = dict[str, tuple[int, ...]]  # weights are drawn in this order
Weights = Mapping[str, Array]
NewWeight = Callable[..., Array]  # weight(name, *shape) makes or fetches a weight of a head
# (weights, hidden_BQD, blocks, content_BLD, memory_BMD, dropout) -> the next hidden_BQD
LayerFunction = Callable[[Weights, Array, Sequence[Block], Array, Array | None, Dropout], Array]


@dataclass(frozen=True)
class Compute:
    """How the arithmetic is done. The stored parameters do not depend on it."""

    dtype: DTypeLike = jnp.float32
    scan_layers: bool = False
    remat: Literal["none", "attention", "layer"] = "none"
    kernel: Kernel | None = None  # of attention; None: plain array operations
    frozen_layers: int = 0  # the backward pass stops above them


class DropoutSite(IntEnum):
    """Numbers for `Dropout.at`. Changing one would change the masks of every stored run."""

    EMBEDDINGS = 0
    DISTANCES = 1
    OUTPUT = 2
    FIRST_LAYER = 3


class Cost(NamedTuple):
    """Multiplications of the forward pass, apart from projecting keys and values and the vocabulary."""

    per_query: int  # in one layer
    per_score: int
    per_prediction: int = 0
    per_distance: int = 0  # in one layer, for the whole batch


@dataclass(frozen=True)
class Network(abc.ABC):
    """A backbone's arithmetic. It is a static argument of `jit`, so it must hash by value."""

    config: ModelConfig
    compute: Compute = Compute()
    transforms_tokens: ClassVar[bool] = False  # whether per-token heads also start with `pool`

    @abc.abstractmethod
    def shapes(self) -> Shapes:
        """The weights outside the layers, besides `token_embedding`."""

    @abc.abstractmethod
    def layer_shapes(self) -> Shapes:
        """One layer's weights."""

    @abc.abstractmethod
    def embed(self, weights: Weights, rows: Rows, targets: int, dropout: Dropout) -> Array:
        """The content stream's first states, followed by the query stream's."""

    @abc.abstractmethod
    def layers(
        self, weights: Weights, rows: Rows, memory_length: int, dropout: Dropout
    ) -> Sequence[LayerFunction]:
        """The cycle of layer functions for one pass over these rows: layer i uses entry i % len(cycle).

        A layer's weights include its index, as `number`. Under FSDP a weight matrix is a `Shard`, so
        multiply by it only through `dense`.
        """

    @abc.abstractmethod
    def cost(self) -> Cost: ...

    def reaches(self) -> list[int | None]:
        """For each of `layers`, how far a query sees to either side. None: everywhere."""
        return [None]

    def reads_sparsely(self, length: int) -> bool:
        """Whether the last layer gains from running only where a head reads it."""
        return True

    def idle_scores(self, weights: Weights, length: int) -> Array:
        """The attention scores of the pooled position where queries and keys are 0, as [H, L] or [1, L]."""
        return jnp.zeros((1, length))

    def finish(self, weights: Weights, hidden_BQD: Array, dropout: Dropout) -> Array:
        """What follows the last layer."""
        return hidden_BQD

    def token_transform(self, weight: NewWeight, hidden_BRD: Array) -> Array:
        """What the token head does before the tied embedding."""
        return hidden_BRD

    def pool(self, weight: NewWeight, cls_BD: Array) -> Array:
        """What a sequence-level head does to the pooled state before its classifier."""
        width = self.config.width
        pooled = dense(cls_BD, weight("kernel", width, width), weight("bias", width))
        return getattr(jax.nn, self.config.pooler_activation)(pooled.astype(jnp.float32))


def network_of(config: ModelConfig, compute: Compute = Compute()) -> Network:
    return pkgutil.resolve_name(config.traits.network)(config, compute)
