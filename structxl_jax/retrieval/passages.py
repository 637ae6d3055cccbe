"""Cuts a long document into passages that a model reads whole."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from structxl_jax.data.labelled.examples import Document
from structxl_jax.text.tokenizer import Tokenizer

Span = tuple[int, int]  # characters of a document's text

_OVERLAP = 8  # a passage repeats this fraction of the one before it
_TITLE = 4  # and a title may take this fraction
_CHARACTERS_A_TOKEN = 8
_SPARE_TOKENS = 16  # the last ones of a text that was cut may be other than they are in the whole
_LONGEST_WORD = 30


@dataclass(frozen=True)
class Splitter:
    tokenizer: Tokenizer
    room: int  # tokens of a passage, with its title

    def spans(self, document: Document) -> list[Span]:
        return list(self._spans(document))

    def _spans(self, document: Document) -> Iterator[Span]:
        text, start, room = document.text, 0, self.room
        while len(offset_L2 := self._offsets(text, start, room)) > room:
            # Up to the word's end, which the model cuts off again, so that its pieces stay the same.
            stop = int(offset_L2[room - 1, 1])
            yield start, max(stop, text.find(" ", stop, stop + _LONGEST_WORD))
            following = max(int(offset_L2[room - room // _OVERLAP, 0]), start + 1)
            if not start:
                room -= len(self.tokenizer.encode([self._title(document)])[0])
                room = max(room, 1)
            start = text.rfind(" ", max(start + 1, following - _LONGEST_WORD), following) + 1 or following
        yield start, len(text)

    def text_of(self, document: Document, span: Span) -> str:
        """As a model reads it. The first passage begins with the title already."""
        passage = document.text[span[0] : span[1]]
        return f"{self._title(document)} {passage}".strip() if span[0] else passage

    def _title(self, document: Document) -> str:
        offset_L2, most = self._offsets(document.title, 0, self.room), self.room // _TITLE
        return document.title[: offset_L2[most, 0]].strip() if len(offset_L2) > most else document.title

    def _offsets(self, text: str, start: int, tokens: int) -> np.ndarray:
        """Of more than so many tokens from `start`, or of all that are left."""
        characters = _CHARACTERS_A_TOKEN * tokens
        while True:
            _, offset_L2 = self.tokenizer.encode_with_offsets(text[start : start + characters])
            if len(offset_L2) > tokens + _SPARE_TOKENS or start + characters >= len(text):
                return start + offset_L2
            characters *= 2
