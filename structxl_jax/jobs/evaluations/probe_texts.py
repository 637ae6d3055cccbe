"""The probes' sentences. They depend on the store alone, so every model gets the same ones."""

import itertools
from collections.abc import Iterator

import numpy as np

from structxl_jax.data.hashing import Draws, derive
from structxl_jax.data.objectives.word_order import shuffle
from structxl_jax.data.store import Split

TRIGRAM = 3
SHORTEST = 6  # tokens: anything shorter is a title
_PLACES_AN_EXAMPLE = 10  # tried, before the split is taken to hold no more
_LOOK_AHEAD = 1024  # tokens


def _consecutive(split: Split, count: int, wanted: int) -> Iterator[list[np.ndarray]]:
    """`count` consecutive sentences from each of several seeded places. None is in two of the results."""
    taken: set[int] = set()
    for place in derive("probes", count, np.arange(_PLACES_AN_EXAMPLE * wanted)).tolist():
        start = place % split.num_tokens  # the sentence around it would tend to be a long one
        _, end = split.document_at(start)
        stop = min(end, start + _LOOK_AHEAD)
        bounds = [*split.sentence_starts(start, stop).tolist(), *[end] * (stop == end)][: count + 1]
        if len(bounds) > count and taken.isdisjoint(bounds[:count]) and min(np.diff(bounds)) >= SHORTEST:
            taken.update(bounds[:count])
            yield [split.tokens(*span).astype(np.int32) for span in itertools.pairwise(bounds)]


def sentences(split: Split, wanted: int, longest: int) -> list[np.ndarray]:
    fitting = (sentence for (sentence,) in _consecutive(split, 1, wanted) if len(sentence) <= longest)
    return list(itertools.islice(fitting, wanted))


def pairs(split: Split, wanted: int, longest: int) -> list[list[np.ndarray]]:
    """Every other pair is swapped, from the second on. Each sentence is cut to half of `longest`."""
    found = itertools.islice(_consecutive(split, 2, wanted), wanted)
    return [
        [sentence[: longest // 2] for sentence in pair[:: -1 if index % 2 else 1]]
        for index, pair in enumerate(found)
    ]


def cloze_position(index: int, sentence: np.ndarray) -> int:
    return derive("cloze", index).item() % len(sentence)


def with_a_shuffled_trigram(index: int, sentence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The changed sentence and the trigram's positions. Equal tokens may leave it as it was."""
    position_G = derive("trigram", index).item() % (len(sentence) - TRIGRAM + 1) + np.arange(TRIGRAM)
    draws = Draws(derive("order", index))
    return shuffle(sentence[None], position_G[None, None], np.ones((1, 1), bool), draws)[0], position_G
