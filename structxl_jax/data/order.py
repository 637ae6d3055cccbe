"""The order in which a split's text is read: passes over the documents, cut into runs of whole windows.

An epoch is one pass, or with reversed rows two, one in each direction. All of this is part of the run format.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from structxl_jax.config.schema import DataConfig
from structxl_jax.data.hashing import derive, shuffled_index
from structxl_jax.data.store import Split

# Past this many documents, neighbours move together, so that ordering a pass takes the same time and memory
# for any corpus.
MAX_BLOCKS = 2**20

Span = tuple[int, int]  # start and stop, as positions in a split


class Window(NamedTuple):
    """The text that a lane reads in one step. Spans are in text order, also for a reversed row."""

    split: Split
    spans: list[Span]
    memory_spans: list[Span]
    backward: bool

    @property
    def memory_filled(self) -> int:
        return sum(stop - start for start, stop in self.memory_spans)

    def overlaps(self, start: int, stop: int) -> bool:
        """Whether the window or its memory holds any of these positions."""
        return any(start < high and low < stop for low, high in self.spans + self.memory_spans)


@dataclass(frozen=True)
class RunShape:
    """How a config's windows tile the text."""

    data: DataConfig

    @property
    def window_length(self) -> int:
        return self.data.reuse_length + self.data.pair_length

    @property
    def stride(self) -> int:
        return self.data.reuse_length or self.window_length

    @property
    def directions(self) -> int:
        return 2 if self.data.reversed_rows else 1

    def run_length(self, windows: int) -> int:
        return (windows - 1) * self.stride + self.window_length

    def windows_in(self, tokens: int) -> int:
        return max(0, (tokens - self.window_length) // self.stride + 1)

    def windows_per_run(self, wanted: int, tokens: int, lanes: int) -> int:
        """The most windows, up to `wanted`, that leave an epoch a run for each lane. At least 1."""
        available = self.windows_in(tokens) // math.ceil(lanes / self.directions)
        return max(1, min(wanted, available)) if self.data.reuse_length else 1


class _Pass:
    """The whole text once, as one stream with its documents in a seeded order, cut into runs."""

    def __init__(self, block_starts: np.ndarray, remainder: int, key: np.ndarray) -> None:
        order = np.argsort(derive(key, np.arange(len(block_starts) - 1)), kind="stable")
        self._sources = block_starts[order]
        self._offsets = np.concatenate([[0], np.cumsum(np.diff(block_starts)[order])])
        margin, self.run_order = derive(key, "cuts", np.arange(2)).tolist()
        # The remainder is shared between both ends, so that even a single document is cut anew each epoch.
        self.margin = margin % (remainder + 1)

    def spans(self, start: int, stop: int) -> list[Span]:
        spans = []
        block = int(self._offsets.searchsorted(start, side="right")) - 1
        while start < stop:
            shift = self._sources.item(block) - self._offsets.item(block)
            end = min(stop, self._offsets.item(block + 1))
            spans.append((start + shift, end + shift))
            start, block = end, block + 1
        return spans


class Runs:
    """A split's endless, seeded sequence of runs. Odd ones are reversed, where any are."""

    def __init__(self, split: Split, data: DataConfig, windows: int, key: np.ndarray) -> None:
        self._split, self._shape, self.run_windows, self._key = split, RunShape(data), windows, key
        # Text shorter than a window, which only evaluation accepts, is one short run.
        self._per_pass = max(1, self._shape.windows_in(split.num_tokens) // windows)
        blocks = min(split.num_documents, MAX_BLOCKS)
        self._block_starts = split.document_starts(np.arange(blocks + 1) * split.num_documents // blocks)
        self._passes: dict[tuple[int, int], _Pass] = {}

    @property
    def per_epoch(self) -> int:
        return self._per_pass * self._shape.directions

    def window(self, run: int, index: int, first_index: int = 0) -> Window:
        """A run's window, for a lane that has read the run from `first_index` on."""
        shape, tokens = self._shape, self._split.num_tokens
        turn, direction = divmod(run, shape.directions)
        epoch, slot = divmod(turn, self._per_pass)
        text = self._pass(epoch, direction)
        # Shuffled, so that a batch is not consecutive stretches of one long document.
        number = shuffled_index(slot, self._per_pass, text.run_order)
        run_start = text.margin + number * self.run_windows * shape.stride
        start = run_start + index * shape.stride
        window = start, min(tokens, start + shape.window_length)
        memory = max(run_start + first_index * shape.stride, start - shape.data.memory_length), start
        if direction:
            window, memory = ((tokens - stop, tokens - start) for start, stop in (window, memory))
        return Window(self._split, text.spans(*window), text.spans(*memory), backward=bool(direction))

    def _pass(self, epoch: int, direction: int) -> _Pass:
        if (known := self._passes.get((epoch, direction))) is not None:
            return known
        remainder = max(0, self._split.num_tokens - self._shape.run_length(self._per_pass * self.run_windows))
        ordered = _Pass(self._block_starts, remainder, derive(self._key, epoch, direction))
        # A batch spans two epochs at most, unless the split is small and so quick to order.
        neighbours = {key: text for key, text in self._passes.items() if abs(key[0] - epoch) <= 1}
        self._passes = neighbours | {(epoch, direction): ordered}
        return ordered
