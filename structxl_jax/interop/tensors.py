"""Converts transformers' named tensors to our parameter tree, and back. Values and dtypes do not change."""

import collections
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from structxl_jax.config.keys import flatten, nest
from structxl_jax.config.schema import ModelConfig
from structxl_jax.errors import InputError
from structxl_jax.interop.families import family_of
from structxl_jax.interop.families.family import (
    EXTRA_PREFIX,
    LAYER,
    SEQUENCES,
    TWO_WAY_HEAD,
    Part,
    Slot,
)
from structxl_jax.interop.weight_files import Tensors

logger = logging.getLogger(__name__)

_BUFFERS = ("position_ids", "token_type_ids")
_CLASSES = {"classifier": SEQUENCES, "independent_span": "ForQuestionAnswering", "token_head": "ForMaskedLM"}
_CURE = "Check that the config and the weights belong together, or fetch the model again."


class ConvertedTensors(NamedTuple):
    params: dict[str, Any]
    unused: Tensors  # of heads that StructXL does not have
    redundant: Tensors  # buffers, and second copies of tied weights


class _Shapes:
    """The names and shapes of a family's slots in one model."""

    def __init__(self, config: ModelConfig, vocab_size: int, classes: int) -> None:
        self._layers = config.layers
        self._sizes = {"V": vocab_size, "D": config.width, "I": config.feed_forward_width}
        self._sizes |= {"H": config.heads, "E": config.head_width, "W": 2 * config.width, "C": classes}
        self._sizes |= {"L": config.first_position + config.max_positions, "S": config.segment_types}
        self._sizes["T"] = config.distance_buckets

    def names(self, *slots: Slot) -> list[str]:
        return [
            slot.in_first_layer if slot.in_first_layer and number == 0 else slot.theirs.format(layer=number)
            for slot in slots
            for number in range(self._layers if LAYER in slot.theirs else 1)
        ]

    def theirs(self, slot: Slot) -> tuple[int, ...]:
        rows, *others = self._axes(slot.shape.replace(" ", ""))
        return rows * slot.share[1], *others

    def ours(self, slot: Slot) -> tuple[int, ...]:
        """Without the axis of the stacked layers."""
        shape = tuple(math.prod(self._axes(word)) for word in slot.shape.split())
        return shape[::-1] if slot.transposed else shape

    def _axes(self, letters: str) -> tuple[int, ...]:
        return tuple(int(letter) if letter.isdigit() else self._sizes[letter] for letter in letters)


def to_params(
    stored: Tensors, config: ModelConfig, vocab_size: int, declared: str | None, place: object
) -> ConvertedTensors:
    """Accounts for every stored tensor. The encoder must be whole, and so must any head that is there."""
    family, tensors = family_of(config), _with_standard_names(stored, config, place)
    for copy, original in (pair for part in family.parts for pair in part.copies):
        if copy in tensors:
            tensors.setdefault(original, tensors[copy])  # some files hold only the second name
    parts = family.parts_of(declared or family.class_with(tensors))
    classifier = next(part.slots[0].theirs for part in parts if part.module == "classifier")
    shapes = _Shapes(config, vocab_size, len(np.atleast_1d(tensors.get(classifier, ()))))
    params: dict[str, Any] = {}
    used, redundant = set(), {f"{family.prefix}embeddings.{buffer}" for buffer in _BUFFERS}
    for part in parts:
        names = shapes.names(*part.slots)
        is_present = part.module == "encoder" or any(name in tensors and name not in used for name in names)
        if is_present and part.module not in params and _is_tied(part, tensors, place):
            if missing := [name for name in names if name not in tensors]:
                raise InputError(f"{place}: {_name_tensors(missing)} missing. {_CURE}")
            params[part.module] = nest({s.ours: _read_slot(s, tensors, shapes, place) for s in part.slots})
            used |= set(names)
            redundant |= {copy for copy, _ in part.copies}
    unused = {name: tensor for name, tensor in tensors.items() if name not in used | redundant}
    known = shapes.names(*(slot for part in parts for slot in part.slots))
    if unexpected := [name for name in unused if name.startswith(family.prefix) and name not in known]:
        raise InputError(
            f"{place}: {_name_tensors(unexpected)} stored, but the config's encoder has no place for that. "
            f"{_CURE}"
        )
    return ConvertedTensors(params, unused, {name: tensors[name] for name in redundant & tensors.keys()})


