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
    """An einsum, summed in float32, which a CPU's bfloat16 instructions need, then cast to `dtype`."""
    # Unless told otherwise, accelerators round the inputs of a float32 product.
    precision = "highest" if left.dtype == jnp.float32 else None
    wide = jnp.einsum(subscripts, left, right, precision=precision, preferred_element_type=jnp.float32)
    return wide.astype(dtype)


def outer_sum(left_NI: Array, right_NO: Array) -> Array:
    """The transposed left times the right, as [..., I, O]: the gradient of a product's second operand."""
    plain = functools.partial(product, "...ni,...no->...io")
    if left_NI.dtype == jnp.float32:
        return plain(left_NI, right_NO)
    return jax.lax.platform_dependent(left_NI, right_NO, cpu=_outer_sum_on_cpu, default=plain)


def _outer_sum_on_cpu(left_NI: Array, right_NO: Array) -> Array:
    """XLA's CPU bfloat16 product must sum over the left's last axis, so the narrower side is transposed."""
    if left_NI.shape[-1] > right_NO.shape[-1]:
        return _outer_sum_on_cpu(right_NO, left_NI).mT
    # The padding keeps XLA from folding either transposition back into a product that it cannot run.
    padded_IN = jnp.pad(left_NI.mT, [(0, 0)] * (left_NI.ndim - 2) + [(0, 1), (0, 0)])
    return product("...in,...no->...io", padded_IN, right_NO)[..., :-1, :]


@jax.custom_vjp
def project(inputs: Array, kernel: Array | Shard) -> Array:
    """inputs @ kernel, as float32. Both passes multiply in the inputs' dtype; autodiff would use float32.

    A sharded kernel is gathered in each pass, so it is whole only while it is in use.
    """
    return product("...i,io->...o", inputs, gathered(kernel, inputs.dtype))


def _project_backward(saved: tuple[Array, Array | Shard], gradient: Array) -> tuple[Array, Array | Shard]:
    (inputs, kernel), gradient = saved, gradient.astype(saved[0].dtype)
    for_inputs = product("...o,io->...i", gradient, gathered(kernel, inputs.dtype), inputs.dtype)
    matrices = (array.reshape(math.prod(array.shape[:-1]), array.shape[-1]) for array in (inputs, gradient))
    for_kernel = outer_sum(*matrices)
    if isinstance(kernel, Shard):
        return for_inputs, kernel.of_sum(for_kernel)
    return for_inputs, for_kernel.astype(kernel.dtype)


project.defvjp(lambda inputs, kernel: (project(inputs, kernel), (inputs, kernel)), _project_backward)


def dense(inputs: Array, kernel: Array | Shard, bias: Array | None = None) -> Array:
    # The bias stays float32, so that its gradient is summed over the tokens in float32.
    outputs = project(inputs, kernel)
    return (outputs if bias is None else outputs + bias).astype(inputs.dtype)


def layer_norm(inputs: Array, scale: Array, bias: Array | None, epsilon: float) -> Array:
    wide = inputs.astype(jnp.float32)
    centred = wide - wide.mean(-1, keepdims=True)
    normed = centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + epsilon)
    return (normed * scale if bias is None else normed * scale + bias).astype(inputs.dtype)


def activate(inputs: Array, name: str) -> Array:
    if name == "relu":
        return jax.nn.relu(inputs)
    wide = inputs.astype(jnp.float32)
    if name == "gelu_tanh":
        return jax.nn.gelu(wide, approximate=True).astype(inputs.dtype)
    # jax.nn.gelu goes through erfc, which costs several times as much as erf.
    return (0.5 * wide * (1 + jax.lax.erf(wide * math.sqrt(0.5)))).astype(inputs.dtype)


def take_positions(values_BL: Array, position_BR: Array) -> Array:
    """values[b, position[b, r]]. Axes after the second are kept."""
    return jax.vmap(lambda row, positions: row.at[positions].get(mode="clip"))(values_BL, position_BR)
