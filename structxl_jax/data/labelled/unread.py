"""Tells whether a column that is left unread looks like a text or a label that a model should get."""

import re
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from structxl_jax.files.names import plain_name, words_in

_FEWEST_WORDS = 5
# Scripts without spaces have about two characters to the word. Keywords come in shorter runs.
_UNSPACED_RUN = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+")
_DERIVED = re.compile(
    r"(clean|pars|lemma|stem|token|lower|norm|(pre)?process|orig|strip)\w*|raw|binary|html|plain|full"
)
_WORD = re.compile(r"(?<!\S)\W?[^\W\d_]{2}")


def is_among(name: str, usual: Iterable[str]) -> bool:
    """Also with a number after it, as `label2`, or as pandas renames a second `text`."""
    return plain_name(name).rstrip("0123456789") in map(plain_name, usual)


def is_prose(cells: Sequence[Any]) -> bool:
    """Sentences that differ from row to row, unlike a source's name."""
    texts = [cell[:1000] for cell in cells if isinstance(cell, str) and cell.lstrip()[:1] not in "[{"]
    if not texts or 2 * len(texts) <= len(cells) or 2 * len(set(texts)) <= len(texts):
        return False
    return statistics.median(map(_word_count, texts)) >= _FEWEST_WORDS


def _word_count(text: str) -> float:
    return max([len(_WORD.findall(text)), *(len(run) / 2 for run in _UNSPACED_RUN.findall(text))])


def is_derived(name: str, read: Iterable[str]) -> bool:
    """As `sentence1_parse` or `clean_text` is, from a column that is read. `reply_text` is another text."""
    words = words_in(name)
    kept = [word for word in words if not _DERIVED.fullmatch(word)]
    return len(kept) < len(words) and kept in map(words_in, read)


def says_the_same(cells: Sequence[Any], others: Sequence[Any]) -> bool:
    """As a class's number and its name do."""
    pairs = set(zip(map(str, cells), map(str, others), strict=True))
    return all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True)) and (
        len(pairs) < len(cells) or all(left == right for left, right in pairs)
    )
