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

_MOST_MASKED_KEYS = 1024  # with more, a local layer in tiles costs less than a kernel that scores all keys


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
        return self._norm(hidden_BQD, weights["norm_scale"])

    def token_transform(self, weight: NewWeight, hidden_BRD: Array) -> Array:
        width = self.config.width
        inner = activate(dense(hidden_BRD, weight("kernel", width, width)), self.config.activation)
        return layer_norm(inner, weight("norm_scale", width), None, self.config.norm_epsilon)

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
        norm = functools.partial(self._norm, scale=weights["attention_norm_scale"])
        normed_BQD = norm(hidden_BQD)
        # Unless the layer runs only where a head reads it, its first queries are the content stream.
        row_BLD = (
            normed_BQD[:, : content_BLD.shape[1]] if blocks[0].position_BQ is None else norm(content_BLD)
        )
        sources = [row_BLD] if memory_BMD is None else [norm(memory_BMD), row_BLD]
        # ModernBERT norms the embeddings, and its first layer has no attention norm. We store the former as
        # the latter, so in the first layer the normed states also replace the residual stream.
        hidden_BQD = jnp.where(
            weights["number"] == 0, dropout.at(_DropoutSite.EMBEDDINGS)(normed_BQD), hidden_BQD
        )
        attended = self._attention(reach, backward_B, weights, normed_BQD, blocks, sources, dropout)
        hidden_BQD += dropout.at(_DropoutSite.ATTENDED)(attended)

        normed_BQD = self._norm(hidden_BQD, weights["inner_norm_scale"])
        inner, gate = (dense(normed_BQD, weights[f"{name}_kernel"]) for name in ("inner", "gate"))
        inner = activate(inner, self.config.activation, gate)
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
            projected = [dense(part, weights[f"{name}_kernel"]) for part in parts]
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
        kernel, whole = self.compute.kernel, attention_for(self.compute)
        if reach is None:
            return attend_in_strips if needs_strips(block) and not kernel else whole
        if kernel and (not _tiles_beat_kernel(block) or (kernel.skips_far_keys and block.is_unordered)):
            near = block.within(reach, memory_length)
            return lambda query, key, value, _, dropout: whole(query, key, value, near, dropout)
        nearby = functools.partial(attend_nearby, reach, memory_length)
        return jax.checkpoint(nearby) if self.compute.remat == "attention" else nearby

    def _norm(self, inputs: Array, scale: Array) -> Array:
        return layer_norm(inputs, scale, None, self.config.norm_epsilon, self.compute.dtype)


def _tiles_beat_kernel(block: Block) -> bool:
    return block.position_BQ is None and block.visible_BQK.shape[2] > _MOST_MASKED_KEYS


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
