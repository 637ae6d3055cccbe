"""Hugging Face's data sets and TFDS store a class as its number, and the classes' names beside the data."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

NameChoice = Callable[[Sequence[str]], bool]  # whether these names are to take the place of their numbers


def class_names(features: Mapping[str, Any], wanted: NameChoice) -> dict[str, Sequence[str]]:
    """By column, for those that hold a class or a list of them. A feature is an object or its JSON."""
    found = {column: _names(feature) for column, feature in features.items()}
    return {column: names for column, names in found.items() if names and wanted(names)}


def with_names(record: Mapping[str, Any], names: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    return {key: _named(value, names[key]) if key in names else value for key, value in record.items()}


def _names(feature: Any) -> Sequence[str]:
    if isinstance(feature, list):
        return _names(feature[0]) if feature else ()
    names, inner = (
        feature.get(part) if isinstance(feature, dict) else getattr(feature, part, None)
        for part in ("names", "feature")
    )
    return names if isinstance(names, list | tuple) else () if inner is None else _names(inner)


def _named(value: Any, names: Sequence[str]) -> Any:
    """-1 stands for no label."""
    if isinstance(value, list):
        return [_named(item, names) for item in value]
    if not isinstance(value, int) or value >= len(names):
        return value
    return names[value] if value >= 0 else None
