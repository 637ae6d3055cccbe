"""Translates a JAX function with symbolic shapes to an ONNX graph, one primitive at a time.

A broadcast is put off for as long as its readers broadcast by themselves. So a value's own shape may have a
1 where JAX's has more.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from structxl_jax.serving.graph import Graph, Operand, Port, Shape, Untranslatable, is_fixed
from structxl_jax.serving.rules import ELEMENTWISE, FUSED, RULES, Value, expanded, types_of, with_axes

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_UNCHANGING = ("stop_gradient", "copy")


def translate(function: Callable[..., Mapping[str, Any]], params: Any, inputs: Mapping[str, Shape]) -> Graph:
    """Of `function(params, **inputs)`. The graph takes int64, as tokenizers give it."""
    graph = Graph()
    specs = {name: jax.ShapeDtypeStruct(shape, np.int32) for name, shape in inputs.items()}
    jaxpr, results = jax.make_jaxpr(function, return_shape=True)(params, **specs)
    graph.inputs = {name: Port(name, np.int64, shape) for name, shape in inputs.items()}
    for path, weight in jax.tree.leaves_with_path(params):
        graph.constant(weight, jax.tree_util.keystr(path, simple=True, separator="."))
    given = [
        Value(graph.add("Cast", name, to=np.dtype(np.int32)), tuple(inputs[name])) for name in sorted(inputs)
    ]
    values = _run(graph, jaxpr, [*map(Value.of, jax.tree.leaves(params)), *given])
    for (name, result), value in zip(sorted(results.items()), values, strict=True):
        whole = expanded(graph, value, result.shape)
        assert isinstance(whole, str), "An output depends on the inputs."
        graph.outputs[name] = Port(whole, result.dtype, result.shape)
    return graph


def _run(graph: Graph, closed: ClosedJaxpr, arguments: Sequence[Value]) -> list[Value]:
    jaxpr = closed.jaxpr
    known = dict(zip(jaxpr.constvars, map(Value.of, closed.consts), strict=True))
    known |= zip(jaxpr.invars, arguments, strict=True)

    def read(variable: Any) -> Value:
        return (
            Value.of(variable.val, types_of([variable])[0].dtype)
            if isinstance(variable, Literal)
            else known[variable]
        )

    for equation in jaxpr.eqns:
        values = _apply(graph, equation, list(map(read, equation.invars)))
        known |= zip(equation.outvars, values, strict=True)
    return list(map(read, jaxpr.outvars))


def _apply(graph: Graph, equation: JaxprEqn, values: list[Value]) -> list[Value]:
    name, params = equation.primitive.name, equation.params
    ins, outs = types_of(equation.invars), types_of(equation.outvars)
    if name == "platform_index":
        platforms = params["platforms"]  # the last is the default
        return [
            Value.of(next((n for n, each in enumerate(platforms) if "cpu" in (each or ())), -1), np.int32)
        ]
    if name == "cond" and values[0].is_constant:
        return _run(graph, params["branches"][int(values[0].operand)], values[1:])
    if name in _CALLS:
        called = params[_CALLS[name]]
        fused = FUSED.get(called.jaxpr.debug_info.func_name)
        if not fused or any(0 in each.shape for each in outs):
            return _run(graph, called, values)
        return [Value(fused(graph, called, ins, *values), outs[0].shape)]
    if all(0 in each.shape for each in outs):  # such as a query stream with no targets
        return [Value(np.zeros([0] * each.ndim, each.dtype), each.shape) for each in outs]
    if name == "broadcast_in_dim":
        sizes = dict(zip(params["broadcast_dimensions"], values[0].shape, strict=False))
        shape = tuple(sizes.get(axis, 1) for axis in range(outs[0].ndim))
        return [Value(with_axes(graph, values[0], shape, sizes), shape)]
    if name == "select_n" and values[0].is_constant and np.size(values[0].operand) == 1:
        return [values[1 + int(np.ravel(values[0].operand)[0])]]
    if name in _UNCHANGING or (name == "convert_element_type" and ins[0].dtype == outs[0].dtype):
        return values
    if all(value.is_constant for value in values) and all(is_fixed(each.shape) for each in (*ins, *outs)):
        arrays = [np.broadcast_to(value.operand, each.shape) for value, each in zip(values, ins, strict=True)]
        if is_fixed(_sizes_in(params)):
            folded = equation.primitive.bind(*arrays, **params)
            return list(map(Value.of, folded if equation.primitive.multiple_results else [folded]))
    if name in ELEMENTWISE:
        ranked = [value.shape for value in values if value.shape]
        shape = tuple(next((size for size in sizes if size != 1), 1) for sizes in zip(*ranked, strict=True))
        operands = [_as_bias(value, values) for value in values]
        return [Value(ELEMENTWISE[name](graph, equation, *operands), shape)]
    if name not in RULES:
        raise Untranslatable(f"JAX's {name}")
    operands = [expanded(graph, value, each.shape) for value, each in zip(values, ins, strict=True)]
    results = RULES[name](graph, equation, *operands)
    listed = results if equation.primitive.multiple_results else [results]
    return [Value(result, each.shape) for result, each in zip(listed, outs, strict=True)]


def _sizes_in(params: Mapping[str, Any]) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(params) if jax.export.is_symbolic_dim(leaf)]


def _as_bias(value: Value, beside: Sequence[Value]) -> Operand:
    """Runtimes fuse a bias into its neighbours only if it is a vector."""
    keeps_rank = any(other.shape and not other.is_constant for other in beside)
    is_row = value.shape and math.prod(value.shape[:-1]) == 1
    return np.ravel(value.operand) if value.is_constant and is_row and keeps_rank else value.operand
