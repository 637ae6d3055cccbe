"""Arithmetic that layers and heads share. Products run in the input's dtype, and the rest in float32."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from structxl_jax.models.shards import Shard, gathered

MASKED = -1e30  # a score that softmax gives no weight, and that stays finite


def product(subscripts: str, left: Array, right: Array, dtype: DTypeLike = jnp.float32) -> Array:
    """An einsum that sums in float32, with its result in `dtype`."""
    # Unless told otherwise, accelerators round the inputs of a float32 product.
    precision = "highest" if left.dtype == jnp.float32 else None
    einsum = functools.partial(jnp.einsum, subscripts, precision=precision)

    def rounded_later(left: Array, right: Array) -> Array:
        return einsum(left, right, preferred_element_type=jnp.float32).astype(dtype)

    if jnp.float32 in (dtype, left.dtype):
        return rounded_later(left, right)
    # A CPU's bfloat16 instructions need a float32 result. Accelerators round the sum before they store it.
    return jax.lax.platform_dependent(left, right, cpu=rounded_later, default=einsum)


def outer_sum(left_NI: Array, right_NO: Array, dtype: DTypeLike = jnp.float32) -> Array:
    """The transposed left times the right, as [..., I, O]: the gradient of a product's second operand."""
    plain = functools.partial(product, "...ni,...no->...io", dtype=dtype)
    if left_NI.dtype == jnp.float32:
        return plain(left_NI, right_NO)
    on_cpu = functools.partial(_outer_sum_on_cpu, dtype=dtype)
    return jax.lax.platform_dependent(left_NI, right_NO, cpu=on_cpu, default=plain)


def _outer_sum_on_cpu(left_NI: Array, right_NO: Array, dtype: DTypeLike) -> Array:
    """XLA's CPU bfloat16 product must sum over the left's last axis, so the narrower side is transposed."""
    if left_NI.shape[-1] > right_NO.shape[-1]:
        return _outer_sum_on_cpu(right_NO, left_NI, dtype).mT
    # The padding keeps XLA from folding either transposition back into a product that it cannot run.
    padded_IN = jnp.pad(left_NI.mT, [(0, 0)] * (left_NI.ndim - 2) + [(0, 1), (0, 0)])
    return product("...in,...no->...io", padded_IN, right_NO)[..., :-1, :].astype(dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def project(inputs: Array, kernel: Array | Shard, dtype: DTypeLike) -> Array:
    """inputs @ kernel, as `dtype`. Both passes multiply in the inputs' dtype; autodiff would use float32.

    A sharded kernel is gathered in each pass, so it is whole only while it is in use.
    """
    return product("...i,io->...o", inputs, gathered(kernel, inputs.dtype), dtype)


def _project_backward(_: DTypeLike, saved: tuple, gradient: Array) -> tuple[Array, Array | Shard]:
    (inputs, kernel), gradient = saved, gradient.astype(saved[0].dtype)
    for_inputs = product("...o,io->...i", gradient, gathered(kernel, inputs.dtype), inputs.dtype)
    matrices = (array.reshape(math.prod(array.shape[:-1]), array.shape[-1]) for array in (inputs, gradient))
    for_kernel = outer_sum(*matrices)
    if isinstance(kernel, Shard):
        return for_inputs, kernel.of_sum(for_kernel)
    return for_inputs, for_kernel.astype(kernel.dtype)


project.defvjp(lambda *arguments: (project(*arguments), arguments[:2]), _project_backward)


def dense(inputs: Array, kernel: Array | Shard, bias: Array | None = None) -> Array:
    # The bias stays float32, so that its gradient is summed over the tokens in float32.
    outputs = project(inputs, kernel, inputs.dtype)
    return (outputs if bias is None else outputs + bias).astype(inputs.dtype)


def stored_as(wide: Array, dtype: DTypeLike) -> Array:
    """For the backward pass. Left alone, XLA would skip the rounding and keep what `wide` was made from."""
    return wide if dtype == jnp.float32 else jax.lax.optimization_barrier(wide.astype(dtype))


def layer_norm(
    inputs: Array, scale: Array, bias: Array | None, epsilon: float, dtype: DTypeLike | None = None
) -> Array:
    """The result is in `dtype`, by default the inputs'. So is the one array that the backward pass keeps."""
    return _norm(inputs.astype(jnp.float32), scale, bias, epsilon, dtype or inputs.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def _norm(wide: Array, scale: Array, bias: Array | None, epsilon: float, dtype: DTypeLike) -> Array:
    return _norm_forward(wide, scale, bias, epsilon, dtype)[0]


def _norm_forward(
    wide: Array, scale: Array, bias: Array | None, epsilon: float, dtype: DTypeLike
) -> tuple[Array, tuple]:
    centred = wide - wide.mean(-1, keepdims=True)
    factor = jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + epsilon)
    normed = centred * factor
    outputs = normed * scale if bias is None else normed * scale + bias
    return outputs.astype(dtype), (stored_as(normed, dtype), factor, scale, bias)


def _norm_backward(_: float, __: DTypeLike, saved: tuple, gradient: Array) -> tuple:
    (normed, factor, scale, bias), tokens = saved, range(gradient.ndim - 1)
    normed, gradient = normed.astype(jnp.float32), gradient.astype(jnp.float32)
    scaled = gradient * scale
    across = scaled - scaled.mean(-1, keepdims=True) - normed * (scaled * normed).mean(-1, keepdims=True)
    return across * factor, (gradient * normed).sum(tokens), None if bias is None else gradient.sum(tokens)


_norm.defvjp(_norm_forward, _norm_backward)


def activate(inputs: Array, name: str, gate: Array | None = None) -> Array:
    """Times the gate, if there is one. In bfloat16 the backward pass keeps only the inputs."""

    def gated(inputs: Array, gate: Array | None) -> Array:
        return _activated(inputs, name) if gate is None else _activated(inputs, name) * gate

    return (gated if inputs.dtype == jnp.float32 else jax.checkpoint(gated))(inputs, gate)


def _activated(inputs: Array, name: str) -> Array:
    if name == "relu":
        return jax.nn.relu(inputs)
    wide = inputs.astype(jnp.float32)
    if name == "gelu_tanh":
        return jax.nn.gelu(wide, approximate=True).astype(inputs.dtype)
    return _exact_gelu(wide).astype(inputs.dtype)


@jax.jit  # so that an ONNX export finds it by its name
def _exact_gelu(wide: Array) -> Array:
    """jax.nn.gelu goes through erfc, which costs several times as much as erf."""
    return 0.5 * wide * (1 + jax.lax.erf(wide * math.sqrt(0.5)))


def take_positions(values_BL: Array, position_BR: Array) -> Array:
    """values[b, position[b, r]]. Axes after the second are kept."""
    return jax.vmap(lambda row, positions: row.at[positions].get(mode="clip"))(values_BL, position_BR)
