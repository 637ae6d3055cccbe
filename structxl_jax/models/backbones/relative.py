"""XLNet's backbone, Transformer-XL: distances and segments are terms of the attention score."""

import jax
import jax.numpy as jnp
from jax import Array

from structxl_jax.models.backbones.network import Cost, DropoutSite, Network, Shapes, Weights
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.layer import PostNormLayer, post_norm_shapes
from structxl_jax.models.positions import distance_sinusoids
from structxl_jax.models.streams import Rows


class Relative(Network):
    def shapes(self) -> Shapes:
        return {"query_embedding": (self.config.width,)}

    def layer_shapes(self) -> Shapes:
        width, by_head = self.config.width, (self.config.heads, self.config.head_width)
        terms = {"position_kernel": (width, width), "segment_embedding": (2, *by_head)}
        biases = {f"{term}_bias": by_head for term in ("content", "position", "segment")}
        return post_norm_shapes(self.config) | terms | biases

    def embed(self, weights: Weights, rows: Rows, targets: int, dropout: Dropout) -> Array:
        content_BLD = weights["token_embedding"][rows.token_BL]
        query_BPD = jnp.broadcast_to(
            weights["query_embedding"], (content_BLD.shape[0], targets, self.config.width)
        )
        hidden = jnp.concatenate([content_BLD, query_BPD], axis=1)
        return dropout.at(DropoutSite.EMBEDDINGS)(hidden.astype(self.compute.dtype))

    def layers(
        self, weights: Weights, rows: Rows, memory_length: int, dropout: Dropout
    ) -> list[PostNormLayer]:
        config, compute = self.config, self.compute
        table_TD = distance_sinusoids(
            rows.token_BL.shape[1], memory_length, config.width, config.clamp_distance
        )
        table_TD = dropout.at(DropoutSite.DISTANCES).shared()(table_TD[None])[0].astype(compute.dtype)
        return [PostNormLayer(config, compute, table_TD, rows.backward_B)]

    def reads_sparsely(self, length: int) -> bool:
        """The shift of scattered queries needs a known length, which an ONNX graph lacks."""
        return not jax.export.is_symbolic_dim(length)

    def finish(self, weights: Weights, hidden_BQD: Array, dropout: Dropout) -> Array:
        return dropout.at(DropoutSite.OUTPUT)(hidden_BQD)

    def cost(self) -> Cost:
        width, inner = self.config.width, self.config.feed_forward_width
        # A score has a term for the position, besides the content's and the mixing of values.
        return Cost(per_query=2 * width * (width + inner), per_score=3 * width, per_distance=width**2)
