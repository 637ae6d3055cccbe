"""What the checks find. It needs no JAX: the process that keeps the time and prints must not hold a chip."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

MEMORY_CURE = (
    "Raise execution.accumulation, set execution.remat=layer, raise execution.fsdp on several devices, "
    "or lower train.batch_size."
)


class Figure(NamedTuple):
    name: str
    value: float
    tolerance: float  # the most that passes

    @property
    def holds(self) -> bool:
        return self.value <= self.tolerance  # never of NaN


class Finding(NamedTuple):
    """What a check returns."""

    figures: list[Figure]
    note: str = ""
    facts: Mapping[str, Any] = {}  # for the top level of the report


class Skipped(Exception):
    """A check cannot be made here. The message says what would let it."""


class Row(NamedTuple):
    name: str
    status: Literal["passed", "failed", "skipped"]
    note: str = ""
    figures: tuple[Figure, ...] = ()
    seconds: float = 0.0

    def to_json(self) -> dict[str, Any]:
        figures = [
            own._asdict() | {"value": own.value if math.isfinite(own.value) else None} for own in self.figures
        ]
        return self._asdict() | {"figures": figures}


def no_time(name: str) -> Row:
    return Row(name, "skipped", "no time was left: raise --minutes")


@dataclass
class Report:
    facts: dict[str, Any] = field(default_factory=dict)
    rows: dict[str, Row] = field(default_factory=dict)

    def count(self, status: str) -> int:
        return sum(row.status == status for row in self.rows.values())

    @property
    def passed(self) -> bool:
        """Where all was skipped, nothing was shown."""
        return self.count("passed") > 0 and not self.count("failed")

    def to_json(self) -> dict[str, Any]:
        verdict = {"passed": self.passed, "complete": not self.count("skipped")}
        unknown = dict.fromkeys(["device_kind", "tokens_per_second", "utilization", "peak_memory_bytes"])
        return verdict | unknown | self.facts | {"checks": [row.to_json() for row in self.rows.values()]}
