"""The encoder: any backbone's layers, over the content stream, the query stream and the memory."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from structxl_jax.config.schema import ModelConfig
from structxl_jax.models.backbones.network import (
    Compute,
    DropoutSite,
    LayerFunction,
    Network,
    Weights,
    network_of,
)
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.functional import take_positions
from structxl_jax.models.shards import is_shard
from structxl_jax.models.streams import Memory, Rows, Visibility


class Encoded(NamedTuple):
    content_BRD: Array
    query_BPD: Array
    memory: Memory | None


class Tap(struct.PyTreeNode):
    """Positions at which a head reads the content stream after an earlier layer than the last."""

    layer: int = struct.field(pytree_node=False)  # from 1
    position_BT: Array


class Weighted(nn.Module):
    """A module whose weights start as their names say: scales at 1, biases at 0, all others normal."""

    config: ModelConfig

    def weight(self, name: str, *shape: int) -> Array:
        given: Any = self.get_variable("params", name)
        # `param` would trace the initializer only to check this shape, and would refuse a shard.
        if given is not None and (is_shard(given) or _is_apart(given) or given.shape == shape):
            return given
        constants = {"scale": nn.initializers.ones, "bias": nn.initializers.zeros}
        normal = nn.initializers.normal(self.config.init_deviation)
        return self.param(name, constants.get(name.rpartition("_")[2], normal), shape, jnp.float32)


def with_layers_apart(params: Any) -> Any:
    """For inference on a CPU, where taking a layer out of its stack would copy all weights in every call."""
    layers = {name: list(stack) for name, stack in params["encoder"]["layers"].items()}
    return {**params, "encoder": {**params["encoder"], "layers": layers}}


def _is_apart(weight: Any) -> bool:
    return isinstance(weight, list)


class _StackedLayers(Weighted):
    """The weights of all layers, stacked on a leading axis."""

    @nn.compact
    def __call__(self) -> Weights:
        shapes = network_of(self.config).layer_shapes()
        return {name: self.weight(name, self.config.layers, *shape) for name, shape in shapes.items()}


class Encoder(Weighted):
    vocab_size: int
    compute: Compute = Compute()

    def setup(self) -> None:
        self.token_embedding = self.weight("token_embedding", self.vocab_size, self.config.width)
        self.layers = _StackedLayers(self.config)
        for name, shape in network_of(self.config).shapes().items():
            setattr(self, name, self.weight(name, *shape))

    def outer_weights(self) -> Weights:
        """Those outside the layers."""
        return {name: getattr(self, name) for name in ("token_embedding", *network_of(self.config).shapes())}

    def __call__(
        self,
        rows: Rows,
        *,
        read_BR: Array | None = None,
        target_BP: Array | None = None,
        memory: Memory | None = None,
        dropout: Dropout | None = None,
        tap: Tap | None = None,
    ) -> Encoded:
        """The content stream at `read_BR` (by default everywhere) and the query stream at `target_BP`.

        The states at the tap's positions come after those at `read_BR`.
        """
        network, (batch, length) = network_of(self.config, self.compute), rows.token_BL.shape
        weights, layer_weights = self.outer_weights(), self.layers()
        target_BP = jnp.zeros((batch, 0), jnp.int32) if target_BP is None else target_BP
        if self.is_initializing():  # the heads need only shapes to make their weights
            read = (length if read_BR is None else read_BR.shape[1]) + (
                tap.position_BT.shape[1] if tap else 0
            )
            hidden_BQD = jnp.zeros((batch, read + target_BP.shape[1], self.config.width), self.compute.dtype)
            return Encoded(hidden_BQD[:, :read], hidden_BQD[:, read:], memory)
        return encode(network, weights, layer_weights, rows, read_BR, target_BP, memory, dropout, tap)


@functools.partial(jax.jit, static_argnums=0)
def encode(
    network: Network,
    weights: Weights,
    layer_weights: Weights,
    rows: Rows,
    read_BR: Array | None,
    target_BP: Array,
    memory: Memory | None,
    dropout: Dropout | None,
    tap: Tap | None,
) -> Encoded:
    """The forward pass. Thanks to `jit`, a process traces and differentiates it once per model and shape."""
    layers, length = network.config.layers, rows.token_BL.shape[1]
    dropout = dropout or Dropout.off()
    visibility = Visibility(rows, memory)
    blocks = visibility.content() + (
        [visibility.scattered(target_BP[:, :0], target_BP)] if target_BP.size else []
    )
    cycle = network.layers(weights, rows, memory.length if memory else 0, dropout)

    def kept(content_BLD: Array) -> Array:
        """What the memory and the tap need of a layer's input."""
        tapped = [take_positions(content_BLD, tap.position_BT)] if tap else []
        return jnp.concatenate([content_BLD[:, : rows.reuse_length], *tapped], axis=1)

    def everywhere(layer: LayerFunction, hidden_BQD: Array, inputs: _PerLayer) -> tuple[Array, Array]:
        content_BLD, noise = hidden_BQD[:, :length], dropout.at(inputs.site)
        outputs = layer(inputs.weights, hidden_BQD, blocks, content_BLD, inputs.memory_BMD, noise)
        return outputs, kept(content_BLD)

    def where_read(hidden_BQD: Array) -> Array:
        assert read_BR is not None
        return jnp.concatenate(
            [take_positions(hidden_BQD[:, :length], read_BR), hidden_BQD[:, length:]], axis=1
        )

    def only_where_read(hidden_BQD: Array, inputs: _PerLayer) -> tuple[Array, Array]:
        assert read_BR is not None
        content_BLD, noise = hidden_BQD[:, :length], dropout.at(inputs.site)
        block = visibility.scattered(read_BR, target_BP)
        layer = cycle[(layers - 1) % len(cycle)]
        outputs = layer(
            inputs.weights, where_read(hidden_BQD), [block], content_BLD, inputs.memory_BMD, noise
        )
        return outputs, kept(content_BLD)

    hidden_BQD = network.embed(weights, rows, target_BP.shape[1], dropout)
    stacked = _PerLayer(
        {**layer_weights, "number": jnp.arange(layers)},
        memory.state_BNMD.swapaxes(0, 1) if memory else None,
        DropoutSite.FIRST_LAYER + jnp.arange(layers),
    )
    steps = [functools.partial(everywhere, layer) for layer in cycle]
    last = only_where_read if read_BR is not None and network.reads_sparsely(length) else None
    hidden_BQD, kept_BNLD = _run_stack(steps, last, hidden_BQD, stacked, network.compute)
    if read_BR is not None and not last:
        hidden_BQD = where_read(hidden_BQD)
    if tap:
        read = hidden_BQD.shape[1] - target_BP.shape[1]
        tapped_BTD = kept_BNLD[:, tap.layer, rows.reuse_length :]  # a layer's output is the next's input
        hidden_BQD = jnp.concatenate([hidden_BQD[:, :read], tapped_BTD, hidden_BQD[:, read:]], axis=1)
    hidden_BQD = network.finish(weights, hidden_BQD, dropout)
    read = hidden_BQD.shape[1] - target_BP.shape[1]
    next_memory = memory.extended(kept_BNLD[:, :, : rows.reuse_length]) if memory else None
    return Encoded(hidden_BQD[:, :read], hidden_BQD[:, read:], next_memory)


