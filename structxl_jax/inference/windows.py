"""Cuts texts into windows, and pads windows to a batch."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from structxl_jax.models.pooling import PackedBatch, TextBatch
from structxl_jax.text.templates import Row, SpecialIds, Template

MARKERS = 2  # one SEP and one CLS a text


class Window(NamedTuple):
    """Tokens that are read together."""

    text: int  # its index
    offset: int  # how many of the text's states come before this window's
    total: int  # of the text's states
    token_L: np.ndarray
    segment_L: np.ndarray
    kept: range  # the positions that belong to the text's result
    scored: range  # those of them that are not SEP or CLS

    @property
    def is_whole_text(self) -> bool:
        return len(self.kept) == self.total


def separate_windows(
    text: int, ids: Sequence[int], template: Template, special: SpecialIds, length: int
) -> Iterator[Window]:
    """Where CLS comes first: parts of equal length, each read as a text of its own."""
    count = max(1, -(-len(ids) // (length - MARKERS)))
    for part in range(count):
        start = len(ids) * part // count
        part_ids = ids[start : len(ids) * (part + 1) // count]
        token_L, segment_L = template.lay_out([part_ids], special)
        kept = range(part > 0, len(token_L) - (part < count - 1))  # the first CLS and the last SEP
        yield Window(
            text,
            start + kept.start,
            len(ids) + MARKERS,
            token_L,
            segment_L,
            kept,
            range(1, len(part_ids) + 1),
        )


def consecutive_windows(
    text: int, ids: Sequence[int], template: Template, special: SpecialIds, length: int
) -> Iterator[Window]:
    """Where CLS comes last: one row, cut wherever a window is full."""
    row = template.lay_out([ids], special)
    for start in range(0, len(row.token_L), length):
        token_L, segment_L = (values[start : start + length] for values in row)
        scored = range(min(length, len(ids) - start))
        yield Window(text, start, len(row.token_L), token_L, segment_L, range(len(token_L)), scored)


def pad(windows: Sequence[Window | Row | None], length: int, first: int = 0) -> TextBatch:
    """Pads on the right, so nothing comes between a window and its memory. Pooling starts at `first`."""
    shape = (len(windows), length)
    batch = TextBatch(
        token_BL=np.zeros(shape, np.int32),
        segment_BL=np.zeros(shape, np.int32),
        present_BL=np.zeros(shape, bool),
        position_BL=np.full(shape, -1, np.int32),
        first_B=np.full(len(windows), first, np.int32),
        stop_B=np.zeros(len(windows), np.int32),
    )
    for row, window in enumerate(windows):
        if window is not None:
            cells = row, slice(len(window.token_L))
            batch.token_BL[cells], batch.segment_BL[cells] = window.token_L, window.segment_L
            batch.present_BL[cells] = True
        if isinstance(window, Window):
            kept = window.kept
            batch.position_BL[row, kept.start : kept.stop] = window.offset + np.arange(len(kept))
            batch.stop_B[row] = window.total
    return batch


def pad_packed(rows: Sequence[Sequence[Window] | None], length: int, slots: int, first: int) -> PackedBatch:
    shape = (len(rows), length)
    batch = PackedBatch(
        token_BL=np.zeros(shape, np.int32),
        segment_BL=np.zeros(shape, np.int32),
        slot_BL=np.full(shape, slots, np.int32),
        position_BL=np.full(shape, -1, np.int32),
        first_B=np.full(len(rows), first, np.int32),
        stop_BS=np.zeros((len(rows), slots), np.int32),
    )
    for row, windows in enumerate(rows):
        start = 0
        for slot, window in enumerate(windows or ()):
            cells, kept = (row, slice(start, start + len(window.token_L))), window.kept
            batch.token_BL[cells], batch.segment_BL[cells] = window.token_L, window.segment_L
            batch.slot_BL[cells], batch.stop_BS[row, slot] = slot, window.total
            batch.position_BL[cells][kept.start : kept.stop] = window.offset + np.arange(len(kept))
            start += len(window.token_L)
    return batch
