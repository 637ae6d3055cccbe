"""The sentence objective's pairs: B follows A, precedes it, or is from another document.

The label must not be readable from lengths, cut points or padding. So both passages and both lengths are
settled first, in a way that suits every label, and the label is drawn last.
"""

import bisect
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple

from structxl_jax.data.order import Span, Window
from structxl_jax.data.store import Split

_ATTEMPTS = 8
_SMALLEST_SIDE = 0.2  # of the pair's length
_FEWEST_TOKENS = 6  # in a side: a title and one sentence, cut to the title's length, teach nothing
_ABOUT_A_SENTENCE = 32  # tokens
DRAWS_PER_PAIR = 2 * _ATTEMPTS + 5


class Relation(IntEnum):
    """Where B comes from. The first two have the numbers of BERT's next-sentence labels."""

    NEXT = 0
    RANDOM = 1
    PREVIOUS = 2


class Pair(NamedTuple):
    a: Span
    b: Span
    relation: Relation


class _Passage(NamedTuple):
    """Two or more consecutive sentences of one document."""

    document: Span
    sentence_starts: list[int]

    def _second_start(self, first_length: int) -> int:
        return self.sentence_starts[
            bisect.bisect_left(self.sentence_starts, self.sentence_starts[0] + first_length)
        ]

    def shorten(self, a: int, b: int) -> tuple[int, int]:
        """The lengths, cut to what the passage holds in either order."""
        start, stop = self.sentence_starts[0], self.document[1]
        scale, longest = min(1, (stop - start) / (a + b)), self.sentence_starts[-1] - start
        a, b = (max(1, min(int(length * scale), longest)) for length in (a, b))
        b = min(b, stop - self._second_start(a))
        return min(a, stop - self._second_start(b)), b

    def cut(self, a: int, b: int, a_first: bool) -> tuple[Span, Span]:
        first, second = self.sentence_starts[0], self._second_start(a if a_first else b)
        a_start, b_start = (first, second) if a_first else (second, first)
        return (a_start, a_start + a), (b_start, b_start + b)


def _passage_around(split: Split, place: int, length: int) -> _Passage | None:
    start, stop = document = split.document_at(place)
    wanted = max(start, min(place - length // 2, stop - length - _ABOUT_A_SENTENCE))
    starts = split.sentence_starts(max(start, wanted - length), min(stop, wanted + 3 * length)).tolist()
    if len(starts) < 2:
        return None
    # The sentence after the place, as for the later side. The one around it would tend to be a long one.
    first = min(bisect.bisect_left(starts, wanted), len(starts) - 2)
    passage, least = _Passage(document, starts[first:]), min(_FEWEST_TOKENS, length // 4 or 1)
    return passage if passage.shorten(least, least) == (least, least) else None


def _passages(
    split: Split, length: int, is_allowed: Callable[[Span], bool], uniform: Iterator[float]
) -> Iterator[_Passage]:
    """A few passages from random places, in documents that are allowed."""
    for _ in range(_ATTEMPTS):
        passage = _passage_around(split, int(next(uniform) * split.num_tokens), length)
        if passage and is_allowed(passage.document):
            yield passage


def draw_pair(
    window: Window, length: int, classes: int, apart: bool, uniform: Iterator[float]
) -> Pair | None:
    """A pair of at most `length` tokens, or None where the text offers none.

    With `apart` the row also shows the window, so the pair comes from documents that are in neither the
    window nor its memory: word overlap with the reused part would give the label away. Otherwise the pair
    stands in for the window, and comes from its place.
    """

    def is_unseen(document: Span) -> bool:
        return not (apart and window.overlaps(*document))

    if apart:
        source = next(_passages(window.split, length, is_unseen, uniform), None)
    else:
        ((start, stop),) = window.spans
        sway = (next(uniform) - 0.5) * min(stop - start, 2 * _ABOUT_A_SENTENCE)  # other cuts in each epoch
        source = _passage_around(window.split, int((start + stop) / 2 + sway), length)
    if source is None:
        return None
    a = max(1, int(length * (_SMALLEST_SIDE + (1 - 2 * _SMALLEST_SIDE) * next(uniform))))
    fitted = source.shorten(a, length - a)

    # A second document limits the lengths whatever the label. Take the one that shortens the pair least.
    distractor, lengths = None, (0, 0)
    for passage in _passages(
        window.split, length, lambda it: it != source.document and is_unseen(it), uniform
    ):
        if sum(shortened := passage.shorten(*fitted)) > sum(lengths):
            distractor, lengths = passage, shortened
        if lengths == fitted:
            break
    if distractor is None:
        return None
    a, b = lengths
    if a + b < length:
        # The later side of a shortened pair would end where its document ends, and the earlier one would not.
        a, b = (max(1, side - 1 - int(next(uniform) * min(side / 2, _ABOUT_A_SENTENCE))) for side in lengths)

    relation = Relation(int(next(uniform) * classes))
    swapped = relation == Relation.PREVIOUS or (
        relation == Relation.RANDOM and classes > 2 and next(uniform) < 0.5
    )
    a_first = swapped == window.backward
    b_source = distractor if relation == Relation.RANDOM else source
    return Pair(source.cut(a, b, a_first)[0], b_source.cut(a, b, a_first)[1], relation)