class _PerLayer(NamedTuple):
    weights: Weights
    memory_BMD: Array | None
    site: Array


_Step = Callable[[Array, _PerLayer], tuple[Array, Array]]


def _run_stack(
    cycle: Sequence[_Step], last: _Step | None, hidden: Array, stacked: _PerLayer, compute: Compute
) -> tuple[Array, Array]:
    """As `_run_layers`, with no gradient for the frozen layers or for what lies below them."""
    if not (frozen := compute.frozen_layers):
        return _run_layers(cycle, last, hidden, stacked, compute)
    lower, upper = _cut(stacked, lambda leaf: jax.lax.split(leaf, [frozen, len(leaf) - frozen]))
    hidden, kept_below = jax.lax.stop_gradient(_run_layers(cycle, None, hidden, lower, compute))
    turn = frozen % len(cycle)
    hidden, kept = _run_layers([*cycle[turn:], *cycle[:turn]], last, hidden, upper, compute)
    return hidden, jnp.concatenate([kept_below, kept], axis=1)


def _run_layers(
    cycle: Sequence[_Step], last: _Step | None, hidden: Array, stacked: _PerLayer, compute: Compute
) -> tuple[Array, Array]:
    """The last layer's outputs, and what is kept of each layer's input, stacked on the second axis."""
    count, period = len(stacked.site), len(cycle)
    # One turn of the scan runs the whole cycle. The layers that are left over are unrolled.
    scans = compute.scan_layers and not any(map(_is_apart, stacked.weights.values()))
    turns = (count - bool(last)) // period if scans else 0

    def with_remat(step: _Step, in_scan: bool = False) -> _Step:
        return jax.checkpoint(step, prevent_cse=not in_scan) if compute.remat == "layer" else step

    def in_order(steps: Sequence[_Step], hidden: Array, layers: _PerLayer) -> tuple[Array, Array]:
        all_kept = []
        for step, inputs in zip(steps, _unstack(layers), strict=True):
            hidden, kept = step(hidden, inputs)
            all_kept.append(kept)
        return hidden, jnp.stack(all_kept)

    all_kept, scanned = [], turns * period
    if scanned:
        earlier, stacked = _cut(stacked, lambda leaf: jax.lax.split(leaf, [scanned, count - scanned]))
        one_turn = functools.partial(in_order, [with_remat(step, in_scan=True) for step in cycle])
        by_turn = jax.tree.map(lambda leaf: leaf.reshape(turns, period, *leaf.shape[1:]), earlier)
        hidden, kept = jax.lax.scan(one_turn, hidden, by_turn)
        all_kept.append(kept.reshape(scanned, *kept.shape[2:]))
    if scanned < count:
        traced_once = [jax.jit(with_remat(step)) for step in cycle]
        steps: list[_Step] = [traced_once[number % period] for number in range(scanned, count)]
        hidden, kept = in_order([*steps[:-1], with_remat(last) if last else steps[-1]], hidden, stacked)
        all_kept.append(kept)
    return hidden, jnp.concatenate(all_kept).swapaxes(0, 1)


def _unstack(stacked: _PerLayer) -> list[_PerLayer]:
    # Not by indexing, whose gradient would add up a zero-padded copy of all weights for each layer.
    return _cut(stacked, lambda leaf: leaf if _is_apart(leaf) else jnp.unstack(leaf))


def _cut(stacked: _PerLayer, cut: Callable[[Array], Any]) -> list[_PerLayer]:
    leaves, structure = jax.tree.flatten(stacked, _is_apart)
    return [jax.tree.unflatten(structure, parts) for parts in zip(*map(cut, leaves), strict=True)]
