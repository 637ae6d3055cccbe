"""The ONNX nodes for each of JAX's primitives that the models use, and for some of their whole functions."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from structxl_jax.models.functional import MASKED
from structxl_jax.serving.graph import Graph, Node, Operand, Shape, Untranslatable, is_fixed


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


def types_of(variables: Sequence[Any]) -> list[Any]:
    return [variable.aval for variable in variables]


def expanded(graph: Graph, value: Value, shape: Shape) -> Operand:
    if value.shape == tuple(shape):
        return value.operand
    return graph.add("Expand", value.operand, graph.sizes(shape))


def with_axes(graph: Graph, value: Value, shape: Shape, kept: Mapping[int, Any]) -> Operand:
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
    (result,), axis = types_of(equation.outvars), equation.params["dimension"]
    size, dtype = result.shape[axis], result.dtype
    steps = Value(
        graph.add("Range", np.array(0, dtype), _scalar(graph, size, dtype), np.array(1, dtype)), (size,)
    )
    shape = tuple(size if other == axis else 1 for other in range(result.ndim))
    return expanded(graph, Value(with_axes(graph, steps, shape, {axis: size}), shape), result.shape)


def _reshape(graph: Graph, equation: JaxprEqn, operand: Operand) -> Operand:
    return _reshaped(
        graph, operand, *(each.shape for each in types_of([*equation.invars, *equation.outvars]))
    )


def _concatenate(graph: Graph, equation: JaxprEqn, *operands: Operand) -> Operand:
    parts = [
        part for part, each in zip(operands, types_of(equation.invars), strict=True) if 0 not in each.shape
    ]
    return graph.add("Concat", *parts, axis=equation.params["dimension"]) if len(parts) > 1 else parts[0]


def _stack(graph: Graph, equation: JaxprEqn, *operands: Operand) -> Operand:
    axis = equation.params["axis"]
    return graph.add(
        "Concat", *(graph.add("Unsqueeze", part, _vector([axis])) for part in operands), axis=axis
    )


def _slice(graph: Graph, equation: JaxprEqn, operand: Operand) -> Operand:
    params, (source,) = equation.params, types_of(equation.invars)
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
    shape, axis, start, parts = types_of(equation.invars)[0].shape, equation.params["axis"], 0, []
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
    source, index, result = types_of([*equation.invars, *equation.outvars])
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
    return graph.add("Gather", operand, _without_last_axis(graph, indices))


def _without_last_axis(graph: Graph, indices: Operand) -> Operand:
    """JAX has mostly just added that axis, and wrapped negative indices around, which Gather does too."""
    match graph.origin(indices):
        case Node("Unsqueeze", (indices, _), _):
            match graph.origin(indices):
                case Node("Where", (is_negative, _, plain), _) if graph.origin(is_negative) == graph.node(
                    "Less", plain, np.array(0, np.int32)
                ):
                    return plain
            return indices
    return graph.add("Squeeze", indices, _vector([-1]))


def _product(graph: Graph, equation: JaxprEqn, left: Operand, right: Operand) -> Operand:
    (summed_left, summed_right), (batch_left, batch_right) = equation.params["dimension_numbers"]
    left_type, right_type, result = types_of([*equation.invars, *equation.outvars])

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
    operands = (expanded(graph, value, each.shape) for value, each in zip(values, types, strict=True))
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
    weight = graph.add("Softmax", graph.add("Add", expanded(graph, score, types[0].shape), mask), axis=-1)
    return graph.add("MatMul", weight, expanded(graph, value, types[2].shape))


def _gelu(graph: Graph, called: ClosedJaxpr, types: Sequence[Any], inputs: Value) -> Operand:
    return graph.add("Gelu", expanded(graph, inputs, types[0].shape))


def _unit(graph: Graph, called: ClosedJaxpr, types: Sequence[Any], vectors: Value) -> Operand:
    return graph.add("LpNormalization", expanded(graph, vectors, types[0].shape))


FUSED: dict[str, Callable[..., Operand]] = {
    "_norm": _layer_norm,
    "_softmax_mix": _softmax_mix,
    "_exact_gelu": _gelu,
    "unit": _unit,
}
_SAME_NAME = "abs add and cos div erf exp log max min mul neg not or pow sin sqrt sub tanh"
_OTHER_NAME = {"logistic": "Sigmoid", "eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater"}
_OTHER_NAME |= {"ge": "GreaterOrEqual"}
ELEMENTWISE: dict[str, Callable[..., Operand]] = {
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
RULES: dict[str, Callable[..., Any]] = {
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