def class_for(params: Mapping[str, Any]) -> str:
    """The usual transformers class of a model with these modules, without the family's prefix."""
    return next((name for module, name in _CLASSES.items() if module in params), "Model")


def to_tensors(params: Mapping[str, Any], config: ModelConfig, declared: str | None = None) -> Tensors:
    """Every parameter under the name that it has in the declared class, or in the usual one."""
    classes = len(params["classifier"]["bias"]) if "classifier" in params else 0
    shapes = _Shapes(config, len(params["encoder"]["token_embedding"]), classes)
    shares: dict[str, list[np.ndarray]] = collections.defaultdict(list)
    for module, tree in params.items():
        arrays = flatten(tree)
        parts = [
            part
            for part in family_of(config).parts_of(declared or class_for(params))
            if part.module == module
        ]
        fitting = [part for part in parts if _fits(part, arrays, shapes)]
        if not fitting:
            raise InputError(
                f"transformers' {config.family_name} has no class with this model's {module}, so it "
                "cannot be exported. Load the run directory with StructXL instead."
            )
        for slot in fitting[0].slots:
            pieces = arrays[slot.ours] if LAYER in slot.theirs else [arrays[slot.ours]]
            for name, piece in zip(shapes.names(slot), pieces, strict=True):
                shares[name].append(
                    (piece.T if slot.transposed else piece).reshape(-1, *shapes.theirs(slot)[1:])
                )
    return {name: np.concatenate(fused) if len(fused) > 1 else fused[0] for name, fused in shares.items()}


def _with_standard_names(stored: Tensors, config: ModelConfig, place: object) -> Tensors:
    sources: dict[str, str] = {}
    for name, tensor in stored.items():
        standard = family_of(config).standard_name(name)
        if standard.startswith(TWO_WAY_HEAD) and tensor.shape[:1] == (3,):
            # A three-class sentence head of another trainer, whose order of classes is unknown.
            standard = EXTRA_PREFIX + standard
        if sources.setdefault(standard, name) != name:
            raise InputError(
                f"{place}: {sources[standard]} and {name} are both {standard}. Keep one of them."
            )
    return {standard: stored[name] for standard, name in sources.items()}


def _is_tied(part: Part, tensors: Tensors, place: object) -> bool:
    for copy, original in part.copies:
        if copy in tensors and not np.array_equal(tensors[copy], tensors[original]):
            logger.warning(
                "%s: %s is not tied to %s, so the head that it belongs to is not loaded.",
                place,
                copy,
                original,
            )
            return False
    return True


def _read_slot(slot: Slot, tensors: Tensors, shapes: _Shapes, place: object) -> np.ndarray:
    pieces, shape = [], shapes.ours(slot)
    for name in shapes.names(slot):
        tensor = tensors[name]
        if tensor.shape != shapes.theirs(slot):
            raise InputError(
                f"{place}: the tensor {name} has the shape {list(tensor.shape)}, where the config calls for "
                f"{list(shapes.theirs(slot))}. {_CURE}"
            )
        if tensor.dtype.name not in ("float64", "float32", "float16", "bfloat16"):
            raise InputError(
                f"{place}: the tensor {name} holds {tensor.dtype}. Use weights that are not quantized."
            )
        tensor = np.split(tensor, slot.share[1])[slot.share[0]]
        pieces.append(tensor.reshape(shape[::-1]).T if slot.transposed else tensor.reshape(shape))
    return np.ascontiguousarray(pieces if LAYER in slot.theirs else pieces[0])


def _fits(part: Part, arrays: Mapping[str, np.ndarray], shapes: _Shapes) -> bool:
    return arrays.keys() == {slot.ours for slot in part.slots} and all(
        arrays[slot.ours].shape[LAYER in slot.theirs :] == shapes.ours(slot) for slot in part.slots
    )


def _name_tensors(names: Sequence[str]) -> str:
    return (
        f"the tensor {names[0]} is"
        if len(names) == 1
        else f"{names[0]} and {len(names) - 1} more tensors are"
    )
