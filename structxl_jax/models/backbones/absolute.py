"""BERT's backbone: learned positions and segments, and post-norm layers."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from structxl_jax.models.backbones.network import (
    Cost,
    DropoutSite,
    LayerFunction,
    Network,
    NewWeight,
    Shapes,
    Weights,
)
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.functional import activate, dense, layer_norm, product
from structxl_jax.models.layer import PROJECTIONS, PostNormLayer, post_norm_shapes
from structxl_jax.models.streams import Block, Rows

_FARTHEST_BUCKET = 128  # the distance from which all keys share the last bucket


class Absolute(Network):
    def shapes(self) -> Shapes:
        config, width = self.config, self.config.width
        shapes: Shapes = {
            "position_embedding": (config.first_position + config.max_positions, width),
            "segment_embedding": (config.segment_types, width),
            "norm_scale": (width,),
            "norm_bias": (width,),
            "distance_embedding": (config.distance_buckets, config.heads),
        }
        return {name: shape for name, shape in shapes.items() if all(shape)}

    def layer_shapes(self) -> Shapes:
        return post_norm_shapes(self.config) | {f"{name}_bias": (self.config.width,) for name in PROJECTIONS}

    def embed(self, weights: Weights, rows: Rows, targets: int, dropout: Dropout) -> Array:
        place = weights["position_embedding"][self.config.first_position :][: rows.token_BL.shape[1]]
        if rows.document_BL is not None:
            place = place[rows.position_BL]
        if self.config.segment_types:
            place += weights["segment_embedding"][rows.segment_BL]
        hidden = weights["token_embedding"][rows.token_BL] + place
        hidden = layer_norm(hidden, weights["norm_scale"], weights["norm_bias"], self.config.norm_epsilon)
        return dropout.at(DropoutSite.EMBEDDINGS)(hidden.astype(self.compute.dtype))

    def layers(
        self, weights: Weights, rows: Rows, memory_length: int, dropout: Dropout
    ) -> list[LayerFunction]:
        layer = PostNormLayer(self.config, self.compute)
        if not self.config.distance_buckets:
            return [layer]

        def biased(layer_weights: Weights, hidden_BQD: Array, blocks: Sequence[Block], *others: Any) -> Array:
            bias_BHQK = _distance_bias(
                weights["distance_embedding"], blocks[0].positions, rows.token_BL.shape[1]
            )
            return layer(layer_weights, hidden_BQD, [blocks[0].replace(bias_BHQK=bias_BHQK)], *others)

        return [biased]

    def idle_scores(self, weights: Weights, length: int) -> Array:
        if not self.config.distance_buckets:
            return super().idle_scores(weights, length)
        return _distance_bias(weights["distance_embedding"], jnp.zeros((1, 1), jnp.int32), length)[0, :, 0]

    def token_transform(self, weight: NewWeight, hidden_BRD: Array) -> Array:
        config, width = self.config, self.config.width
        hidden_BRD = dense(hidden_BRD, weight("kernel", width, width), weight("bias", width))
        scale, bias = weight("norm_scale", width), weight("norm_bias", width)
        return layer_norm(activate(hidden_BRD, config.activation), scale, bias, config.norm_epsilon)

    def cost(self) -> Cost:
        width, inner = self.config.width, self.config.feed_forward_width
        return Cost(per_query=2 * width * (width + inner), per_score=2 * width, per_prediction=width**2)


def _distance_bias(embedding_TH: Array, position_BQ: Array, length: int) -> Array:
    """MPNet's relative position bias, as [B, H, Q, K]. Buckets widen logarithmically with the distance."""
    side, exact = len(embedding_TH) // 2, len(embedding_TH) // 4
    distances = np.arange(_FARTHEST_BUCKET + 1)
    widened = exact * np.log2(np.maximum(distances, exact) / exact) / np.log2(_FARTHEST_BUCKET / exact)
    buckets = np.where(distances < exact, distances, np.minimum(exact + widened.astype(int), side - 1))
    ahead_BQK = jnp.arange(length) - position_BQ[:, :, None]
    bucket_BQK = jnp.asarray(buckets)[jnp.minimum(abs(ahead_BQK), _FARTHEST_BUCKET)] + side * (ahead_BQK > 0)
    # A product, since the gradient of a gather is a scatter.
    return product("bqkt,th->bhqk", jax.nn.one_hot(bucket_BQK, len(embedding_TH)), embedding_TH)
