"""The checks' results. This module imports no JAX, since the supervisor must not hold a device."""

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
    tolerance: float  # the highest value that passes

    @property
    def holds(self) -> bool:
        return self.value <= self.tolerance  # false for NaN


class Measurement(NamedTuple):
    """What a check returns."""

    figures: list[Figure]
    note: str = ""
    facts: Mapping[str, Any] = {}  # for the top level of the report


class Skipped(Exception):
    """A check cannot run here. The message says what it needs."""


class CheckResult(NamedTuple):
    name: str
    status: Literal["passed", "failed", "skipped"]
    note: str = ""
    figures: tuple[Figure, ...] = ()
    seconds: float = 0.0

    def to_json(self) -> dict[str, Any]:
        figures = [
            figure._asdict() | {"value": figure.value if math.isfinite(figure.value) else None}
            for figure in self.figures
        ]
        return self._asdict() | {"figures": figures}


def out_of_time(name: str) -> CheckResult:
    return CheckResult(name, "skipped", "no time was left: raise --minutes")


@dataclass
class Report:
    facts: dict[str, Any] = field(default_factory=dict)
    results: dict[str, CheckResult] = field(default_factory=dict)

    def count(self, status: str) -> int:
        return sum(result.status == status for result in self.results.values())

    @property
    def passed(self) -> bool:
        """False if every check was skipped."""
        return self.count("passed") > 0 and not self.count("failed")

    def to_json(self) -> dict[str, Any]:
        verdict = {"passed": self.passed, "complete": not self.count("skipped")}
        unknown = dict.fromkeys(
            ["device_kind", "tokens_per_second", "texts_per_second", "utilization", "peak_memory_bytes"]
        )
        checks = [result.to_json() for result in self.results.values()]
        return verdict | unknown | self.facts | {"checks": checks}
