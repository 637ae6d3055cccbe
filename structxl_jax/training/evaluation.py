"""Adds up a task's terms over fixed batches, with dropout off."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import PartitionSpec as P

from structxl_jax.data.prefetch import Batch, Batches, Prefetcher
from structxl_jax.training.devices.placement import AXES, Placement, put_whole
from structxl_jax.training.runs.state import Carry, Params
from structxl_jax.training.task import Task, Term


class Group(NamedTuple):
    """Consecutive steps from a zero carry. `batches` is asked for the steps 0 to `steps` - 1."""

    steps: int
    batches: Batches


class Total(NamedTuple):
    """A task's `Term`, summed on the host in float64."""

    total: float = 0.0
    weight: float = 0.0

    @property
    def mean(self) -> float | None:
        return self.total / self.weight if self.weight else None

    def plus(self, term: Sequence[Any]) -> "Total":
        return Total(self.total + float(term[0]), self.weight + float(term[1]))


class Evaluator:
    """Keep one for a whole run, so that it compiles once. Every host must make the same calls."""

    def __init__(self, task: Task, placement: Placement) -> None:
        self._placement = placement

        def measure(params: Params, carry: Carry, batch: Batch) -> tuple[dict[str, Term], Carry]:
            terms, carry = task.measure(params, carry, batch, None)
            return jax.lax.psum(terms, AXES), carry

        rows, whole = P(AXES), P()
        mapped = placement.shard_map(measure, (whole, rows, rows), (whole, rows))
        self._measure = jax.jit(
            mapped, donate_argnums=1, out_shardings=(placement.replicated, placement.by_row)
        )
        self._init_carry = jax.jit(task.init_carry, static_argnums=0, out_shardings=placement.by_row)

    def __call__(self, params: Params, rows: int, groups: Iterable[Group]) -> dict[str, Total]:
        """Each term's total and weight, summed in float64. `rows` comes from `Placement.whole_rows`."""
        placement = self._placement
        if any(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(params)):
            params = put_whole(params, placement.split_weights(params))
        totals: dict[str, Total] = {}
        running: dict[str, Term] = {}

        def add(terms: dict[str, Term]) -> None:
            for name, term in jax.device_get(terms).items():
                totals[name] = totals.get(name, Total()).plus(term)

        for group in groups:
            carry = self._init_carry(rows)
            with Prefetcher(group.batches, range(group.steps), placement.local_rows(rows)) as batches:
                for batch in batches:
                    started, carry = self._measure(params, carry, placement.put_rows(batch))
                    add(running)  # a step late, so that the devices never wait for the host
                    running = started
        add(running)
        return totals
