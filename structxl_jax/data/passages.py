"""The order for rows that are a labelled pair and nothing else: each lies inside one document.

Windows cut from a stream would reach a short document in proportion to its length, and then hold only that
much of it. So here each document gets rows of its own. This order is part of the run format.
"""

import numpy as np

from structxl_jax.config.schema import DataConfig
from structxl_jax.data.hashing import derive, shuffled_index
from structxl_jax.data.order import RunShape, Window
from structxl_jax.data.store import Split

_BLOCK = 64  # documents between two entries of the index
_DOCUMENTS_AT_ONCE = _BLOCK * 2**14


class Passages:
    """Each document cut into the fewest equal parts that fit a row, in a seeded order. A part is a run."""

    run_windows = 1

    def __init__(self, split: Split, data: DataConfig, key: np.ndarray) -> None:
        self._split, self._shape, self._key = split, RunShape(data), key
        by_block = []
        for first in range(0, split.num_documents, _DOCUMENTS_AT_ONCE):
            _, parts = self._documents(first, _DOCUMENTS_AT_ONCE)
            by_block.append(np.add.reduceat(parts, np.arange(0, len(parts), _BLOCK)))
        self._parts_before = np.cumsum(np.concatenate([[0], *by_block]))

    @property
    def per_epoch(self) -> int:
        return self._parts_before.item(-1) * self._shape.directions

    def window(self, run: int, index: int, first_index: int = 0) -> Window:
        turn, direction = divmod(run, self._shape.directions)
        epoch, slot = divmod(turn, self._parts_before.item(-1))
        part = shuffled_index(slot, self._parts_before.item(-1), derive(self._key, epoch, direction).item())
        block = int(self._parts_before.searchsorted(part, side="right")) - 1
        starts, parts = self._documents(block * _BLOCK, _BLOCK)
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
        return starts, -(-(np.diff(starts) - 1) // self._shape.window_length)
