"""Lays text out in rows, before anything is masked or shuffled.

CLS first   reused part, CLS A SEP B SEP padding
CLS last    reused part, padding, A SEP B SEP CLS

In a packed row, further documents take the padding's place, each with a CLS and a SEP.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from structxl_jax.config.schema import PretrainConfig
from structxl_jax.data.objectives.sentence_order import DRAWS_PER_PAIR, draw_pair
from structxl_jax.data.order import Span, Window
from structxl_jax.data.sampling import SampledWindows
from structxl_jax.text.templates import Row, SpecialIds, Template
from structxl_jax.text.tokenizer import Tokenizer

UNLABELLED = -1
NOT_TEXT = -1
_ELSEWHERE_ATTEMPTS = 8
_DRAWS_PER_ROW = DRAWS_PER_PAIR + 2 * _ELSEWHERE_ATTEMPTS + 3


@dataclass(frozen=True)
class Layout:
    token_BL: np.ndarray
    segment_BL: np.ndarray
    present_BL: np.ndarray
    place_BL: np.ndarray  # the token's position in its split; NOT_TEXT for SEP, CLS and padding
    document_BL: np.ndarray  # 0, then 1, 2, ... for the further documents of a packed row
    backward_B: np.ndarray
    relation_B: np.ndarray  # a Relation, or UNLABELLED

    def write(self, row: int, start: int, part: Row, texts: Mapping[int, "_Text"]) -> None:
        """Writes `part` into a row from `start` on. The keys of `texts` are their offsets in it."""
        cells = row, slice(start, start + len(part.token_L))
        self.token_BL[cells], self.segment_BL[cells], self.present_BL[cells] = *part, True
        for offset, text in texts.items():
            self.place_BL[row, start + offset : start + offset + len(text.places)] = text.places

    def pack(
        self, row: int, free: range, documents: Sequence["_Text"], template: Template, special: SpecialIds
    ) -> None:
        """Fills the free positions with as many of the documents as fit, and the start of the next."""
        start, (offset,) = free.start, template.starts([0])
        for number, whole in enumerate(documents, 1):
            if (room := free.stop - start - template.markers(1)) < 1:
                return
            text = whole.part(0, room)
            part = template.lay_out([text.tokens], special)
            self.write(row, start, part, {offset: text})
            self.document_BL[row, start : start + len(part.token_L)] = number
            start += len(part.token_L)


class _Text(NamedTuple):
    """Tokens in reading order, and where each came from."""

    tokens: np.ndarray
    places: np.ndarray

    def part(self, start: int, stop: int | None = None) -> "_Text":
        return _Text(self.tokens[start:stop], self.places[start:stop])

    def documents(self, eod: int) -> list["_Text"]:
        ends = [-1, *(self.tokens == eod).nonzero()[0].tolist(), len(self.tokens)]
        return [self.part(last + 1, end) for last, end in itertools.pairwise(ends) if end > last + 1]


def _read(window: Window, spans: Sequence[Span]) -> _Text:
    parts = [(window.split.tokens(*span), np.arange(*span)) for span in spans]
    tokens, places = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    return _Text(tokens[::-1], places[::-1]) if window.backward else _Text(tokens, places)


def lay_out(sampled: SampledWindows, config: PretrainConfig, tokenizer: Tokenizer) -> Layout:
    data, objective, template = config.data, config.objective, tokenizer.template_for(config.model)
    room = data.length - template.markers(2)
    shape = len(sampled.windows), data.length
    layout = Layout(
        token_BL=np.full(shape, tokenizer.special.pad, np.int32),
        segment_BL=np.zeros(shape, np.int8),
        present_BL=np.zeros(shape, bool),
        place_BL=np.full(shape, NOT_TEXT, np.int64),
        document_BL=np.zeros(shape, np.int32),
        backward_B=np.array([window.backward for window in sampled.windows]),
        relation_B=np.full(shape[0], UNLABELLED, np.int32),
    )
    for row, numbers in enumerate(sampled.draws.uniform("layout", _DRAWS_PER_ROW).tolist()):
        window, uniform, pair = sampled.windows[row], iter(numbers), None
        text = _read(window, window.spans).part(0, room)
        text, *others = (data.packs and text.documents(tokenizer.special.eod)) or [text]
        if objective.sentence_classes and next(uniform) < objective.pair_share:
            pair = draw_pair(
                window, room - data.reuse_length, objective.sentence_classes, data.reuse_length > 0, uniform
            )
        if pair:
            a, b = _read(window, [pair.a]), _read(window, [pair.b])
            layout.relation_B[row] = pair.relation
        else:
            a, b = _unlabelled_sides(window, text, data.reuse_length, data.elsewhere_share, uniform)

        sides = template.lay_out([a.tokens, b.tokens], tokenizer.special)
        if data.reuse_length:
            reused = text.part(0, data.reuse_length)
            start = data.reuse_length - len(reused.tokens)
            layout.write(row, start, Row(reused.tokens, np.zeros(1, np.int8)), {0: reused})
            # A shares the segment of the reused part and the memory only where it continues them.
            sides.segment_L[:] += bool(pair)
        start = data.length - len(sides.token_L) if template.cls_last else data.reuse_length
        a_start, b_start = template.starts([len(a.tokens), len(b.tokens)])
        layout.write(row, start, sides, {a_start: a, b_start: b})
        free = range(start) if template.cls_last else range(len(sides.token_L), data.length)
        if data.packs and free:
            # A row that is made for a pair has a window inside one document.
            if objective.sentence_classes and (span := _elsewhere(window, len(free), uniform)):
                others = _read(window, [span]).documents(tokenizer.special.eod)
            layout.pack(row, free, others, template, tokenizer.special)
    return layout


def _unlabelled_sides(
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
    """A random span that overlaps neither the window nor its memory, so no answer can be copied."""
    for _ in range(_ELSEWHERE_ATTEMPTS if length <= window.split.num_tokens else 0):
        start = int(next(uniform) * (window.split.num_tokens - length + 1))
        sentence_starts = window.split.sentence_starts(max(0, start - length), start + 1)
        start = int(sentence_starts[-1]) if len(sentence_starts) else start
        if not window.overlaps(start, start + length):
            return start, start + length
    return None
