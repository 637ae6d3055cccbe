"""Attention of one block of queries, for any backbone and both streams."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from structxl_jax.models.dropout import Dropout
from structxl_jax.models.functional import MASKED, outer_sum, product, stored_as
from structxl_jax.models.positions import shift_consecutive, shift_scattered
from structxl_jax.models.streams import Block


class RelativeTerms(NamedTuple):
    """What the relative backbone adds to a score, for one layer."""

    position_key_BHTE: Array
    segment_embedding: Array  # [2, H, E]: for a key of the query's segment, and for one of another
    content_bias_HE: Array
    position_bias_HE: Array
    segment_bias_HE: Array


def attend(
    query_BHQE: Array,
    key_BHKE: Array,
    value_BHKE: Array,
    block: Block,
    dropout: Dropout,
    relative: RelativeTerms | None = None,
) -> Array:
    """Each query's mixture of the values that it may see, as [B, H, Q, E]."""
    keys = block.visible_BQK.shape[-1]
    if relative is None:
        score_BHQK = _scores(query_BHQE, None, key_BHKE[:, :, :keys])
    else:
        score_BHQK = (
            _scores(query_BHQE, relative.content_bias_HE, key_BHKE[:, :, :keys])
            + _position_scores(query_BHQE, relative, block, key_BHKE.shape[2])
            + jnp.where(block.other_segment_BQK[:, None], _segment_gain(query_BHQE, relative), 0)
        )
    if block.bias_BHQK is not None:
        score_BHQK += block.bias_BHQK
    return _softmax_mix(score_BHQK, block.visible_BQK, value_BHKE[:, :, :keys], dropout)


@jax.custom_vjp
def _softmax_mix(score_BHQK: Array, visible_BQK: Array, value_BHKE: Array, dropout: Dropout) -> Array:
    """dropout(softmax(scores)) @ values, with as few passes over [Q, K] arrays as can be."""
    return _mix_forward(score_BHQK, visible_BQK, value_BHKE, dropout)[0]


def _mix_forward(
    score_BHQK: Array, visible_BQK: Array, value_BHKE: Array, dropout: Dropout
) -> tuple[Array, tuple]:
    # The weights of masked keys are 0, so their gradient needs no second mask.
    score_BHQK = _masked(score_BHQK, visible_BQK[:, None])
    # With the floor, a query that sees nothing gets zero weights and not uniform ones.
    peak = jnp.maximum(score_BHQK.max(-1, keepdims=True), MASKED / 2)
    weight_BHQK = jnp.exp(score_BHQK - peak)
    total = jnp.maximum(weight_BHQK.sum(-1, keepdims=True), 1)  # under 1 only where nothing is seen
    kept_BHQK = dropout.zero(weight_BHQK).astype(value_BHKE.dtype)
    wide_BHQE = product("bhqk,bhke->bhqe", kept_BHQK, value_BHKE) / (total * (1 - dropout.rate))
    mixed_BHQE = wide_BHQE.astype(value_BHKE.dtype)
    saved = stored_as(weight_BHQK, value_BHKE.dtype), total, value_BHKE, mixed_BHQE, dropout
    return mixed_BHQE, saved


def _masked(score_BHQK: Array, visible_B1QK: Array) -> Array:
    """A CPU is quicker to add. For that, a GPU would write out the mask of every head."""
    return jax.lax.platform_dependent(
        score_BHQK,
        visible_B1QK,
        cpu=lambda score, visible: score + jnp.where(visible, 0, MASKED),
        default=lambda score, visible: jnp.where(visible, score, MASKED),
    )


def _mix_backward(saved: tuple, gradient_BHQE: Array) -> tuple[Array, None, Array, None]:
    weight_BHQK, total, value_BHKE, mixed_BHQE, dropout = saved
    dtype, rescale = value_BHKE.dtype, 1 / (1 - dropout.rate)
    kept_BHQK = dropout.zero(weight_BHQK)
    for_values_BHKE = outer_sum(kept_BHQK, (gradient_BHQE * (rescale / total)).astype(dtype), dtype)
    for_weights_BHQK = dropout.zero(product("bhqe,bhke->bhqk", gradient_BHQE, value_BHKE)) * rescale
    expected = (gradient_BHQE.astype(jnp.float32) * mixed_BHQE).sum(-1, keepdims=True)
    # The division comes last. XLA never duplicates a division, so it stores this result for its three
    # consumers. Otherwise it would compute all of it again inside the relative shift, element by element.
    return weight_BHQK * (for_weights_BHQK - expected) / total, None, for_values_BHKE, None


_softmax_mix.defvjp(_mix_forward, _mix_backward)


def scaled_query(query_BHQE: Array, bias_HE: Array | None = None) -> Array:
    biased = query_BHQE.astype(jnp.float32) + (0 if bias_HE is None else bias_HE[:, None])
    return biased * query_BHQE.shape[-1] ** -0.5


def _scores(query_BHQE: Array, bias_HE: Array | None, key_BHKE: Array) -> Array:
    query_BHQE = scaled_query(query_BHQE, bias_HE).astype(key_BHKE.dtype)
    return _dot_products(query_BHQE, jnp.broadcast_to(key_BHKE, (query_BHQE.shape[0], *key_BHKE.shape[1:])))


@jax.custom_vjp
def _dot_products(query_BHQE: Array, key_BHKE: Array) -> Array:
    return product("bhqe,bhke->bhqk", query_BHQE, key_BHKE)


def _dot_products_backward(saved: tuple[Array, Array], gradient_BHQK: Array) -> tuple[Array, Array]:
    # Autodiff would keep the gradient float32, and with it both of these products.
    (query_BHQE, key_BHKE), dtype = saved, saved[0].dtype
    for_queries = product("bhqk,bhke->bhqe", gradient_BHQK.astype(dtype), key_BHKE, dtype)
    return for_queries, outer_sum(gradient_BHQK.astype(dtype), query_BHQE, dtype)


_dot_products.defvjp(lambda *pair: (_dot_products(*pair), pair), _dot_products_backward)


def _position_scores(query_BHQE: Array, relative: RelativeTerms, block: Block, all_keys: int) -> Array:
    table_BHTE, bias_HE = relative.position_key_BHTE, relative.position_bias_HE
    if block.position_BQ is None:
        return shift_consecutive(_scores(query_BHQE, bias_HE, _distance_band(relative, block, all_keys)))
    length = table_BHTE.shape[2] - all_keys + 1
    return shift_scattered(_scores(query_BHQE, bias_HE, table_BHTE), block.position_BQ, length)


def _distance_band(relative: RelativeTerms, block: Block, all_keys: int) -> Array:
    """The Q + K position keys that a block of consecutive queries needs."""
    table_BHTE, (queries, keys) = relative.position_key_BHTE, block.visible_BQK.shape[1:]
    first = table_BHTE.shape[2] - all_keys + 1 - block.first_position - queries
    # The shift needs one spare distance at the end of the band, and never reads it.
    return jnp.pad(table_BHTE[:, :, first : first + queries + keys - 1], [(0, 0), (0, 0), (0, 1), (0, 0)])


def _segment_gain(query_BHQE: Array, relative: RelativeTerms) -> Array:
    """How much more a key of another segment scores. Softmax ignores the term that all keys share."""
    difference_HE = relative.segment_embedding[1] - relative.segment_embedding[0]
    return (scaled_query(query_BHQE, relative.segment_bias_HE) * difference_HE[:, None]).sum(
        -1, keepdims=True
    )
