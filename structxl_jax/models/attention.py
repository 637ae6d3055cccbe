"""Attention of one block of queries, for both backbones and both streams."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from structxl_jax.models.dropout import Dropout
from structxl_jax.models.positions import shift_consecutive, shift_scattered
from structxl_jax.models.streams import Block

_MASKED = -1e30


class RelativeTerms(NamedTuple):
    """What the relative backbone adds to a score, for one layer."""

    position_key_BHTE: Array
    segment_embedding: Array  # [2, H, E]: the same segment, another
    content_bias_HE: Array
    position_bias_HE: Array
    segment_bias_HE: Array


def attend(
    query_BHQE: Array,
    key_BHKE: Array,
    value_BHKE: Array,
    block: Block,
    relative: RelativeTerms | None,
    dropout: Dropout,
) -> Array:
    """Each query's mixture of the values that it may see, as [B, H, Q, E]."""
    keys = block.visible_BQK.shape[-1]
    if relative is None:
        score_BHQK = _scores(query_BHQE, None, key_BHKE[:, :, :keys])
    else:
        length = relative.position_key_BHTE.shape[2] - key_BHKE.shape[2] + 1
        score_BHQK = (
            _scores(query_BHQE, relative.content_bias_HE, key_BHKE[:, :, :keys])
            + _position_scores(query_BHQE, relative, block, length)
            + _segment_scores(query_BHQE, relative, block)
        )
    score_BHQK = jnp.where(block.visible_BQK[:, None], score_BHQK, _MASKED)
    # With the floor, a query that sees nothing gets zero weights and not uniform ones.
    peak = jnp.maximum(jax.lax.stop_gradient(score_BHQK).max(-1, keepdims=True), _MASKED / 2)
    weight_BHQK = jnp.exp(score_BHQK - peak)
    # Dividing after the product touches [Q, E] numbers and not [Q, K]. A sum is 0, or else at least 1.
    total = weight_BHQK.sum(-1, keepdims=True)
    divisor = jnp.where(total > 0, total, 1) * (1 - dropout.rate)
    kept_BHQK = dropout.zero(weight_BHQK).astype(value_BHKE.dtype)
    mixed = jnp.einsum("bhqk,bhke->bhqe", kept_BHQK, value_BHKE[:, :, :keys])
    return (mixed / divisor).astype(value_BHKE.dtype)


def _scaled(query_BHQE: Array, bias_HE: Array | None) -> Array:
    biased = query_BHQE.astype(jnp.float32) + (0 if bias_HE is None else bias_HE[:, None])
    return biased * query_BHQE.shape[-1] ** -0.5


def _scores(query_BHQE: Array, bias_HE: Array | None, key_BHKE: Array) -> Array:
    query_BHQE = _scaled(query_BHQE, bias_HE).astype(key_BHKE.dtype)
    if len(key_BHKE) < len(query_BHQE):
        return jnp.einsum("bhqe,hke->bhqk", query_BHQE, key_BHKE[0], preferred_element_type=jnp.float32)
    return jnp.einsum("bhqe,bhke->bhqk", query_BHQE, key_BHKE, preferred_element_type=jnp.float32)


def _position_scores(query_BHQE: Array, relative: RelativeTerms, block: Block, length: int) -> Array:
    table_BHTE, bias_HE = relative.position_key_BHTE, relative.position_bias_HE
    if block.position_BQ is not None:
        return shift_scattered(_scores(query_BHQE, bias_HE, table_BHTE), block.position_BQ, length)
    queries, keys = block.visible_BQK.shape[1:]
    first = length - block.first_position - queries
    # The shift needs one spare distance at the end of the band, and never reads it.
    band_BHTE = jnp.pad(
        table_BHTE[:, :, first : first + queries + keys - 1], [(0, 0), (0, 0), (0, 1), (0, 0)]
    )
    return shift_consecutive(_scores(query_BHQE, bias_HE, band_BHTE))


def _segment_scores(query_BHQE: Array, relative: RelativeTerms, block: Block) -> Array:
    # Softmax ignores what all keys share, so only the difference of the two vectors counts.
    difference_HE = relative.segment_embedding[1] - relative.segment_embedding[0]
    gain = (_scaled(query_BHQE, relative.segment_bias_HE) * difference_HE[:, None]).sum(-1, keepdims=True)
    return jnp.where(block.other_segment_BQK[:, None], gain, 0)
