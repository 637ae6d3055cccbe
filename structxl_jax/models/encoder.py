"""Both backbones: BERT's absolute one, and XLNet's relative one with two streams and memory."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from structxl_jax.config import ModelConfig
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.functional import layer_norm, take_positions
from structxl_jax.models.layer import Kernel, Layer, Weights, weight_shapes
from structxl_jax.models.memory import Memory
from structxl_jax.models.positions import distance_sinusoids
from structxl_jax.models.streams import Rows, Visibility


@dataclass(frozen=True)
class Compute:
    """How the arithmetic is done. The stored parameters do not depend on it."""

    dtype: DTypeLike = jnp.float32
    scan_layers: bool = False
    remat: Literal["none", "attention", "layer"] = "none"
    kernel: Kernel = "plain"


class Encoded(NamedTuple):
    content_BRD: Array
    query_BPD: Array
    memory: Memory | None


class _Site(IntEnum):
    EMBEDDINGS = 0
    DISTANCES = 1
    OUTPUT = 2
    FIRST_LAYER = 3


class Weighted(nn.Module):
    """A module whose weights start as their names say: scales at 1, biases at 0, all others normal."""

    config: ModelConfig

    def weight(self, name: str, *shape: int) -> Array:
        constants = {"scale": nn.initializers.ones, "bias": nn.initializers.zeros}
        normal = nn.initializers.normal(self.config.init_deviation)
        return self.param(name, constants.get(name.rpartition("_")[2], normal), shape, jnp.float32)


class _StackedLayers(Weighted):
    @nn.compact
    def __call__(self) -> Weights:
        shapes = weight_shapes(self.config)
        return {name: self.weight(name, self.config.layers, *shape) for name, shape in shapes.items()}


class Encoder(Weighted):
    vocab_size: int
    compute: Compute = Compute()

    def setup(self) -> None:
        config = self.config
        self.token_embedding = self.weight("token_embedding", self.vocab_size, config.width)
        self.layers = _StackedLayers(config)
        if config.backbone == "relative":
            self.query_embedding = self.weight("query_embedding", config.width)
        else:
            self.position_embedding = self.weight("position_embedding", config.max_positions, config.width)
            self.segment_embedding = self.weight("segment_embedding", config.segment_types, config.width)
            self.norm_scale = self.weight("norm_scale", config.width)
            self.norm_bias = self.weight("norm_bias", config.width)

    def __call__(
        self,
        rows: Rows,
        *,
        read_BR: Array | None = None,
        target_BP: Array | None = None,
        memory: Memory | None = None,
        dropout: Dropout | None = None,
    ) -> Encoded:
        """The content stream at `read_BR` (by default everywhere) and the query stream at `target_BP`."""
        batch, length = rows.token_BL.shape
        dropout = dropout or Dropout.off()
        nowhere = jnp.zeros((batch, 0), jnp.int32)
        target_BP = nowhere if target_BP is None else target_BP
        visibility = Visibility(rows, *((memory.length, memory.filled_B) if memory else (0, None)))
        blocks = visibility.content() + ([visibility.scattered(nowhere, target_BP)] if target_BP.size else [])
        layer = Layer(
            self.config,
            self._sinusoids(length, memory.length if memory else 0, dropout.at(_Site.DISTANCES)),
            rows.backward_B,
            remat_attention=self.compute.remat == "attention",
            kernel=self.compute.kernel,
        )

        def everywhere(hidden_BQD: Array, own: _PerLayer) -> tuple[Array, Array]:
            content_BLD, noise = hidden_BQD[:, :length], dropout.at(own.site)
            outputs = layer(own.weights, hidden_BQD, blocks, content_BLD, own.memory_BMD, noise)
            return outputs, content_BLD[:, : rows.reuse_length]

        def only_where_read(hidden_BQD: Array, own: _PerLayer) -> tuple[Array, Array]:
            assert read_BR is not None
            content_BLD, noise = hidden_BQD[:, :length], dropout.at(own.site)
            read_BQD = jnp.concatenate([take_positions(content_BLD, read_BR), hidden_BQD[:, length:]], axis=1)
            block = visibility.scattered(read_BR, target_BP)
            outputs = layer(own.weights, read_BQD, [block], content_BLD, own.memory_BMD, noise)
            return outputs, content_BLD[:, : rows.reuse_length]

        hidden_BQD = dropout.at(_Site.EMBEDDINGS)(self._embed(rows, target_BP.shape[1]))
        stacked = _PerLayer(
            self.layers(),
            memory.state_BNMD.swapaxes(0, 1) if memory else None,
            _Site.FIRST_LAYER + jnp.arange(self.config.layers),
        )
        last = everywhere if read_BR is None else only_where_read
        hidden_BQD, reused_BNLD = _run_layers(everywhere, last, hidden_BQD, stacked, self.compute)
        if self.config.backbone == "relative":
            hidden_BQD = dropout.at(_Site.OUTPUT)(hidden_BQD)
        read = hidden_BQD.shape[1] - target_BP.shape[1]
        next_memory = memory.extended(reused_BNLD) if memory else None
        return Encoded(hidden_BQD[:, :read], hidden_BQD[:, read:], next_memory)

    def _embed(self, rows: Rows, targets: int) -> Array:
        """The content stream's first states, followed by the query stream's."""
        batch, length = rows.token_BL.shape
        hidden = jnp.asarray(self.token_embedding)[rows.token_BL]
        if self.config.backbone == "relative":
            query_BPD = jnp.broadcast_to(self.query_embedding, (batch, targets, self.config.width))
            hidden = jnp.concatenate([hidden, query_BPD], axis=1)
        else:
            hidden += self.position_embedding[:length] + jnp.asarray(self.segment_embedding)[rows.segment_BL]
            hidden = layer_norm(hidden, self.norm_scale, self.norm_bias, self.config.norm_epsilon)
        return hidden.astype(self.compute.dtype)

    def _sinusoids(self, length: int, memory_length: int, dropout: Dropout) -> Array | None:
        if self.config.backbone == "absolute":
            return None
        table_TD = distance_sinusoids(length, memory_length, self.config.width, self.config.clamp_distance)
        return dropout.shared()(table_TD[None])[0].astype(self.compute.dtype)


class _PerLayer(NamedTuple):
    weights: Weights
    memory_BMD: Array | None
    site: Array


_Step = Callable[[Array, _PerLayer], tuple[Array, Array]]


def _run_layers(
    usual: _Step, last: _Step, hidden: Array, stacked: _PerLayer, compute: Compute
) -> tuple[Array, Array]:
    """The last layer's outputs, and what each layer leaves for the memory, stacked on the second axis."""
    count, all_alike = len(stacked.site), last is usual
    if compute.remat == "layer":
        usual, last = jax.checkpoint(usual, prevent_cse=not compute.scan_layers), jax.checkpoint(last)
    if not compute.scan_layers or count == 1:
        # Traced once, however many layers there are.
        usual, reused = jax.jit(usual), []
        for index, own in enumerate(_unstack(stacked)):
            hidden, kept = (usual if all_alike or index < count - 1 else last)(hidden, own)
            reused.append(kept)
        return hidden, jnp.stack(reused, axis=1)
    if all_alike:
        hidden, kept_NBLD = jax.lax.scan(usual, hidden, stacked)
        return hidden, kept_NBLD.swapaxes(0, 1)
    earlier, final = _cut(stacked, lambda leaf: jax.lax.split(leaf, [count - 1, 1]))
    hidden, kept_NBLD = jax.lax.scan(usual, hidden, earlier)
    hidden, kept = last(hidden, _unstack(final)[0])
    return hidden, jnp.concatenate([kept_NBLD.swapaxes(0, 1), kept[:, None]], axis=1)


def _unstack(stacked: _PerLayer) -> list[_PerLayer]:
    # Not by indexing, whose gradient would add up one zero-padded copy of the weights a layer.
    return _cut(stacked, jnp.unstack)


def _cut(stacked: _PerLayer, cut: Callable[[Array], Any]) -> list[_PerLayer]:
    leaves, structure = jax.tree.flatten(stacked)
    return [jax.tree.unflatten(structure, parts) for parts in zip(*map(cut, leaves), strict=True)]
