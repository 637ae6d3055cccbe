"""Lays text out in rows, before anything is hidden or shuffled.

absolute   CLS A SEP B SEP padding
relative   reused part, padding, A SEP B SEP CLS
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from structxl_jax.config import LAYOUT_TOKENS, PretrainConfig
from structxl_jax.data.lanes import Reading
from structxl_jax.data.order import Span, Window
from structxl_jax.objectives.sentence_order import DRAWS_PER_PAIR, draw_pair
from structxl_jax.text.tokenizer import SpecialIds

UNLABELLED = -1
NOT_TEXT = -1
_ELSEWHERE_ATTEMPTS = 8
_DRAWS_PER_ROW = DRAWS_PER_PAIR + _ELSEWHERE_ATTEMPTS + 3


@dataclass(frozen=True)
class Layout:
    token_BL: np.ndarray
    segment_BL: np.ndarray
    present_BL: np.ndarray
    place_BL: np.ndarray  # the token's position in its split; NOT_TEXT for SEP, CLS and padding
    backward_B: np.ndarray
    relation_B: np.ndarray  # a Relation, or UNLABELLED


class _Text(NamedTuple):
    """Tokens in reading order, and where each came from."""

    tokens: np.ndarray
    places: np.ndarray

    def part(self, start: int, stop: int | None = None) -> "_Text":
        return _Text(self.tokens[start:stop], self.places[start:stop])


def _read(window: Window, spans: Sequence[Span]) -> _Text:
    tokens = np.concatenate([window.split.tokens(*span) for span in spans])
    places = np.concatenate([np.arange(*span) for span in spans])
    return _Text(tokens[::-1], places[::-1]) if window.backward else _Text(tokens, places)


def lay_out(reading: Reading, config: PretrainConfig, special: SpecialIds) -> Layout:
    data, objective = config.data, config.objective
    shape = len(reading.windows), data.length
    layout = Layout(
        token_BL=np.full(shape, special.pad, np.int32),
        segment_BL=np.zeros(shape, np.int8),
        present_BL=np.zeros(shape, bool),
        place_BL=np.full(shape, NOT_TEXT, np.int64),
        backward_B=np.array([window.backward for window in reading.windows]),
        relation_B=np.full(shape[0], UNLABELLED, np.int32),
    )
    for row, numbers in enumerate(reading.draws.uniform("layout", _DRAWS_PER_ROW).tolist()):
        window, uniform, pair = reading.windows[row], iter(numbers), None
        text = _read(window, window.spans)
        if objective.sentence_classes and next(uniform) < objective.pair_share:
            pair = draw_pair(
                window, data.pair_length, objective.sentence_classes, data.reuse_length > 0, uniform
            )
        if pair:
            a, b = _read(window, [pair.a]), _read(window, [pair.b])
            layout.relation_B[row] = pair.relation
        else:
            a, b = _continue(window, text, data.reuse_length, data.elsewhere_share, uniform)

        writer = _RowWriter(layout, row)
        if config.model.backbone == "absolute":
            writer.mark(special.cls, segment=0)
            writer.sides(a, b, special.sep, first_segment=0)
            continue
        reused = text.part(0, data.reuse_length)
        writer.cursor = data.reuse_length - len(reused.tokens)
        writer.write(reused, segment=0)
        writer.cursor = data.length - LAYOUT_TOKENS - len(a.tokens) - len(b.tokens)
        # A shares the segment of the reused part and the memory only where it continues them.
        first_segment = 1 if pair and data.reuse_length else 0
        writer.sides(a, b, special.sep, first_segment)
        writer.mark(special.cls, first_segment + 2)
    return layout


def _continue(
    window: Window, text: _Text, reuse_length: int, elsewhere_share: float, uniform: Iterator[float]
) -> tuple[_Text, _Text]:
    """A continues the reused part, to a sentence's edge if it can. B continues A, or is from elsewhere."""
    length = len(text.tokens)
    edges, offset = [], 0
    for start, stop in window.spans:
        edges += (window.split.sentence_starts(start, stop) + (offset - start)).tolist()
        offset += stop - start
    edges = [length - edge for edge in edges] if window.backward else edges
    choices = [edge for edge in edges if reuse_length < edge < length] or range(reuse_length + 1, length)
    cut = choices[int(next(uniform) * len(choices))] if choices else length
    a, b = text.part(reuse_length, cut), text.part(cut)
    if (
        cut < length
        and next(uniform) < elsewhere_share
        and (span := _elsewhere(window, length - cut, uniform))
    ):
        b = _read(window, [span])
    return a, b


def _elsewhere(window: Window, length: int, uniform: Iterator[float]) -> Span | None:
    """Text that is in neither the window nor its memory, where answers could be copied from."""
    for _ in range(_ELSEWHERE_ATTEMPTS):
        start = int(next(uniform) * (window.split.num_tokens - length + 1))
        sentence_starts = window.split.sentence_starts(max(0, start - length), start + 1)
        start = int(sentence_starts[-1]) if len(sentence_starts) else start
        if not window.overlaps(start, start + length):
            return start, start + length
    return None


@dataclass
class _RowWriter:
    layout: Layout
    row: int
    cursor: int = 0

    def write(self, text: _Text, segment: int) -> None:
        cells = self._advance(len(text.tokens), segment)
        self.layout.token_BL[cells], self.layout.place_BL[cells] = text

    def mark(self, token: int, segment: int) -> None:
        self.layout.token_BL[self._advance(1, segment)] = token

    def sides(self, a: _Text, b: _Text, sep: int, first_segment: int) -> None:
        for segment, side in enumerate((a, b), first_segment):
            self.write(side, segment)
            self.mark(sep, segment)

    def _advance(self, count: int, segment: int) -> tuple[int, slice]:
        cells = self.row, slice(self.cursor, self.cursor + count)
        self.layout.segment_BL[cells], self.layout.present_BL[cells] = segment, True
        self.cursor += count
        return cells
