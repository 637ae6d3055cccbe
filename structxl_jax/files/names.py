"""Finds a field by its name, however people spell it."""

from collections.abc import Iterable


def match_name(field: str, names: Iterable[str]) -> str | None:
    """The name that is this field, allowing for the case and the spaces of a typed header."""
    names = list(names)
    loose = (name for name in names if name.strip().casefold() == field.strip().casefold())
    return field if field in names else next(loose, None)
