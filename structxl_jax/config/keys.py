"""Dotted keys such as `train.steps`, and the checked config that is built from them."""

import dataclasses
import fnmatch
import functools
import re
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import pydantic

from structxl_jax.errors import InputError, suggest

Section = TypeVar("Section")
Values = Mapping[str, Any]  # by dotted key


def require(holds: bool, message: str) -> None:
    if not holds:
        raise InputError(f"config: {message}")


def is_among(key: str, patterns: str) -> bool:
    """The patterns have spaces between them, and * stands for any text."""
    return any(fnmatch.fnmatchcase(key, pattern) for pattern in patterns.split())


def number_list(key: str, text: str, number: type[int] | type[float] = float) -> list[float]:
    """The distinct numbers of a key that lists them with commas between."""
    try:
        return list(dict.fromkeys(number(word) for word in text.split(",") if word.strip()))
    except ValueError:
        raise InputError(f"config: {key} is {text!r}. Give numbers with commas between them.") from None


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value}
    return flat


def dotted(config: Any, prefix: str = "") -> dict[str, Any]:
    """A config's values by dotted key."""
    return flatten(dataclasses.asdict(config), prefix)


def nest(flat: Values, separator: str = ".") -> dict[str, Any]:
    """The inverse of `flatten`."""
    tree: dict[str, Any] = {}
    for path, value in flat.items():
        *parents, name = path.split(separator)
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = value
    return tree


@functools.cache
def key_types(schema: type, prefix: str = "") -> Values:
    """Each dotted key of a config class, with its type and range."""
    types: dict[str, Any] = {}
    for name, hint in typing.get_type_hints(schema, include_extras=True).items():
        types |= key_types(hint, f"{prefix}{name}.") if _is_section(hint) else {prefix + name: hint}
    return types


def build(schema: type[Section], values: Mapping[str, Any]) -> Section:
    """A checked config from nested or dotted values. Absent keys keep their defaults."""
    return assemble(schema, checked_values(schema, values))


def checked_values(schema: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Checks each key by itself, and reads a flag's text as the key's type."""
    types, checked = key_types(schema), {}
    for key, value in flatten(values).items():
        if key not in types:
            raise InputError(f"config: unknown key {key}. {suggest(key, types)}")
        try:
            checked[key] = _validator(types[key]).validate_python(_without_exponent(value, types[key]))
        except pydantic.ValidationError as error:
            wanted = error.errors()[0]["msg"].removeprefix("Input should be ").partition(", unable")[0]
            raise InputError(f"config: {key} is {value!r}. It must be {wanted}.") from None
    return checked


def assemble(section: type[Section], checked: Values, prefix: str = "") -> Section:
    """A config, or one of its sections, which checks the keys that depend on one another."""
    fields: dict[str, Any] = {}
    for field in dataclasses.fields(section):  # type: ignore[arg-type]
        if _is_section(field.type):
            fields[field.name] = assemble(field.type, checked, f"{prefix}{field.name}.")
        elif prefix + field.name in checked:
            fields[field.name] = checked[prefix + field.name]
    return section(**fields)


def _without_exponent(value: Any, hint: Any) -> Any:
    """People write 1e6 steps, and pydantic reads no such text as a whole number."""
    is_whole = hint is int or typing.get_args(hint)[:1] == (int,)
    return float(value) if is_whole and re.fullmatch(r"\d+\.?\d*[eE]\+?\d+", str(value)) else value


def _is_section(hint: Any) -> typing.TypeGuard[type]:
    return isinstance(hint, type) and dataclasses.is_dataclass(hint)


@functools.cache
def _validator(hint: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(hint, config=pydantic.ConfigDict(allow_inf_nan=False))
