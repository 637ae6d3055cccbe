"""Gives a document's sentences back the spaces between them, which a byte-level vocabulary encodes."""

import re
from collections.abc import Iterator, Sequence

from structxl_jax.text.words import is_unspaced

_CJK_SENTENCE_END = re.compile(r"[。！？][”’」』）]*$")


def with_gaps(paragraphs: Sequence[str], sentences: Sequence[Sequence[str]]) -> Iterator[str]:
    """The sentences with the spaces before them, which byte-level BPE encodes. A line break is a space."""
    for previous, paragraph, its_sentences in zip(["", *paragraphs], paragraphs, sentences, strict=False):
        text, start = _gap_between(previous, paragraph) + paragraph, 0
        for sentence in its_sentences:
            stop = text.index(sentence, start) + len(sentence)
            yield text[start:stop]
            start = stop


def _gap_between(previous: str, paragraph: str) -> str:
    if not previous or _CJK_SENTENCE_END.search(previous[-8:]):
        return ""
    return "" if is_unspaced(previous[-1]) and is_unspaced(paragraph[0]) else " "
