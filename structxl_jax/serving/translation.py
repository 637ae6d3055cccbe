"""Translates a JAX function with symbolic shapes to an ONNX graph, one primitive at a time.

A broadcast is put off for as long as its readers broadcast by themselves. So a value's own shape may have a
1 where JAX's has more.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from structxl_jax.models.functional import MASKED
from structxl_jax.serving.graph import Graph, Operand, Port, Shape, Untranslatable, is_fixed


class Value(NamedTuple):
    operand: Operand
    shape: tuple[Any, ...]

    @classmethod
    def of(cls, constant: Any, dtype: Any = None) -> "Value":
        array = np.asarray(constant, dtype)
        return cls(array, array.shape)

    @property
    def is_constant(self) -> bool:
        return not isinstance(self.operand, str)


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
        whole = _whole(graph, value, result.shape)
        graph.outputs[name] = Port(graph.add("Identity", whole), result.dtype, result.shape)
    return graph


def _run(graph: Graph, closed: ClosedJaxpr, arguments: Sequence[Value]) -> list[Value]:
    jaxpr = closed.jaxpr
    known = dict(zip(jaxpr.constvars, map(Value.of, closed.consts), strict=True))
    known |= zip(jaxpr.invars, arguments, strict=True)

    def read(variable: Any) -> Value:
        return (
            Value.of(variable.val, _types([variable])[0].dtype)
            if isinstance(variable, Literal)
            else known[variable]
        )

    for equation in jaxpr.eqns:
        values = _apply(graph, equation, list(map(read, equation.invars)))
        known |= zip(equation.outvars, values, strict=True)
    return list(map(read, jaxpr.outvars))


def _apply(graph: Graph, equation: JaxprEqn, values: list[Value]) -> list[Value]:
    name, params = equation.primitive.name, equation.params
    ins, outs = _types(equation.invars), _types(equation.outvars)
    if name == "platform_index":
        platforms = params["platforms"]  # the last is the default
        return [
            Value.of(next((n for n, each in enumerate(platforms) if "cpu" in (each or ())), -1), np.int32)
        ]
    if name == "cond" and values[0].is_constant:
        return _run(graph, params["branches"][int(values[0].operand)], values[1:])
    if name in _CALLS:
        called = params[_CALLS[name]]
        fused = _FUSED.get(called.jaxpr.debug_info.func_name)
        if not fused or any(0 in each.shape for each in outs):
            return _run(graph, called, values)
        return [Value(fused(graph, called, ins, *values), outs[0].shape)]
    if all(0 in each.shape for each in outs):  # such as a query stream with no targets
        return [Value(np.zeros([0] * each.ndim, each.dtype), each.shape) for each in outs]
    if name == "broadcast_in_dim":
        sizes = dict(zip(params["broadcast_dimensions"], values[0].shape, strict=False))
        shape = tuple(sizes.get(axis, 1) for axis in range(outs[0].ndim))
        return [Value(_with_axes(graph, values[0], shape, sizes), shape)]
    if name == "select_n" and values[0].is_constant and np.size(values[0].operand) == 1:
        return [values[1 + int(np.ravel(values[0].operand)[0])]]
    if name in _UNCHANGING or (name == "convert_element_type" and ins[0].dtype == outs[0].dtype):
        return values
    if all(value.is_constant for value in values) and all(is_fixed(each.shape) for each in (*ins, *outs)):
        arrays = [np.broadcast_to(value.operand, each.shape) for value, each in zip(values, ins, strict=True)]
        if is_fixed(_sizes_in(params)):
            folded = equation.primitive.bind(*arrays, **params)
            return list(map(Value.of, folded if equation.primitive.multiple_results else [folded]))
    if name in _ELEMENTWISE:
        ranked = [value.shape for value in values if value.shape]
        shape = tuple(next((size for size in sizes if size != 1), 1) for sizes in zip(*ranked, strict=True))
        operands = [_as_bias(value, values) for value in values]
        return [Value(_ELEMENTWISE[name](graph, equation, *operands), shape)]
    if name not in _RULES:
        raise Untranslatable(f"JAX's {name}")
    operands = [_whole(graph, value, each.shape) for value, each in zip(values, ins, strict=True)]
    results = _RULES[name](graph, equation, *operands)
    listed = results if equation.primitive.multiple_results else [results]
    return [Value(result, each.shape) for result, each in zip(listed, outs, strict=True)]


def _types(variables: Sequence[Any]) -> list[Any]:
    return [variable.aval for variable in variables]


def _sizes_in(params: Mapping[str, Any]) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(params) if jax.export.is_symbolic_dim(leaf)]


def _whole(graph: Graph, value: Value, shape: Shape) -> Operand:
    if value.shape == tuple(shape):
        return value.operand
    return graph.add("Expand", value.operand, graph.sizes(shape))


def _as_bias(value: Value, beside: Sequence[Value]) -> Operand:
    """Runtimes fuse a bias into its neighbours only if it is a vector."""
    keeps_rank = any(other.shape and not other.is_constant for other in beside)
    is_row = value.shape and math.prod(value.shape[:-1]) == 1
    return np.ravel(value.operand) if value.is_constant and is_row and keeps_rank else value.operand


def _with_axes(graph: Graph, value: Value, shape: Shape, kept: Mapping[int, Any]) -> Operand:
    if len(shape) == len(value.shape):
        return value.operand
    if isinstance(value.operand, np.ndarray):
        return value.operand.reshape(shape)
    return graph.add(
        "Unsqueeze", value.operand, _vector([axis for axis in range(len(shape)) if axis not in kept])
    )


def _vector(numbers: Sequence[int]) -> np.ndarray:
    return np.array(numbers, np.int64)


def _transposed(graph: Graph, operand: Operand, order: Sequence[int]) -> Operand:
    order = tuple(map(int, order))
    return operand if order == tuple(sorted(order)) else graph.add("Transpose", operand, perm=order)


def _reshaped(graph: Graph, operand: Operand, old: Shape, new: Shape) -> Operand:
    """A 0 copies a size and a -1 takes the rest, so the new shape is mostly a constant."""
    if tuple(old) == tuple(new):
        return operand
    sizes = [0 if tuple(old[axis : axis + 1]) == (size,) else size for axis, size in enumerate(new)]
    if len(unknown := [axis for axis, size in enumerate(sizes) if not is_fixed([size])]) == 1:
        sizes[unknown[0]] = -1
    return graph.add("Reshape", operand, graph.sizes(sizes))


def _sliced(graph: Graph, operand: Operand, old: Shape, starts: Shape, stops: Shape) -> Operand:
    axes = [axis for axis, size in enumerate(old) if (starts[axis], stops[axis]) != (0, size)]
    if not axes:
        return operand
    ends = (graph.sizes([end[axis] for axis in axes]) for end in (starts, stops))
    return graph.add("Slice", operand, *ends, _vector(axes))


# Rules for primitives. Each gets the graph, the equation and its operands.


def _operator(name: str) -> Callable[..., Operand]:
    return lambda graph, equation, *operands: graph.add(name, *operands)


def _reduction(name: str) -> Callable[..., Operand]:
    return lambda graph, equation, x: graph.add(name, x, _vector(equation.params["axes"]), keepdims=0)


def _select(graph: Graph, equation: JaxprEqn, which: Operand, if_false: Operand, if_true: Operand) -> Operand:
    return graph.add("Where", which, if_true, if_false)


def _integer_power(graph: Graph, equation: JaxprEqn, base: Operand) -> Operand:
    return graph.add("Pow", base, np.array(equation.params["y"], np.float32))


def _scalar(graph: Graph, size: Any, dtype: Any) -> Operand:
    return graph.add("Cast", graph.add("Squeeze", graph.sizes([size])), to=np.dtype(dtype))


def _iota(graph: Graph, equation: JaxprEqn) -> Operand:
    (result,), axis = _types(equation.outvars), equation.params["dimension"]
    size, dtype = result.shape[axis], result.dtype
    steps = Value(
        graph.add("Range", np.array(0, dtype), _scalar(graph, size, dtype), np.array(1, dtype)), (size,)
    )
    shape = tuple(size if other == axis else 1 for other in range(result.ndim))
    return _whole(graph, Value(_with_axes(graph, steps, shape, {axis: size}), shape), result.shape)


def _reshape(graph: Graph, equation: JaxprEqn, operand: Operand) -> Operand:
    return _reshaped(graph, operand, *(each.shape for each in _types([*equation.invars, *equation.outvars])))


def _concatenate(graph: Graph, equation: JaxprEqn, *operands: Operand) -> Operand:
    parts = [
        part for part, each in zip(operands, _types(equation.invars), strict=True) if 0 not in each.shape
    ]
    return graph.add("Concat", *parts, axis=equation.params["dimension"]) if len(parts) > 1 else parts[0]


def _stack(graph: Graph, equation: JaxprEqn, *operands: Operand) -> Operand:
    axis = equation.params["axis"]
    return graph.add(
        "Concat", *(graph.add("Unsqueeze", part, _vector([axis])) for part in operands), axis=axis
    )


def _slice(graph: Graph, equation: JaxprEqn, operand: Operand) -> Operand:
    params, (source,) = equation.params, _types(equation.invars)
    if any(stride != 1 for stride in params["strides"] or ()):
        raise Untranslatable("a slice with strides")
    return _sliced(graph, operand, source.shape, params["start_indices"], params["limit_indices"])


def _window(graph: Graph, operand: Operand, starts: Operand, axes: Sequence[int], sizes: Shape) -> Operand:
    start = graph.add("Cast", starts, to=np.dtype(np.int64))
    stop = graph.add("Add", start, graph.sizes([sizes[axis] for axis in axes]))
    return graph.add("Slice", operand, start, stop, _vector(axes))


def _dynamic_slice(graph: Graph, equation: JaxprEqn, operand: Operand, *starts: Operand) -> Operand:
    start = graph.add("Concat", *(graph.add("Unsqueeze", each, _vector([0])) for each in starts), axis=0)
    return _window(graph, operand, start, range(len(starts)), equation.params["slice_sizes"])


def _split(graph: Graph, equation: JaxprEqn, operand: Operand) -> list[Operand]:
    shape, axis, start, parts = _types(equation.invars)[0].shape, equation.params["axis"], 0, []
    for size in equation.params["sizes"]:
        starts, stops = [0] * len(shape), list(shape)
        starts[axis], stops[axis] = start, start + size
        parts.append(_sliced(graph, operand, shape, starts, stops))
        start += size
    return parts


def _pad(graph: Graph, equation: JaxprEqn, operand: Operand, filler: Operand) -> Operand:
    before, after, between = zip(*equation.params["padding_config"], strict=True)
    if any(between):
        raise Untranslatable("padding between elements")
    return graph.add("Pad", operand, graph.sizes([*before, *after]), filler)


def _gather(graph: Graph, equation: JaxprEqn, operand: Operand, indices: Operand) -> Operand:
    """A slice of an array with a symbolic shape, `table[indices]`, or `take_positions`."""
    numbers, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    source, index, result = _types([*equation.invars, *equation.outvars])
    if index.ndim == 1:
        part = _window(graph, operand, indices, numbers.start_index_map, sizes)
        return _reshaped(graph, part, sizes, result.shape)
    axis = len(numbers.operand_batching_dims)
    is_lookup = numbers.start_index_map == numbers.collapsed_slice_dims == (axis,)
    takes_rows = (*index.shape[:-1], *source.shape[axis + 1 :]) == result.shape
    if not (is_lookup and takes_rows and tuple(sizes[axis + 1 :]) == source.shape[axis + 1 :]):
        raise Untranslatable(f"a gather with {numbers}")
    if equation.params["mode"] == jax.lax.GatherScatterMode.CLIP:
        last = _scalar(graph, source.shape[axis] - 1, index.dtype)
        indices = graph.add("Clip", indices, np.array(0, index.dtype), last)
    if axis:
        return graph.add(
            "GatherND", operand, graph.add("Cast", indices, to=np.dtype(np.int64)), batch_dims=axis
        )
    return graph.add("Gather", operand, graph.add("Squeeze", indices, _vector([-1])))


def _product(graph: Graph, equation: JaxprEqn, left: Operand, right: Operand) -> Operand:
    (summed_left, summed_right), (batch_left, batch_right) = equation.params["dimension_numbers"]
    left_type, right_type, result = _types([*equation.invars, *equation.outvars])

    def as_matrices(operand: Operand, shape: Shape, batch: Shape, rows: Shape, columns: Shape) -> Operand:
        order = [*batch, *rows, *columns]
        sizes = [*(shape[axis] for axis in batch), *(math.prod(shape[a] for a in x) for x in (rows, columns))]
        return _reshaped(graph, _transposed(graph, operand, order), [shape[axis] for axis in order], sizes)

    free_left = [axis for axis in range(left_type.ndim) if axis not in (*batch_left, *summed_left)]
    free_right = [axis for axis in range(right_type.ndim) if axis not in (*batch_right, *summed_right)]
    right = as_matrices(right, right_type.shape, batch_right, summed_right, free_right)
    if not batch_left and len(summed_left) == len(free_right) == 1:  # a dense layer, whose input has any rank
        return graph.add("MatMul", _transposed(graph, left, [*free_left, *summed_left]), right)
    product = graph.add(
        "MatMul", as_matrices(left, left_type.shape, batch_left, free_left, summed_left), right
    )
    rows, columns = (
        math.prod(x.shape[a] for a in free) for x, free in [(left_type, free_left), (right_type, free_right)]
    )
    return _reshaped(graph, product, [*result.shape[: len(batch_left)], rows, columns], result.shape)


def _argmax(graph: Graph, equation: JaxprEqn, operand: Operand) -> Operand:
    index = graph.add("ArgMax", operand, axis=equation.params["axes"][0], keepdims=0)
    return graph.add("Cast", index, to=np.dtype(equation.params["index_dtype"]))


# Rules for whole functions of the model, for which runtimes have one fast kernel.


def _layer_norm(graph: Graph, called: ClosedJaxpr, types: Sequence[Any], *values: Value) -> Operand:
    sums = (equation.invars[1] for equation in called.jaxpr.eqns if equation.primitive.name == "add")
    epsilon = next(float(term.val) for term in sums if isinstance(term, Literal))
    operands = (_whole(graph, value, each.shape) for value, each in zip(values, types, strict=True))
    return graph.add("LayerNormalization", *operands, epsilon=epsilon)


def _softmax_mix(
    graph: Graph,
    called: ClosedJaxpr,
    types: Sequence[Any],
    score: Value,
    visible: Value,
    value: Value,
    *_: Value,
) -> Operand:
    """Padding that sees nothing gets uniform weights here, and not zeros. Nothing reads it."""
    seen = graph.add("Unsqueeze", visible.operand, _vector([1]))
    mask = graph.add("Where", seen, np.array(0, np.float32), np.array(MASKED, np.float32))
    weight = graph.add("Softmax", graph.add("Add", _whole(graph, score, types[0].shape), mask), axis=-1)
    return graph.add("MatMul", weight, _whole(graph, value, types[2].shape))


def _gelu(graph: Graph, called: ClosedJaxpr, types: Sequence[Any], inputs: Value) -> Operand:
    return graph.add("Gelu", _whole(graph, inputs, types[0].shape))


_FUSED: dict[str, Callable[..., Operand]] = {
    "_norm": _layer_norm,
    "_softmax_mix": _softmax_mix,
    "_exact_gelu": _gelu,
}
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_UNCHANGING = ("stop_gradient", "copy")
_SAME_NAME = "abs add and cos div erf exp log max min mul neg not or pow sin sqrt sub tanh"
_OTHER_NAME = {"logistic": "Sigmoid", "eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater"}
_OTHER_NAME |= {"ge": "GreaterOrEqual"}
_ELEMENTWISE: dict[str, Callable[..., Operand]] = {
    **{name: _operator(name.title()) for name in _SAME_NAME.split()},
    **{name: _operator(theirs) for name, theirs in _OTHER_NAME.items()},
    "convert_element_type": lambda graph, equation, x: graph.add(
        "Cast", x, to=np.dtype(equation.params["new_dtype"])
    ),
    "integer_pow": _integer_power,
    "ne": lambda graph, equation, *pair: graph.add("Not", graph.add("Equal", *pair)),
    "rsqrt": lambda graph, equation, x: graph.add("Reciprocal", graph.add("Sqrt", x)),
    "select_n": _select,
    "square": lambda graph, equation, x: graph.add("Mul", x, x),
}
_RULES: dict[str, Callable[..., Any]] = {
    "argmax": _argmax,
    "concatenate": _concatenate,
    "dim_as_value": lambda graph, equation: _scalar(graph, equation.params["dim"], np.int32),
    "dot_general": _product,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "iota": _iota,
    "pad": _pad,
    "reduce_max": _reduction("ReduceMax"),
    "reduce_sum": _reduction("ReduceSum"),
    "reshape": _reshape,
    "slice": _slice,
    "split": _split,
    "squeeze": lambda graph, equation, x: graph.add("Squeeze", x, _vector(equation.params["dimensions"])),
    "stack": _stack,
    "transpose": lambda graph, equation, x: _transposed(graph, x, equation.params["permutation"]),
}
