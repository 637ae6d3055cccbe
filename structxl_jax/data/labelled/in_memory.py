"""Examples that a Python program passes in the place of a file's name."""

from collections.abc import Iterable, Mapping, Set
from typing import Any, Self

from structxl_jax.errors import InputError
from structxl_jax.files.names import NameChoice, class_names, with_names


class InMemory(str):
    """Holds dicts, a dict of columns, a DataFrame or a Dataset. The string is their name in messages."""

    table: Any

    def __new__(cls, name: str, table: Any) -> Self:
        if not isinstance(table, Iterable) or isinstance(table, bytes):
            raise InputError(
                f"{name} is a {type(table).__name__}. Give a path, a list of dicts, a DataFrame or a Dataset."
            )
        self = super().__new__(cls, name)
        self.table = table if hasattr(table, "__len__") else list(table)  # it may be read more than once
        return self

    @property
    def parts(self) -> dict[str, str]:
        """The values of a dict by key, such as the splits of a DatasetDict."""
        named = self.table.items() if isinstance(self.table, Mapping) else ()
        return {
            str(key): InMemory(f"{self}[{key!r}]", part) for key, part in named if isinstance(part, Iterable)
        }

    def rows(self, wants_names: NameChoice) -> Iterable[Any]:
        table = self.table
        if hasattr(table, "features"):  # Hugging Face
            names = class_names(table.features or {}, wants_names)
            rows = (with_names(plain_fields(row), names) for row in table)
        elif hasattr(table, "to_dicts"):  # Polars
            rows = table.to_dicts()
        elif hasattr(table, "notna"):  # pandas, which has several kinds of missing value
            rows = table.astype(object).where(table.notna(), None).to_dict("records")
        elif isinstance(table, Mapping):
            rows = self._rows_of_columns()
        else:
            rows = table
        return (plain_fields(row) if isinstance(row, Mapping) else row for row in rows)

    def _rows_of_columns(self) -> Any:
        columns = list(self.table.values())
        if not all(hasattr(column, "__len__") and not isinstance(column, str) for column in columns):
            raise InputError(f"{self} is one example. Give a list of them, or a dict of columns.")
        if len({len(column) for column in columns}) > 1:
            sizes = ", ".join(f"{name} {len(column)}" for name, column in self.table.items())
            raise InputError(f"{self}: the columns differ in length ({sizes}). Make them equally long.")
        return (dict(zip(self.table, row, strict=True)) for row in zip(*columns, strict=True))


def plain_fields(record: Mapping[Any, Any]) -> dict[str, Any]:
    """The fields in JSON's types: tuples, sets and arrays become lists."""
    return {str(name): _plain(value) for name, value in record.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return str(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Set):
        value = sorted(value, key=str)
    if isinstance(value, Mapping):
        return plain_fields(value)
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
