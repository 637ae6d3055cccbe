"""Examples that a Python program passes in the place of a file's name."""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from typing import Any, Self

from structxl_jax.errors import InputError
from structxl_jax.files.names import NameChoice, class_names, with_names

_MISSING_TYPES = ("NAType", "NaTType")  # of pandas


def is_table(value: Any) -> bool:
    """A frame or a data set, and not one of its columns."""
    return _has(value, "columns") or _has(value, "column_names")


def is_missing(cell: Any) -> bool:
    return (
        cell is None
        or type(cell).__name__ in _MISSING_TYPES
        or (isinstance(cell, float) and math.isnan(cell))
    )


def cells_of(column: Any) -> Any:
    """Arrow's columns iterate over scalars of its own."""
    return column.to_pylist() if _has(column, "to_pylist") else column


def _has(value: Any, name: str) -> bool:
    """It asks the class, since pandas also gives each column as an attribute."""
    return hasattr(type(value), name)


class InMemory(str):
    """Holds dicts, a dict of columns, a DataFrame or a Dataset. The string is their name in messages."""

    table: Any

    def __new__(cls, name: str, table: Any) -> Self:
        if is_table(table) and _has(table, "collect"):  # a LazyFrame
            table = table.collect()
        if not (isinstance(table, Iterable) or is_table(table)) or isinstance(table, bytes):
            raise InputError(
                f"{name} is a {type(table).__name__}. Give a path, a list of dicts, a DataFrame or a Dataset."
            )
        self = super().__new__(cls, name)
        self.table = table if hasattr(table, "__len__") or is_table(table) else list(table)  # to read again
        return self

    @property
    def holds_tables(self) -> bool:
        return isinstance(self.table, Mapping) and any(map(is_table, self.table.values()))

    @functools.cached_property
    def parts(self) -> dict[str, str]:
        """The values of a dict by key, such as the splits of a DatasetDict."""
        named = self.table.items() if isinstance(self.table, Mapping) else ()
        return {
            str(key): InMemory(f"{self}[{key!r}]", part)
            for key, part in named
            if isinstance(part, Iterable) or is_table(part)
        }

    def rows(self, wants_names: NameChoice) -> Iterable[Any]:
        table = self.table
        if self.holds_tables:
            raise InputError(
                f"{self} is a dict of tables ({', '.join(map(str, table))}). "
                f"Give one, such as {self}[{next(iter(table))!r}]."
            )
        if is_table(table) and _has(table, "features"):  # Hugging Face
            names = class_names(table.features or {}, wants_names)
            # A format changes the cells' types, or hides columns. A transform is part of the data.
            is_transformed = _has(table, "format") and table.format["type"] == "custom"
            unformatted = table if is_transformed else table.with_format(None)
            rows: Iterable[Any] = (with_names(plain_fields(row), names) for row in unformatted)
        elif _has(table, "to_dicts"):  # Polars
            rows = table.to_dicts()
        elif is_table(table) and _has(table, "notna"):
            rows = self._rows_of_pandas()
        elif isinstance(table, Mapping):
            rows = self._rows_of_columns()
        else:
            rows = cells_of(table)
        return (plain_fields(row) if isinstance(row, Mapping) else row for row in rows)

    def _rows_of_pandas(self) -> Any:
        frame = self.table
        if repeated := [name for name, count in Counter(frame.columns).items() if count > 1]:
            raise InputError(f'{self} has several columns named "{repeated[0]}". Rename or drop the others.')
        # An index with a name is a column that `set_index` has moved, such as the ids.
        if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
            frame = frame.reset_index(levels)
        return frame.astype(object).where(frame.notna(), None).to_dict("records")

    def _rows_of_columns(self) -> Any:
        columns = list(self.table.values())
        if not all(hasattr(column, "__len__") and not isinstance(column, str) for column in columns):
            raise InputError(f"{self} is one example. Give a list of them, or a dict of columns.")
        if len({len(column) for column in columns}) > 1:
            sizes = ", ".join(f"{name} {len(column)}" for name, column in self.table.items())
            raise InputError(f"{self}: the columns differ in length ({sizes}). Make them equally long.")
        return (dict(zip(self.table, row, strict=True)) for row in zip(*map(cells_of, columns), strict=True))


def plain_fields(record: Mapping[Any, Any]) -> dict[str, Any]:
    """The fields in JSON's types: tuples, sets and arrays become lists."""
    return {str(name): _plain(value) for name, value in record.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return str(value)
    if type(value).__name__ in _MISSING_TYPES:
        return None
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Set):
        value = sorted(value, key=str)
    if isinstance(value, Mapping):
        return plain_fields(value)
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
