"""Adds up the steps between two lines of the log."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from structxl_jax.training.evaluation import Total
from structxl_jax.training.step import StepMetrics


@dataclass
class Tally:
    """Running sums of the metrics. Checkpoints hold them, so a resumed run logs the same means."""

    terms: dict[str, Total] = field(default_factory=dict)
    gradient_norm: Total = field(default_factory=Total)
    skipped_steps: int = 0
    skipped_streak: int = 0

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Tally":
        terms = {name: Total(*term) for name, term in values["terms"].items()}
        return cls(terms, Total(*values["gradient_norm"]), values["skipped_steps"], values["skipped_streak"])

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def add(self, metrics: StepMetrics) -> None:
        if not metrics.finite:
            self.skipped_steps += 1
            self.skipped_streak += 1
            return
        self.skipped_streak = 0
        self.gradient_norm = self.gradient_norm.plus((metrics.gradient_norm, 1))
        for name, term in metrics.terms.items():
            self.terms[name] = self.terms.get(name, Total()).plus(term)

    def means(self, coefficients: Mapping[str, float]) -> dict[str, float | None]:
        """The loss and each term over the interval. The loss is None if every step was skipped."""
        means = {name: term.mean for name, term in self.terms.items()}
        loss = sum((means[name] or 0.0) * factor for name, factor in coefficients.items()) if means else None
        return {"loss": loss, **means}

    def start_interval(self) -> None:
        self.terms, self.gradient_norm = {}, Total()


class Speedometer:
    """Steps a second and the share of time spent waiting for batches, without evaluation and compiling."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self.steps, self.waited, self._began = 0, 0.0, time.perf_counter()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._began += time.perf_counter() - start

    def read(self) -> tuple[float, float]:
        seconds = time.perf_counter() - self._began
        return self.steps / seconds, self.waited / seconds
