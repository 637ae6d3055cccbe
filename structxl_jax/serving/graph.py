"""An ONNX graph while it is built, and its file."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

OPSET, _IR_VERSION = 20, 9  # the first with Gelu
_MOST_INLINE_BYTES = 2_000_000_000  # a protobuf holds less than 2 GiB
_SMALL = 1 << 14  # constants up to this size are shared by value
_OPERATORS = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul"}

Shape = Sequence[Any]  # whole numbers, and JAX's symbolic dimensions
Operand = str | np.ndarray  # a value's name, or a constant


class Untranslatable(Exception):
    """The model computes something that has no rule here."""


class Node(NamedTuple):
    operator: str
    inputs: tuple[str, ...]
    attributes: tuple[tuple[str, Any], ...]


class Port(NamedTuple):
    """An input or an output."""

    value: str
    dtype: DTypeLike
    shape: Shape | None


class Graph:
    """Equal nodes are made once, so what each layer would compute again, such as its mask, is shared."""

    def __init__(self) -> None:
        self.inputs: dict[str, Port] = {}
        self.outputs: dict[str, Port] = {}
        self.nodes: dict[Node, str] = {}  # the name of each one's result, in the order of making
        self.further_results: dict[str, list[str]] = {}
        self.constants: dict[str, np.ndarray] = {}
        self._names: dict[Any, str] = {}

    def node(self, operator: str, *inputs: Operand, **attributes: Any) -> Node:
        names = tuple(each if isinstance(each, str) else self.constant(each) for each in inputs)
        return Node(operator, names, tuple(attributes.items()))

    def add(self, operator: str, *inputs: Operand, **attributes: Any) -> str:
        return self.nodes.setdefault(
            self.node(operator, *inputs, **attributes), f"{operator}_{len(self.nodes)}"
        )

    def origin(self, value: Operand) -> Node | None:
        return next((node for node, name in self.nodes.items() if name is value), None)

    def add_several(self, results: int, operator: str, *inputs: Operand) -> list[str]:
        """The first result stands for all in `used`."""
        name = self.add(operator, *inputs)
        self.further_results[name] = [f"{name}_{number}" for number in range(1, results)]
        return [name, *self.further_results[name]]

    def constant(self, array: np.ndarray, name: str = "") -> str:
        """A named one keeps its name wherever the same array is used."""
        is_unique = name or array.size > _SMALL or id(array) in self._names
        key = id(array) if is_unique else (array.dtype, array.shape, array.tobytes())
        if key not in self._names:
            self._names[key] = name or f"constant_{len(self._names)}"
            self.constants[self._names[key]] = array
        return self._names[key]

    def sizes(self, shape: Shape) -> Operand:
        """As a vector. A symbolic size is computed from the first input's shape."""
        if is_fixed(shape):
            return np.array(shape, np.int64)
        parts = [self._size(ast.parse(str(size).replace("^", "**"), mode="eval").body) for size in shape]
        return self.add("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def _size(self, term: ast.expr) -> Operand:
        match term:
            case ast.Constant(value):
                return np.array([value], np.int64)
            case ast.Name(name):
                first = next(iter(self.inputs.values()))
                axis = list(map(str, first.shape or ())).index(name)
                return self.add("Shape", first.value, start=axis, end=axis + 1)
            case ast.UnaryOp(ast.USub(), operand):
                return self.add("Neg", self._size(operand))
            case ast.BinOp(base, ast.Pow(), ast.Constant(2)):
                return self.add("Mul", self._size(base), self._size(base))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return self.add(_OPERATORS[type(operator)], self._size(left), self._size(right))
            case ast.Call(ast.Name("min" | "max" as name), arguments):
                return self.add(name.title(), *map(self._size, arguments))
        raise Untranslatable(f"the size {ast.unparse(term)}")

    def used(self) -> set[str]:
        """The values that an output depends on."""
        names = {port.value for port in self.outputs.values()}
        for node, name in reversed(self.nodes.items()):
            names.update(node.inputs if name in names else ())
        return names


def is_fixed(shape: Iterable[Any]) -> bool:
    return all(isinstance(size, int | np.integer) for size in shape)


def write(graph: Graph, file: Path) -> list[Path]:
    """Returns the files: weights that are too large for one lie beside it."""
    import onnx
    from onnx import helper, numpy_helper

    def attribute(value: Any) -> Any:
        return helper.np_dtype_to_tensor_dtype(value) if isinstance(value, np.dtype) else value

    def described(ports: Mapping[str, Port]) -> list[Any]:
        return [
            helper.make_tensor_value_info(
                name, attribute(np.dtype(dtype)), shape and [x if is_fixed([x]) else str(x) for x in shape]
            )
            for name, (_, dtype, shape) in ports.items()
        ]

    used, renamed = graph.used(), {port.value: name for name, port in graph.outputs.items()}
    nodes = [
        helper.make_node(
            node.operator.rpartition(":")[2],
            [renamed.get(each, each) for each in node.inputs],
            [renamed.get(name, name), *graph.further_results.get(name, ())],
            name,
            domain=node.operator.rpartition(":")[0],
            **{key: attribute(value) for key, value in node.attributes},
        )
        for node, name in graph.nodes.items()
        if name in used
    ]
    domains = sorted({node.domain for node in nodes})
    model = helper.make_model(
        helper.make_graph(nodes, "structxl", described(graph.inputs), described(graph.outputs)),
        opset_imports=[helper.make_opsetid(domain, 1 if domain else OPSET) for domain in domains],
        ir_version=_IR_VERSION,
        producer_name="structxl-jax",
    )
    constants = {name: array for name, array in graph.constants.items() if name in used}
    for name, array in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    is_large = sum(array.nbytes for array in constants.values()) > _MOST_INLINE_BYTES
    weights = file.with_name(f"{file.name}_data")
    weights.unlink(missing_ok=True)  # onnx would append to it
    onnx.save(model, file, save_as_external_data=is_large, location=weights.name)
    if not is_large:
        return [file]
    weights.chmod(file.stat().st_mode)  # onnx lets only the owner read it
    return [file, weights]
