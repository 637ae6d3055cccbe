"""Arithmetic that layers and heads share. Products run in the input's dtype, and the rest in float32."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

MASKED = -1e30  # a score that softmax gives no weight, and that stays finite


def product(subscripts: str, left: Array, right: Array, dtype: DTypeLike = jnp.float32) -> Array:
    # Unless told otherwise, accelerators round the inputs of a float32 product.
    precision = "highest" if left.dtype == jnp.float32 else None
    return jnp.einsum(subscripts, left, right, precision=precision, preferred_element_type=dtype)


@jax.custom_vjp
def _project(inputs: Array, kernel: Array) -> Array:
    return product("...i,io->...o", inputs, kernel, inputs.dtype)


def _project_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    inputs, kernel = saved
    left_NI, right_NO = (own.reshape(math.prod(own.shape[:-1]), own.shape[-1]) for own in (inputs, gradient))
    # A CPU copies the operand that is transposed. Autodiff would always take the gradient, even if wider.
    if kernel.shape[0] <= kernel.shape[1]:
        for_kernel = product("in,no->io", left_NI.T, right_NO, kernel.dtype)
    else:
        for_kernel = product("on,ni->oi", right_NO.T, left_NI, kernel.dtype).T
    return product("...o,io->...i", gradient, kernel, inputs.dtype), for_kernel


_project.defvjp(lambda inputs, kernel: (_project(inputs, kernel), (inputs, kernel)), _project_backward)


def dense(inputs: Array, kernel: Array, bias: Array | None = None) -> Array:
    outputs = _project(inputs, kernel.astype(inputs.dtype))
    # The bias stays float32, so that its gradient is summed over the tokens in float32.
    return outputs if bias is None else (outputs + bias).astype(inputs.dtype)


def layer_norm(inputs: Array, scale: Array, bias: Array, epsilon: float) -> Array:
    wide = inputs.astype(jnp.float32)
    centred = wide - wide.mean(-1, keepdims=True)
    normed = centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + epsilon)
    return (normed * scale + bias).astype(inputs.dtype)


def activate(inputs: Array, name: str) -> Array:
    if name == "relu":
        return jax.nn.relu(inputs)
    wide = inputs.astype(jnp.float32)
    if name == "gelu_tanh":
        return jax.nn.gelu(wide, approximate=True).astype(inputs.dtype)
    # jax.nn.gelu goes through erfc, which costs several times as much as erf.
    return (0.5 * wide * (1 + jax.lax.erf(wide * math.sqrt(0.5)))).astype(inputs.dtype)


def take_positions(values_BL: Array, position_BR: Array) -> Array:
    """Each row's values at its own positions. Axes after the second are kept."""
    return jax.vmap(lambda row, positions: row.at[positions].get(mode="clip"))(values_BL, position_BR)
