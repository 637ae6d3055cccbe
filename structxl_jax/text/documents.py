"""A document of a corpus, and how its lines become paragraphs."""

import enum
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from structxl_jax.text.words import is_unspaced

SENTENCE_END = re.compile(r"[.!?…。！？।॥؟۔።။។།]['\"”’»」』)\]]*(?: |$|(?<=[。！？]))")
_ENDS_SENTENCE = re.compile(SENTENCE_END.pattern + "$")
_WRAP_WIDTHS = range(20, 161)
_USUAL_WRAP_WIDTHS = range(50, 101)


class Lines(enum.Enum):
    """What one line of a document is."""

    SENTENCES = enum.auto()
    PARAGRAPHS = enum.auto()
    WRAPPED = enum.auto()
    UNKNOWN = enum.auto()  # Paragraphs, unless this document looks hard-wrapped.


class Document(NamedTuple):
    text: str
    lines: Lines = Lines.UNKNOWN

    def paragraphs(self) -> list[str]:
        """The paragraphs and headings, with white space collapsed. No sentence spans two of them."""
        lines = [collapse_spaces(line) for line in self.text.split("\n")]
        if len(lines) > 1 and self.lines in (Lines.WRAPPED, Lines.UNKNOWN):
            return _unwrap(lines, self.lines is Lines.WRAPPED or looks_wrapped(lines))
        return [line for line in lines if line]


def collapse_spaces(text: str) -> str:
    # Of all white space only the plain space is printable, and most text needs no more than this check.
    return text.strip() if "  " not in text and text.isprintable() else " ".join(text.split())


def ends_sentence(line: str) -> bool:
    return bool(_ENDS_SENTENCE.search(line[-8:]))


def _wrap_width(lines: Sequence[str]) -> int:
    lengths = sorted(len(line) for line in lines if line)
    return lengths[len(lengths) * 9 // 10] if lengths else 0


def looks_wrapped(lines: Sequence[str]) -> bool:
    """Whether most lines that another line follows reach the margin in the middle of a sentence."""
    width = _wrap_width(lines)
    if width not in _WRAP_WIDTHS:
        return False
    inner = [line for line, following in itertools.pairwise(lines) if line and following]
    broken = sum(len(line) > 0.7 * width and not ends_sentence(line) for line in inner)
    # Lines with no full stop among them are a list, or sentences stripped of their punctuation.
    has_sentences = sum(bool(SENTENCE_END.search(line)) for line in lines) * 20 >= len(inner)
    return broken >= 2 and 2 * broken > len(inner) and has_sentences


def _unwrap(lines: Sequence[str], wrapped: bool) -> list[str]:
    """Joins hard-wrapped lines. Unless the text is `wrapped`, only those that break in mid-sentence."""
    width = _wrap_width(lines) if wrapped else 0
    paragraphs: list[list[str]] = []
    for previous, line in itertools.pairwise(["", *lines]):
        if not line:
            continue
        if wrapped:
            # After a heading or a paragraph's last line, the next word would have fitted with room to spare.
            first_word = "" if is_unspaced(line[0]) else line.partition(" ")[0]
            continues = line[0].islower() or len(previous) + len(first_word) > 0.6 * width
        else:
            continues = line[0].islower() and len(previous) in _USUAL_WRAP_WIDTHS
            continues = continues and not ends_sentence(previous)
        if previous and continues:
            paragraphs[-1] += (_separator(previous, line), line)
        else:
            paragraphs.append([line])
    return ["".join(parts) for parts in paragraphs]


def _separator(previous: str, line: str) -> str:
    broken_at_hyphen = previous.endswith("-") and previous[-2:-1].isalpha()
    edges = previous[-1] + line[0]
    inside_unspaced_text = not any(map(str.isascii, edges)) and any(
        map(is_unspaced, previous[-2:] + line[:2])
    )
    return "" if broken_at_hyphen or inside_unspaced_text else " "
