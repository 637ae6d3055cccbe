"""The batch runner: takes items of any lengths through a compiled function, in batches of a few shapes."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import PartitionSpec as P

from structxl_jax.data import heartbeat
from structxl_jax.data.prefetch import Batch
from structxl_jax.training.devices.placement import AXES, Placement
from structxl_jax.training.runs.state import Params

logger = logging.getLogger(__name__)

QUIET_SECONDS = 60.0
CACHED_TOKENS = 2048  # of a batch: with more, a CPU waits for its memory
_SHORTEST = 16
_MANY_BATCHES = 32  # from here on, less padding pays for compiling another length


def ladder_length(length: int, window: int) -> int:
    """16, 32, 64, ... tokens up to one window, then 2, 4, 8, ... windows."""
    if length > window:
        return window << ((length - 1) // window).bit_length()
    return min(max(_SHORTEST, 1 << (length - 1).bit_length()), window)


def on_all_devices(forward: Callable[[Params, Batch], Any], placement: Placement) -> Any:
    """Divides the rows among the devices, and gives every host all results. Keep it, or it compiles anew."""
    mapped = placement.shard_map(forward, (P(), P(AXES)), P(AXES))
    return jax.jit(mapped, out_shardings=placement.replicated)


@dataclass(frozen=True)
class BatchRunner:
    """The shapes follow from the lengths alone, so that hosts agree and a resumed run rounds as it did."""

    window: int
    most_rows: int
    most_tokens: int = sys.maxsize
    placement: Placement | None = None  # None: the default device

    def plan(self, lengths: Sequence[int]) -> Iterator[tuple[list[int], int, int]]:
        """Each batch's items, rows and length. The longest come first, and shorter ones fill their batch."""
        order, done = np.argsort(np.negative(lengths), kind="stable").tolist(), 0
        while done < len(order):
            length = ladder_length(lengths[order[done]], self.window)
            is_many = len(order) >= _MANY_BATCHES * self._full_rows(length)
            if is_many and _SHORTEST < length <= self.window and lengths[order[done]] <= length * 3 // 4:
                length = length * 3 // 4
            full = self._full_rows(length)
            rows = full if 2 * len(order) >= full else 1  # a few items do not pay for a full batch
            rows = self.placement.whole_rows(rows) if self.placement else rows
            yield order[done : done + rows], rows, length
            done += rows

    def _full_rows(self, length: int) -> int:
        return max(1, min(self.most_rows, self.most_tokens // length))

    def __call__(
        self,
        forward: Callable[[Batch], Any],
        items: Sequence[Any],
        lengths: Sequence[int],
        collate: Callable[[Sequence[Any], int], Batch],
    ) -> Iterator[tuple[int, Any]]:
        """Each item's index and its row of the results, as they come. Every host must call this alike.

        `collate` pads items to a length. It gets None for a row that only fills the batch.
        """
        placement, running = self.placement, iter(())
        done, reported_at = 0, time.monotonic()
        for chosen, rows, length in self.plan(lengths):
            own = placement.local_rows(rows) if placement else range(rows)
            batch = collate([items[chosen[row]] if row < len(chosen) else None for row in own], length)
            started = forward(placement.put_rows(batch) if placement else batch)
            heartbeat.beat()
            yield from running  # a batch late, so that the devices never wait
            if time.monotonic() - reported_at >= QUIET_SECONDS:
                logger.info("predicting: %d of %d rows", done, len(items))
                reported_at = time.monotonic()
            running, done = _by_item(chosen, started), done + len(chosen)
        yield from running


def _by_item(chosen: Sequence[int], results: Any) -> Iterator[Any]:
    leaves, structure = jax.tree.flatten(jax.device_get(results))
    for row, index in enumerate(chosen):
        yield index, jax.tree.unflatten(structure, [leaf[row] for leaf in leaves])
