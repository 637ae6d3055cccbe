"""Rewrites a graph so that its layers multiply in int8, and its token embedding is stored so.

Weights have a scale for each output, and only 7 bits: without VNNI, a processor adds pairs of products in
16 bits, which 8-bit weights overflow. So the file is right on every processor.
"""

import collections
from collections.abc import Mapping

import numpy as np

from structxl_jax.serving.graph import Graph, Node, Operand

_LAYERS, _EMBEDDING = "encoder.layers.", "encoder.token_embedding"
_WEIGHT_LIMIT, _LIMIT, _ZERO = 63, 127, np.array(128, np.uint8)
_INTEGER_PRODUCT = "com.microsoft:MatMulIntegerToFloat"
_LEAST_PEAK = 1e-3  # so that an idle channel is not blown up

Peaks = Mapping[str, np.ndarray]  # for each input of a product, the largest magnitude of each channel


def products(graph: Graph) -> dict[str, Node]:
    """Those of the layers' weights with the tokens' states, by the names of their results."""
    used = graph.used()
    return {
        name: node
        for node, name in graph.nodes.items()
        if name in used and node.operator == "MatMul" and node.inputs[1].startswith(_LAYERS)
    }


def quantized(graph: Graph, peaks: Peaks | None = None) -> Graph:
    """With `peaks`, each token has a scale of its own. Without, a whole batch shares one, which is faster."""
    new, used, chosen = Graph(), graph.used(), products(graph)
    new.inputs = graph.inputs
    names: dict[str, Operand] = {name: name for name in graph.inputs}
    names |= graph.constants
    kernels = collections.defaultdict[str, list[np.ndarray]](list)
    for node in chosen.values():
        kernels[node.inputs[0]].append(graph.constants[node.inputs[1]])

    def product(node: Node, bias: np.ndarray | None = None) -> Operand:
        source, kernel_IO = node.inputs[0], graph.constants[node.inputs[1]]
        if peaks is None:
            return _by_batch(new, names[source], kernel_IO, bias)
        result = _by_token(new, names[source], kernel_IO, _smoothing(peaks[source], kernels[source]))
        return result if bias is None else new.add("Add", result, bias)

    biased = {node.inputs[0] for node in graph.nodes if _adds_bias(graph, node, chosen)}
    for node, name in graph.nodes.items():
        if name not in used or name in biased:
            continue
        if name in chosen:
            names[name] = product(node)
        elif _adds_bias(graph, node, chosen):
            names[name] = product(chosen[node.inputs[0]], graph.constants[node.inputs[1]].ravel())
        elif node.operator == "Gather" and node.inputs[0] == _EMBEDDING:
            whole_VD, step_V1 = _rounded(graph.constants[_EMBEDDING], 1, _LIMIT)
            rows, steps = (new.add("Gather", table, names[node.inputs[1]]) for table in (whole_VD, step_V1))
            names[name] = new.add("Mul", new.add("Cast", rows, to=step_V1.dtype), steps)
        else:
            names[name] = new.add(
                node.operator, *map(names.__getitem__, node.inputs), **dict(node.attributes)
            )
    new.outputs = {name: port._replace(value=str(names[port.value])) for name, port in graph.outputs.items()}
    return new


def _adds_bias(graph: Graph, node: Node, chosen: Mapping[str, Node]) -> bool:
    return node.operator == "Add" and node.inputs[0] in chosen and node.inputs[1] in graph.constants


def _rounded(weights: np.ndarray, axis: int, limit: int) -> tuple[np.ndarray, np.ndarray]:
    step = np.maximum(abs(weights).max(axis=axis, keepdims=True), np.float32(1e-30)) / np.float32(limit)
    return np.round(weights / step).astype(np.int8), step


def _by_batch(graph: Graph, inputs: Operand, kernel_IO: np.ndarray, bias: np.ndarray | None) -> Operand:
    whole_IO, step_1O = _rounded(kernel_IO, 0, _WEIGHT_LIMIT)
    whole, step, zero = graph.add_several(3, "DynamicQuantizeLinear", inputs)
    optional: list[Operand] = [] if bias is None else ["", bias]
    return graph.add(_INTEGER_PRODUCT, whole, whole_IO, step, step_1O[0], zero, *optional)


def _by_token(graph: Graph, inputs: Operand, kernel_IO: np.ndarray, smoothing_I: np.ndarray) -> Operand:
    smooth = graph.add("Mul", inputs, 1 / smoothing_I)
    peak = graph.add("ReduceMax", graph.add("Abs", smooth), np.array([-1], np.int64))
    peak = graph.add("Add", peak, np.array(1e-30, np.float32))
    step = np.array(1 / _LIMIT, np.float32)
    whole = graph.add("QuantizeLinear", graph.add("Div", smooth, peak), step, _ZERO)
    whole_IO, step_1O = _rounded(kernel_IO * smoothing_I[:, None], 0, _WEIGHT_LIMIT)
    product = graph.add(_INTEGER_PRODUCT, whole, whole_IO, step, step_1O[0], _ZERO)
    return graph.add("Mul", product, peak)


def _smoothing(peak_I: np.ndarray, kernels: list[np.ndarray]) -> np.ndarray:
    """SmoothQuant (Xiao et al. 2023): the weights take over half of a channel's outlying size."""
    weight_I = np.max([abs(kernel_IO).max(axis=1) for kernel_IO in kernels], axis=0)
    return np.sqrt(np.maximum(peak_I, _LEAST_PEAK) / np.maximum(weight_I, _LEAST_PEAK)).astype(np.float32)
