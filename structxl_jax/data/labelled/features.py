"""Lays examples out as rows of tokens: whole, in windows, or cut and counted."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from structxl_jax.config.schema import LabelledDataConfig, ModelConfig
from structxl_jax.data.labelled.examples import Example
from structxl_jax.errors import InputError
from structxl_jax.text.templates import Row, Template
from structxl_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_CHARACTERS_AT_A_TIME = 1 << 18


class Feature(NamedTuple):
    """What the model reads at once: an example, or one window of its passage."""

    example: int
    rows: tuple[Row, ...]  # one, or one for each option
    target: ArrayLike  # a vector, which a batch pads with zeros: a class, say, or an answer's two ends
    passage: tuple[int, int] = (0, 0)  # the positions that the head reads, such as where an answer may lie
    offset_L2: np.ndarray | None = None  # each passage token's characters
    window: int = 0  # where a row is longer, it is whole windows of this length, which are read apart
    is_alternative: bool = False  # in training it takes turns with those before it, an epoch each

    @property
    def length(self) -> int:
        return max(len(row.token_L) for row in self.rows)

    @property
    def windows(self) -> int:
        return math.ceil(self.length / self.window) if self.window else 1

    def with_windows(self, chosen: slice) -> "Feature":
        """Only some of its windows. An option that has none of them is an empty row."""

        def part(values_L: np.ndarray) -> np.ndarray:
            starts = range(0, len(values_L), self.window)[chosen]
            return np.concatenate([values_L[:0], *(values_L[at : at + self.window] for at in starts)])

        return self._replace(rows=tuple(Row(*map(part, row)) for row in self.rows)) if self.window else self


@dataclass
class Cuts:
    """Counts what truncation loses."""

    examples: int = 0
    cut_examples: int = 0
    tokens: int = 0
    cut_tokens: int = 0

    def add(self, tokens: int, kept: int) -> None:
        self.examples, self.cut_examples = self.examples + 1, self.cut_examples + (kept < tokens)
        self.tokens, self.cut_tokens = self.tokens + tokens, self.cut_tokens + tokens - kept

    def __iadd__(self, other: "Cuts") -> "Cuts":
        vars(self).update({name: count + getattr(other, name) for name, count in vars(self).items()})
        return self

    @property
    def shares(self) -> dict[str, float]:
        """In percent."""
        return {
            "cut_examples": 100 * self.cut_examples / max(self.examples, 1),
            "cut_tokens": 100 * self.cut_tokens / max(self.tokens, 1),
        }

    def warn(self, name: str, cure: str) -> None:
        if self.cut_examples:
            message = "%s: %.3g%% of the examples are cut, which loses %.3g%% of the tokens. %s"
            logger.warning(message, name, *self.shares.values(), cure)


class FeatureSet(NamedTuple):
    examples: Sequence[Example]
    features: list[Feature]
    cuts: Cuts


def cut_longest_first(segments: Sequence[Sequence[int]], room: int) -> list[Sequence[int]]:
    kept = list(segments)
    for done, index in enumerate(sorted(range(len(kept)), key=lambda index: len(kept[index]))):
        kept[index] = kept[index][: room // (len(kept) - done)]
        room -= len(kept[index])
    return kept


def overlapping_windows(segments: Sequence[Sequence[int]], room: int) -> list[list[Sequence[int]]]:
    """The fewest windows that hold every token. A text that fits its share is whole in each.

    If there are several, each fills the room exactly, so a longer text's stretches overlap a little.
    """
    shares = [len(kept) for kept in cut_longest_first(segments, room)]
    count = max(
        math.ceil(len(segment) / share) if share else 1
        for segment, share in zip(segments, shares, strict=True)
    )

    def stretch(segment: Sequence[int], share: int, number: int) -> Sequence[int]:
        start = (len(segment) - share) * number // max(count - 1, 1)
        return segment[start : start + share]

    return [
        [stretch(*pair, number) for pair in zip(segments, shares, strict=True)] for number in range(count)
    ]


def sequence_features(
    examples: Sequence[Example],
    texts_of: Callable[[Example], Sequence[Sequence[str]]],
    targets: Sequence[ArrayLike] | np.ndarray,
    tokenizer: Tokenizer,
    model: ModelConfig,
    data: LabelledDataConfig,
) -> tuple[list[Feature], Cuts]:
    """One feature an example. `texts_of` gives the texts of each of its rows."""
    features, cuts, template = [], Cuts(), tokenizer.template_for(model)
    length, long_text = data.length, data.long_text
    for index, whole in enumerate(encoded_texts(map(texts_of, examples), tokenizer)):
        rows, tokens, kept = [], 0, 0
        for segments in whole:
            room, size = (
                _room(len(segments), template, model, length, examples[index]),
                sum(map(len, segments)),
            )
            tokens, kept = tokens + size, kept + (min(size, room) if long_text == "cut" else size)
            if size <= room:
                rows.append(template.lay_out(segments, tokenizer.special))
            elif long_text == "windows":
                parts = [
                    template.lay_out(window, tokenizer.special)
                    for window in overlapping_windows(segments, room)
                ]
                rows.append(Row(*map(np.concatenate, zip(*parts, strict=True))))
            elif long_text == "memory":
                rows.append(_with_cls_in_each_window(template.lay_out(segments, tokenizer.special), length))
            else:
                rows.append(template.lay_out(cut_longest_first(segments, room), tokenizer.special))
        cuts.add(tokens, kept)
        features.append(Feature(index, tuple(rows), targets[index], window=length * (long_text == "windows")))
    return features, cuts


def encoded_texts(
    examples: Iterator[Sequence[Sequence[str]]], tokenizer: Tokenizer
) -> Iterator[list[list[list[int]]]]:
    """The ids of each text of each example's rows. A tokenizer needs far more memory than its texts do."""
    while True:
        chunk, characters = [], 0
        for laid_out in examples:
            chunk.append(laid_out)
            characters += sum(len(text) + 1 for row in laid_out for text in row)
            if characters >= _CHARACTERS_AT_A_TIME:
                break
        if not chunk:
            return
        distinct = list({text: None for laid_out in chunk for row in laid_out for text in row})
        ids = dict(zip(distinct, tokenizer.encode(distinct), strict=True))
        yield from ([[ids[text] for text in row] for row in laid_out] for laid_out in chunk)


def _room(texts: int, template: Template, model: ModelConfig, length: int, example: Example) -> int:
    """How many tokens of text a row of that many texts holds."""
    if model.traits.embeds_segments and template.numbers_segments and texts > model.segment_types:
        raise InputError(
            f"{example.place}: {texts} texts, but this model has only {model.segment_types} "
            "segments. Name fewer in --config.data.text_columns, or start from an XLNet."
        )
    room = length - template.markers(texts)
    if room < texts:
        raise InputError(f"config: data.length ({length}) has no room for {texts} texts. Raise it.")
    return room


def _with_cls_in_each_window(row: Row, length: int) -> Row:
    """A row that is read through memory: every `length` tokens end in a CLS, as the last ones do."""
    places = np.arange(length - 1, len(row.token_L) - 1, length - 1)
    return Row(*(np.insert(values, places, values[-1]) for values in row)) if len(places) else row
