"""The flags of `evaluate` that only a search has. They are checked without JAX."""

from typing import NamedTuple

from structxl_jax.errors import InputError


class SearchOptions(NamedTuple):
    baseline: str | None = None
    rerank: str | None = None
    rerank_depth: int | None = None
    language: str = "auto"

    def refuse(self) -> None:
        """Where no search is run."""
        if given := [name for name, value in self._asdict().items() if value != self._field_defaults[name]]:
            raise InputError(
                f"--{given[0].replace('_', '-')} would have no effect: it is for a search with a model, as "
                "in --config retrieve. Leave it out."
            )
