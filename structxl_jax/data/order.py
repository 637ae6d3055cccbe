"""The order in which pretraining reads a split's text.

A window is the text of one row of a batch. A segment sequence, `sequence` for short, is the consecutive
windows that a row reads in consecutive steps, carrying its memory from one to the next as in Transformer-XL.
An epoch is one pass over the shuffled documents, or with `data.reversed_rows` one pass in each direction.

A stored run resumes with the same batches, so changing this order needs a new run format.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from structxl_jax.config.schema import DataConfig
from structxl_jax.data.hashing import derive, shuffled_index
from structxl_jax.data.store import Split

# Past this many documents, neighbours are shuffled together in blocks, so that ordering a pass takes the
# same time and memory for any corpus.
MAX_BLOCKS = 2**20
_INDEX_STEP = 64  # documents between two entries of the index of passages
_DOCUMENTS_AT_ONCE = _INDEX_STEP * 2**14

Span = tuple[int, int]  # start and stop, as positions in a split


class Window(NamedTuple):
    """The text that a row reads in one step. Spans are in text order, also for a reversed row."""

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
class WindowTiling:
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

    def sequence_tokens(self, windows: int) -> int:
        return (windows - 1) * self.stride + self.window_length

    def windows_in(self, tokens: int) -> int:
        return max(0, (tokens - self.window_length) // self.stride + 1)

    def windows_per_sequence(self, wanted: int, tokens: int, rows: int) -> int:
        """The most windows, up to `wanted`, that leave an epoch a sequence for each of `rows`. At least 1."""
        available = self.windows_in(tokens) // math.ceil(rows / self.directions)
        return max(1, min(wanted, available)) if self.data.reuse_length else 1


class _Pass:
    """The whole text once, as one stream with its documents in a seeded order, cut into sequences."""

    def __init__(self, block_starts: np.ndarray, remainder: int, key: np.ndarray) -> None:
        order = np.argsort(derive(key, np.arange(len(block_starts) - 1)), kind="stable")
        self._sources = block_starts[order]
        self._offsets = np.concatenate([[0], np.cumsum(np.diff(block_starts)[order])])
        margin, self.shuffle_key = derive(key, "cuts", np.arange(2)).tolist()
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


class SequenceOrder:
    """A split's sequences, numbered through all epochs. With reversed rows the odd ones read backwards."""

    def __init__(self, split: Split, data: DataConfig, windows: int, key: np.ndarray) -> None:
        self._split, self._tiling, self.sequence_windows, self._key = split, WindowTiling(data), windows, key
        # Text shorter than a window, which only evaluation accepts, is one short sequence.
        self._per_pass = max(1, self._tiling.windows_in(split.num_tokens) // windows)
        blocks = min(split.num_documents, MAX_BLOCKS)
        self._block_starts = split.document_starts(np.arange(blocks + 1) * split.num_documents // blocks)
        self._passes: dict[tuple[int, int], _Pass] = {}

    @property
    def per_epoch(self) -> int:
        return self._per_pass * self._tiling.directions

    def window(self, sequence: int, index: int, first_index: int = 0) -> Window:
        """Window `index` of a sequence, for a row that has read that sequence from `first_index` on."""
        tiling, tokens = self._tiling, self._split.num_tokens
        in_direction, direction = divmod(sequence, tiling.directions)
        epoch, slot = divmod(in_direction, self._per_pass)
        text = self._pass(epoch, direction)
        # Shuffled, so that a batch is not consecutive stretches of one long document.
        number = shuffled_index(slot, self._per_pass, text.shuffle_key)
        sequence_start = text.margin + number * self.sequence_windows * tiling.stride
        start = sequence_start + index * tiling.stride
        window = start, min(tokens, start + tiling.window_length)
        memory = max(sequence_start + first_index * tiling.stride, start - tiling.data.memory_length), start
        if direction:
            window, memory = ((tokens - stop, tokens - start) for start, stop in (window, memory))
        return Window(self._split, text.spans(*window), text.spans(*memory), backward=bool(direction))

    def _pass(self, epoch: int, direction: int) -> _Pass:
        if (known := self._passes.get((epoch, direction))) is not None:
            return known
        remainder = max(
            0, self._split.num_tokens - self._tiling.sequence_tokens(self._per_pass * self.sequence_windows)
        )
        ordered = _Pass(self._block_starts, remainder, derive(self._key, epoch, direction))
        # A batch spans two epochs at most, unless the split is small and so quick to order.
        neighbours = {key: text for key, text in self._passes.items() if abs(key[0] - epoch) <= 1}
        self._passes = neighbours | {(epoch, direction): ordered}
        return ordered


class PassageOrder:
    """The order for rows that hold only a sentence pair. Each sequence is one window inside one document.

    A document is cut into the fewest equal parts that fit a row. Windows cut from one stream would mostly
    start in long documents, and hold only a piece of a short one.
    """

    sequence_windows = 1

    def __init__(self, split: Split, data: DataConfig, key: np.ndarray) -> None:
        self._split, self._tiling, self._key = split, WindowTiling(data), key
        by_block = []
        for first in range(0, split.num_documents, _DOCUMENTS_AT_ONCE):
            _, parts = self._documents(first, _DOCUMENTS_AT_ONCE)
            by_block.append(np.add.reduceat(parts, np.arange(0, len(parts), _INDEX_STEP)))
        self._parts_before = np.cumsum(np.concatenate([[0], *by_block]))

    @property
    def per_epoch(self) -> int:
        return self._parts_before.item(-1) * self._tiling.directions

    def window(self, sequence: int, index: int, first_index: int = 0) -> Window:
        in_direction, direction = divmod(sequence, self._tiling.directions)
        epoch, slot = divmod(in_direction, self._parts_before.item(-1))
        part = shuffled_index(slot, self._parts_before.item(-1), derive(self._key, epoch, direction).item())
        block = int(self._parts_before.searchsorted(part, side="right")) - 1
        starts, parts = self._documents(block * _INDEX_STEP, _INDEX_STEP)
        parts_after = self._parts_before[block] + np.cumsum(parts)
        document = int(parts_after.searchsorted(part, side="right"))
        start, count = starts.item(document), parts.item(document)
        length, number = starts.item(document + 1) - start - 1, part - parts_after.item(document) + count
        span = start + length * number // count, start + length * (number + 1) // count
        return Window(self._split, [span], [], backward=bool(direction))

    def _documents(self, first: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Where these documents start and the last one ends, and how many parts each has."""
        starts = self._split.document_starts(
            np.arange(first, min(first + count, self._split.num_documents) + 1)
        )
        return starts, -(-(np.diff(starts) - 1) // self._tiling.window_length)
