"""The terms that BM25 matches: stems where words are spaced, and characters and their pairs elsewhere."""

import collections
import functools
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping

import Stemmer

from structxl_jax.text.words import UNSPACED_SCRIPTS

NO_LANGUAGE = "none"
LANGUAGES = tuple(name for name in Stemmer.algorithms() if "porter" not in name)
_HANGUL = (0xAC00, 0xD7AF)  # it has spaces, but a word's endings are too many to match it whole
_LEAST_STOPWORD_SHARE = 0.05
_CHANCE_STOPWORDS = 3  # so many of a list may be frequent words of some other language


@functools.cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str], re.Pattern[str]]:
    """A word, an unspaced stretch, and one character of that. `re` takes a vowel sign for no letter."""
    marks = "".join(c for c in map(chr, range(0x300, 0x20000)) if unicodedata.category(c)[0] == "M")
    unspaced = "".join(f"{chr(low)}-{chr(high)}" for low, high in (*UNSPACED_SCRIPTS, _HANGUL))
    spaced, character = rf"[^\W_{unspaced}]", rf"(?=[{unspaced}])\w[{marks}]*"
    word = rf"{spaced}+(?:(?![\0-\x7f])[{marks}]+{spaced}*)*"
    return re.compile(word), re.compile(f"(?:{character})+"), re.compile(character)


def _folded(text: str) -> str:
    # The lower case of İ has a second dot.
    return unicodedata.normalize("NFKC", text).replace("İ", "i").replace("\xad", "").lower()


class Analyzer:
    def __init__(self, language: str, stopwords: Collection[str]) -> None:
        self._stopwords = frozenset(stopwords)
        self._stem = Stemmer.Stemmer(language, 0).stemWord if language in LANGUAGES else str
        self._term = functools.lru_cache(1 << 16)(self._term_of)

    def __call__(self, text: str) -> list[str]:
        word, stretch, character = _patterns()
        text = _folded(text)
        terms = list(filter(None, map(self._term, word.findall(text))))
        for found in () if text.isascii() else stretch.findall(text):
            terms += _with_pairs(character.findall(found))
        return terms

    def _term_of(self, word: str) -> str:
        """Empty for a word that is too common to tell documents apart."""
        return "" if word in self._stopwords else self._stem(word)


def _with_pairs(characters: list[str]) -> Iterator[str]:
    yield from characters
    yield from map("".join, itertools.pairwise(characters))


def language_of(texts: Iterable[str], stopwords: Mapping[str, Collection[str]]) -> str:
    """The one whose stopwords make up the most of these texts, if they make up enough."""
    counts = collections.Counter(itertools.chain.from_iterable(map(Analyzer(NO_LANGUAGE, ()), texts)))
    found = {
        language: sum(sorted(counts[word] for word in set(words))[:-_CHANCE_STOPWORDS])
        for language, words in stopwords.items()
    }
    best = max(found, key=found.__getitem__)
    return best if found[best] > _LEAST_STOPWORD_SHARE * counts.total() else NO_LANGUAGE
