"""ModernBERT's backbone: pre-norm, gated layers with rotary positions, some of which see only near keys."""

import functools
from collections.abc import Callable, Sequence
from enum import IntEnum

import jax
import jax.numpy as jnp
from jax import Array

from structxl_jax.models.backbones.network import (
    Cost,
    LayerFunction,
    Network,
    NewWeight,
    Shapes,
    Weights,
)
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.functional import activate, dense, layer_norm
from structxl_jax.models.layer import PROJECTIONS, attention_for
from structxl_jax.models.streams import Block, Rows
from structxl_jax.models.tiled_attention import attend_in_strips, attend_nearby, needs_strips, pays_to_tile


class _DropoutSite(IntEnum):
    WEIGHTS = 0
    ATTENDED = 1
    INNER = 2
    EMBEDDINGS = 3
    SECOND_BLOCK = 4


class Rotary(Network):
    transforms_tokens = True

    def shapes(self) -> Shapes:
        return {"norm_scale": (self.config.width,)}

    def layer_shapes(self) -> Shapes:
        width, inner = self.config.width, self.config.feed_forward_width
        shapes: Shapes = {f"{name}_kernel": (width, width) for name in PROJECTIONS}
        shapes |= {
            "inner_kernel": (width, inner),
            "gate_kernel": (width, inner),
            "outer_kernel": (inner, width),
        }
        return shapes | {"attention_norm_scale": (width,), "inner_norm_scale": (width,)}

    def embed(self, weights: Weights, rows: Rows, targets: int, dropout: Dropout) -> Array:
        """The states stay float32: no norm stands between the layers, and some grow into the thousands."""
        queries = [rows.query_token_BP] if targets and rows.query_token_BP is not None else []
        assert queries or not targets, "The query stream starts from Rows.query_token_BP."
        return weights["token_embedding"][jnp.concatenate([rows.token_BL, *queries], axis=1)]

    def layers(
        self, weights: Weights, rows: Rows, memory_length: int, dropout: Dropout
    ) -> list[LayerFunction]:
        return [functools.partial(self._layer, reach, rows.backward_B) for reach in self.reaches()]

    def reaches(self) -> list[int | None]:
        return [self.config.local_reach if letter == "L" else None for letter in self.config.layer_pattern]

    def reads_sparsely(self, length: int) -> bool:
        reach = self.reaches()[(self.config.layers - 1) % len(self.config.layer_pattern)]
        return reach is None or not pays_to_tile(reach, length)

    def finish(self, weights: Weights, hidden_BQD: Array, dropout: Dropout) -> Array:
        return self._norm(hidden_BQD, weights["norm_scale"]).astype(self.compute.dtype)

    def token_transform(self, weight: NewWeight, hidden_BRD: Array) -> Array:
        width = self.config.width
        inner = activate(dense(hidden_BRD, weight("kernel", width, width)), self.config.activation)
        return self._norm(inner, weight("norm_scale", width))

    def pool(self, weight: NewWeight, cls_BD: Array) -> Array:
        return self.token_transform(weight, cls_BD).astype(jnp.float32)

    def cost(self) -> Cost:
        width, inner = self.config.width, self.config.feed_forward_width
        return Cost(per_query=width * (2 * width + 3 * inner), per_score=2 * width, per_prediction=width**2)

    def _layer(
        self,
        reach: int | None,
        backward_B: Array | None,
        weights: Weights,
        hidden_BQD: Array,
        blocks: Sequence[Block],
        content_BLD: Array,
        memory_BMD: Array | None,
        dropout: Dropout,
    ) -> Array:
        normed_BQD, *sources = (
            self._norm(states, weights["attention_norm_scale"])
            for states in (hidden_BQD, memory_BMD, content_BLD)
            if states is not None
        )
        # ModernBERT norms the embeddings, and its first layer has no attention norm. We store the former as
        # the latter, so in the first layer the normed states also replace the residual stream.
        hidden_BQD = jnp.where(
            weights["number"] == 0, dropout.at(_DropoutSite.EMBEDDINGS)(normed_BQD), hidden_BQD
        )
        attended = self._attention(reach, backward_B, weights, normed_BQD, blocks, sources, dropout)
        hidden_BQD += dropout.at(_DropoutSite.ATTENDED)(attended)

        normed_BQD = self._norm(hidden_BQD, weights["inner_norm_scale"]).astype(self.compute.dtype)
        inner = activate(dense(normed_BQD, weights["inner_kernel"]), self.config.activation)
        inner *= dense(normed_BQD, weights["gate_kernel"])
        return hidden_BQD + dense(dropout.at(_DropoutSite.INNER)(inner), weights["outer_kernel"])

    def _attention(
        self,
        reach: int | None,
        backward_B: Array | None,
        weights: Weights,
        normed_BQD: Array,
        blocks: Sequence[Block],
        sources: Sequence[Array],
        dropout: Dropout,
    ) -> Array:
        """`sources` are the normed states that keys come from: the memory's, if any, and the row's."""
        config = self.config
        base = config.rotary_base if reach is None else config.local_rotary_base
        direction_B1 = 1 if backward_B is None else jnp.where(backward_B, -1, 1)[:, None]

        def by_head(name: str, *parts: Array) -> Array:
            # Projected apart, so that no gradient is computed for the memory's states.
            projected = [dense(part.astype(self.compute.dtype), weights[f"{name}_kernel"]) for part in parts]
            joined = jnp.concatenate(projected, axis=1)
            return joined.reshape(*joined.shape[:2], config.heads, -1).swapaxes(1, 2)

        key_BHKE, value_BHKE = by_head("key", *sources), by_head("value", *sources)
        memory_length = key_BHKE.shape[2] - sources[-1].shape[1]
        key_position_1K = jnp.arange(key_BHKE.shape[2])[None] - memory_length
        key_BHKE = _rotated(key_BHKE, direction_B1 * key_position_1K, base)
        sizes = [block.visible_BQK.shape[1] for block in blocks]
        queries = jax.lax.split(by_head("query", normed_BQD), sizes, axis=2)
        mixed = []
        for number, (query, block) in enumerate(zip(queries, blocks, strict=True)):
            keys = block.visible_BQK.shape[2]
            query = _rotated(query, direction_B1 * block.positions, base)
            noise = dropout.at(_DropoutSite.SECOND_BLOCK + number - 1 if number else _DropoutSite.WEIGHTS)
            operands = query, key_BHKE[:, :, :keys], value_BHKE[:, :, :keys], block
            mixed.append(self._attention_for(block, reach, memory_length)(*operands, noise))
        joined_BQD = jnp.concatenate(mixed, axis=2).swapaxes(1, 2).reshape(normed_BQD.shape)
        return dense(joined_BQD, weights["output_kernel"])

    def _attention_for(self, block: Block, reach: int | None, memory_length: int) -> Callable[..., Array]:
        """A function like `attend` that suits the block, the layer's reach and the chosen kernel."""
        chosen: Callable[..., Array]
        if reach is not None:
            nearby = functools.partial(attend_nearby, reach, memory_length)
            chosen = jax.checkpoint(nearby) if self.compute.remat == "attention" else nearby
        elif needs_strips(block) and self.compute.kernel in ("plain", "stock"):
            chosen = attend_in_strips
        else:
            chosen = attention_for(block, self.compute)
        if self.compute.kernel != "stock" or block.position_BQ is not None:  # Splash takes only whole rows
            return chosen
        from structxl_jax.models.stock_attention import attend_stock  # Pallas is slow to import

        return functools.partial(attend_stock, reach)

    def _norm(self, inputs: Array, scale: Array) -> Array:
        return layer_norm(inputs, scale, None, self.config.norm_epsilon)


def _rotated(vector_BHLE: Array, position_BL: Array, base: float) -> Array:
    """RoPE, as in transformers: element i of a head is paired with element i + E/2."""
    width = vector_BHLE.shape[-1]
    angles = position_BL[:, None, :, None] * (1 / base ** (jnp.arange(0, width, 2) / width))
    (first, second), cosines, sines = jnp.split(vector_BHLE, 2, axis=-1), jnp.cos(angles), jnp.sin(angles)
    # Dividing by 1 makes XLA store the table. It would otherwise recompute each sine for every row and head.
    radius = jnp.sqrt(cosines**2 + sines**2)
    cosines, sines = cosines / radius, sines / radius
    turned = jnp.concatenate([first * cosines - second * sines, second * cosines + first * sines], axis=-1)
    return turned.astype(vector_BHLE.dtype)
