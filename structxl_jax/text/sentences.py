"""Splits a paragraph into sentences, in any script and in linear time."""

import re
from collections.abc import Iterator, Sequence

import sentencex

from structxl_jax.text.words import is_unspaced

MAX_SENTENCE_CHARACTERS = 4096
# sentencex takes quadratic time on some sequences of quotes, so it sees a long paragraph a window at a time.
_WINDOW = 2 * MAX_SENTENCE_CHARACTERS
# Sentence ends that sentencex does not know.
_OTHER_ENDS = re.compile(
    r"(?<=[。！？])(?=[0-9A-Za-z])"  # Chinese or Japanese that goes on with a year or a name
    r"|(?<=[།។]) (?![།។])"  # Tibetan and Khmer
    # Thai and Lao end a sentence with a space, which also separates the short items of a list.
    r"|(?<=[\u0e01-\u0eff]{20}) (?=[\u0e01-\u0e45\u0e81-\u0ec4])"
)
_HAS_OTHER_ENDS = re.compile(r"[。！？།។\u0e01-\u0eff]")
_QUOTES = "\"'`‘’‚‛“”„‟«»‹›「」『』"
_QUOTATION_MARK = re.compile(rf"[{_QUOTES}](?!(?<=\w['’])\w)")  # not an apostrophe
# What belongs to a sentence after its stop. French sets » apart, and Chinese puts no space at all.
_CLOSING_MARKS = re.compile(rf"[{_QUOTES}]*+(?: [»›](?= ))*+ |(?<=[。！？])[\"’”」』]*")

_CJK_SENTENCE_END = re.compile(r"[。！？][”’」』）]*$")


def split_sentences(paragraph: str, language: str = "en") -> list[str]:
    """The sentences of a paragraph with single spaces. `language` chooses the known abbreviations."""
    sentences: list[str] = []
    start = 0
    while start + _WINDOW < len(paragraph):
        *whole, last = _segment(paragraph[start : start + _WINDOW], language)
        # The window cut the last sentence short, so the next window begins with it.
        whole = whole or [last[: _cut_point(last, 0)]]
        sentences += whole
        start += sum(map(len, whole))
    sentences += _segment(paragraph[start:], language)
    if not paragraph.isascii() and _HAS_OTHER_ENDS.search(paragraph):
        sentences = [part for sentence in sentences for part in _OTHER_ENDS.split(sentence)]
    if len(paragraph) > MAX_SENTENCE_CHARACTERS:
        sentences = [part for sentence in sentences for part in cut_to_length(sentence)]
    return list(filter(None, map(str.strip, sentences)))


def cut_to_length(text: str, limit: int = MAX_SENTENCE_CHARACTERS) -> Iterator[str]:
    """Parts of at most `limit` characters, cut at spaces where there are any."""
    start = 0
    while len(text) - start > limit:
        stop = _cut_point(text, start, limit)
        yield text[start:stop]
        start = stop
    yield text[start:]


def _cut_point(text: str, start: int, limit: int = MAX_SENTENCE_CHARACTERS) -> int:
    return text.rfind(" ", start + limit // 2, start + limit) + 1 or start + limit


def _segment(text: str, language: str) -> list[str]:
    """Sentences with their spaces, so that joining them gives the text."""
    parts = _segment_outside_quotes(text, language)
    return [sentence for part in parts for sentence in _segment_inside_quotes(part, language)]


def _segment_inside_quotes(text: str, language: str) -> Iterator[str]:
    """sentencex keeps a quotation whole, so it is shown the text again with spaces for the marks."""
    unmarked, marks = _QUOTATION_MARK.subn(" ", text)
    start = seen = 0
    for part in _segment_outside_quotes(unmarked.rstrip(), language)[:-1] if marks else ():
        closing = _CLOSING_MARKS.match(text, seen + len(part.rstrip()))
        seen += len(part)
        if part.strip() and closing and not (closing[0].strip() and _continues_sentence(text[closing.end()])):
            yield text[start : closing.end()]
            start = closing.end()
    yield text[start:]


def _continues_sentence(character: str) -> bool:
    """Whether the sentence continues after a closing quotation mark, as in `"Why?" she asked`."""
    return character.islower() or character in ".,;:-–—"


def _segment_outside_quotes(text: str, language: str) -> list[str]:
    parts = sentencex.segment(language, text)
    if sum(map(len, parts)) != len(text):
        return [text]  # Better one long sentence than lost text.
    sentences = parts[:1]
    for part in parts[1:]:
        last = sentences[-1][-1:]
        if last == " " or part[:1] == " " or is_unspaced(part[:1] or " ") or last in "。！？」』":
            sentences.append(part)
        else:
            # Inside a word, as in `os.Path`: a cut here would put a space into the tokens.
            sentences[-1] += part
    return sentences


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
