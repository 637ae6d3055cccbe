"""The post-norm transformer layer of BERT and XLNet, as a function of its weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import jax
import jax.numpy as jnp
from jax import Array

from structxl_jax.config.schema import ModelConfig
from structxl_jax.models.attention import RelativeTerms, attend
from structxl_jax.models.backbones.network import Compute, Shapes, Weights
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.functional import activate, dense, layer_norm
from structxl_jax.models.fused_attention import attend_fused
from structxl_jax.models.positions import project_distances
from structxl_jax.models.streams import Block

PROJECTIONS = ("query", "key", "value", "output")


class _DropoutSite(IntEnum):
    ATTENDED = 0
    INNER = 1
    OUTER = 2
    FIRST_BLOCK = 3


def post_norm_shapes(config: ModelConfig) -> Shapes:
    width, inner = config.width, config.feed_forward_width
    shapes: Shapes = {f"{name}_kernel": (width, width) for name in PROJECTIONS}
    shapes |= {"inner_kernel": (width, inner), "inner_bias": (inner,)}
    shapes |= {"outer_kernel": (inner, width), "outer_bias": (width,)}
    return shapes | {
        f"{name}_norm_{part}": (width,) for name in ("attention", "outer") for part in ("scale", "bias")
    }


@dataclass(frozen=True)
class PostNormLayer:
    """Its fields are what all layers of one forward pass share."""

    config: ModelConfig
    compute: Compute
    sinusoid_TD: Array | None = None  # the table of distances; None: attention has no relative terms
    backward_B: Array | None = None

    def __call__(
        self,
        weights: Weights,
        hidden_BQD: Array,
        blocks: Sequence[Block],
        content_BLD: Array,
        memory_BMD: Array | None,
        dropout: Dropout,
    ) -> Array:
        """The next states of the queries in `hidden_BQD`, which the blocks cover in order."""
        attended = self._attention(weights, hidden_BQD, blocks, content_BLD, memory_BMD, dropout)
        hidden_BQD = self._norm(
            weights, "attention", hidden_BQD + dropout.at(_DropoutSite.ATTENDED)(attended)
        )
        inner = activate(_project(weights, "inner", hidden_BQD), self.config.activation)
        if self.sinusoid_TD is not None:  # Transformer-XL has dropout here, and BERT has none
            inner = dropout.at(_DropoutSite.INNER)(inner)
        outer = dropout.at(_DropoutSite.OUTER)(_project(weights, "outer", inner))
        return self._norm(weights, "outer", hidden_BQD + outer)

    def _attention(
        self,
        weights: Weights,
        hidden_BQD: Array,
        blocks: Sequence[Block],
        content_BLD: Array,
        memory_BMD: Array | None,
        dropout: Dropout,
    ) -> Array:
        def by_head(name: str, *sources: Array | None) -> Array:
            # Projected apart, so that no gradient is computed for the memory.
            parts = [_project(weights, name, source) for source in sources if source is not None]
            joined = jnp.concatenate(parts, axis=1)
            return joined.reshape(*joined.shape[:2], self.config.heads, -1).swapaxes(1, 2)

        query_BHQE = by_head("query", hidden_BQD)
        key_BHKE = by_head("key", memory_BMD, content_BLD)
        value_BHKE = by_head("value", memory_BMD, content_BLD)
        relative = self._relative_terms(weights)
        queries = jax.lax.split(query_BHQE, [block.visible_BQK.shape[1] for block in blocks], axis=2)
        mixed = [
            attention_for(self.compute)(query, key_BHKE, value_BHKE, block, dropout.at(site), relative)
            for site, (query, block) in enumerate(zip(queries, blocks, strict=True), _DropoutSite.FIRST_BLOCK)
        ]
        joined_BQD = jnp.concatenate(mixed, axis=2).swapaxes(1, 2).reshape(hidden_BQD.shape)
        return _project(weights, "output", joined_BQD)

    def _relative_terms(self, weights: Weights) -> RelativeTerms | None:
        if self.sinusoid_TD is None:
            return None
        return RelativeTerms(
            project_distances(
                self.sinusoid_TD, weights["position_kernel"], self.backward_B, self.config.heads
            ),
            weights["segment_embedding"],
            weights["content_bias"],
            weights["position_bias"],
            weights["segment_bias"],
        )

    def _norm(self, weights: Weights, name: str, inputs: Array) -> Array:
        scale, bias = weights[f"{name}_norm_scale"], weights[f"{name}_norm_bias"]
        return layer_norm(inputs, scale, bias, self.config.norm_epsilon)


def attention_for(compute: Compute) -> Callable[..., Array]:
    """`attend`, or a function like it. A model with dropout or relative terms is never given a kernel."""
    if (kernel := compute.kernel) is None:
        return jax.checkpoint(attend) if compute.remat == "attention" else attend

    def fused(query: Array, key: Array, value: Array, block: Block, dropout: Dropout, *others: None) -> Array:
        assert not dropout.rate and not any(others) and block.bias_BHQK is None
        return attend_fused(kernel, query, key, value, block)

    return fused


def _project(weights: Weights, name: str, inputs: Array) -> Array:
    return dense(inputs, weights[f"{name}_kernel"], weights.get(f"{name}_bias"))
