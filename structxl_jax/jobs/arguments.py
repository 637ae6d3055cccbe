"""From what a program passes to what the command line would have given."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from structxl_jax.config.keys import flatten
from structxl_jax.data.labelled.in_memory import InMemory, cells_of, is_missing, is_table
from structxl_jax.errors import InputError

Name: TypeAlias = str | os.PathLike[str]
Table: TypeAlias = Name | Iterable[Any]  # also dicts, a dict of columns, a DataFrame or a Dataset
Overrides: TypeAlias = Mapping[str, Any] | None
Result: TypeAlias = dict[str, Any]  # what the command prints with --json


def as_name(argument: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{argument} is a {type(value).__name__}. Give a name or a path.")
    return os.fspath(value)


def as_examples(argument: str, value: Any) -> str:
    return os.fspath(value) if isinstance(value, str | os.PathLike) else InMemory(argument, value)


def as_texts(argument: str, value: Any) -> str:
    """As `as_examples`, or from plain strings."""
    if (
        isinstance(value, str | bytes | os.PathLike | Mapping)
        or is_table(value)
        or not isinstance(value, Iterable)
    ):
        return as_examples(argument, value)
    # A missing text keeps its row, as it does in a table.
    rows = [{"text": row} if isinstance(row, str) or is_missing(row) else row for row in cells_of(value)]
    return InMemory(argument, rows)


def as_names(argument: str, value: Any) -> list[str]:
    """One or several."""
    if isinstance(value, str | os.PathLike) or not isinstance(value, Iterable):
        return [as_name(argument, value)]
    if not (names := [as_name(f"{argument}[{index}]", name) for index, name in enumerate(value)]):
        raise InputError(f"{argument} is empty. Give at least one path.")
    return names


def as_keys(overrides: Overrides) -> dict[str, Any]:
    """Dotted keys, from those or from nested ones. A grid made with NumPy gives its own kinds of number."""
    if not isinstance(overrides, Mapping | None):
        raise InputError(f'overrides is {overrides!r:.40}. Give a dict, as {{"train.steps": 500}}.')
    return {
        key: value.item() if getattr(value, "ndim", None) == 0 else value
        for key, value in flatten(overrides or {}).items()
    }
