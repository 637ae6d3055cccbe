"""Relative positions: one shared table of distances, and the shift that lines it up with the keys.

The table runs from the longest distance back (the row's last token to the memory's first) to the longest
ahead. So the query at position i finds its keys, in order, from entry L - 1 - i on.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from structxl_jax.models.functional import dense, product
from structxl_jax.models.shards import gathered


def distance_sinusoids(length: int, memory_length: int, width: int, clamp: int) -> Array:
    """All sines, then all cosines, as [T, D]. Always float32: bfloat16 cannot count past 256."""
    distance_T = jnp.arange(memory_length + length - 1, -length, -1, dtype=jnp.float32)
    if clamp:
        distance_T = jnp.clip(distance_T, -clamp, clamp)
    frequencies = 10_000.0 ** (-jnp.arange(0, width, 2, dtype=jnp.float32) / width)
    angles = distance_T[:, None] * frequencies
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)


def project_distances(sinusoid_TD: Array, kernel: Array, backward_B: Array | None, heads: int) -> Array:
    """The position keys, as [B, H, T, E], with B = 1 when no row is reversed."""

    def by_head(table_TD: Array) -> Array:
        return table_TD.reshape(table_TD.shape[0], heads, -1).swapaxes(0, 1)[None]

    if backward_B is None:
        return by_head(dense(sinusoid_TD, kernel))
    # Negating a distance negates its sines alone, so both directions cost one projection.
    kernel, half = gathered(kernel, jnp.float32), sinusoid_TD.shape[1] // 2
    sines = by_head(dense(sinusoid_TD[:, :half], kernel[:half]))
    cosines = by_head(dense(sinusoid_TD[:, half:], kernel[half:]))
    # As a product, since the gradient of a broadcast over rows is a sum that CPUs are slow at.
    sign_B2 = jnp.where(backward_B[:, None] & jnp.array([True, False]), -1, 1).astype(jnp.float32)
    both_2HTE = jnp.concatenate([sines, cosines], dtype=jnp.float32)
    return product("bs,shte->bhte", sign_B2, both_2HTE, sines.dtype)


@jax.custom_vjp
def shift_consecutive(score_BHQT: Array) -> Array:
    """From consecutive queries' scores on a band of Q + K distances to their scores on K keys."""
    *leading, queries, band = score_BHQT.shape
    # Read with a stride one shorter than the band, each query starts one entry before the last one did.
    flat = score_BHQT.reshape(*leading, queries * band)[..., queries - 1 : -1]
    return flat.reshape(*leading, queries, band - 1)[..., : band - queries]


def _unshift_consecutive(_: None, gradient_BHQK: Array) -> tuple[Array]:
    # One pad, where autodiff would emit two with a reshape between them, which a CPU cannot vectorize.
    *leading, queries, keys = gradient_BHQK.shape
    flat = jnp.pad(gradient_BHQK, [(0, 0), (0, 0), (0, 1), (queries - 1, 0)]).reshape(*leading, -1)
    return (flat[..., : queries * (queries + keys)].reshape(*leading, queries, -1),)


shift_consecutive.defvjp(lambda score_BHQT: (shift_consecutive(score_BHQT), None), _unshift_consecutive)


def _slices(values_BHQT: Array, start_BQ: Array, size: int) -> Array:
    """For each query, the `size` entries from `start_BQ` on."""
    tpu, default = (partial(way, size=size) for way in (_selected_slices, _gathered_slices))
    return jax.lax.platform_dependent(values_BHQT, start_BQ, tpu=tpu, default=default)


def _selected_slices(values_BHQT: Array, start_BQ: Array, size: int) -> Array:
    """A barrel shifter: log(T) selects between two fixed slices. A TPU would run a gather serially."""
    slack = values_BHQT.shape[-1] - size
    while slack:
        step = (slack + 1) // 2
        slack, moves_BQ = slack - step, start_BQ >= step
        values_BHQT = jnp.where(moves_BQ[:, None, :, None], values_BHQT[..., step:], values_BHQT[..., :-step])
        start_BQ -= moves_BQ * step
    return values_BHQT


def _gathered_slices(values_BHQT: Array, start_BQ: Array, size: int) -> Array:
    def one_query(values_T: Array, start: Array) -> Array:
        return jax.lax.dynamic_slice_in_dim(values_T, start, size, allow_negative_indices=False)

    return jax.vmap(jax.vmap(jax.vmap(one_query), in_axes=(0, None)))(values_BHQT, start_BQ)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def shift_scattered(score_BHQT: Array, position_BQ: Array, length: int) -> Array:
    """From the scores of queries at any positions on the whole table to their scores on the keys."""
    return _slices(score_BHQT, length - 1 - position_BQ, score_BHQT.shape[-1] - length + 1)


def _shift_forward(score_BHQT: Array, position_BQ: Array, length: int) -> tuple[Array, Array]:
    return shift_scattered(score_BHQT, position_BQ, length), position_BQ


def _shift_backward(length: int, position_BQ: Array, gradient_BHQK: Array) -> tuple[Array, None]:
    # The opposite shift. Autodiff would emit a scatter, which is serial on CPUs and TPUs.
    margin = jnp.zeros((*gradient_BHQK.shape[:3], length - 1), gradient_BHQK.dtype)
    padded = jnp.concatenate([margin, gradient_BHQK, margin], axis=-1)
    return _slices(padded, position_BQ, gradient_BHQK.shape[-1] + length - 1), None


shift_scattered.defvjp(_shift_forward, _shift_backward)
