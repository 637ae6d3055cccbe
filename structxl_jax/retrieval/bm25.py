"""BM25 over whole documents. bm25s computes the weights, with Lucene's formula."""

import array
import collections
import functools
import itertools
from collections.abc import Sequence

import numpy as np
import Stemmer

from structxl_jax.errors import InputError, suggest
from structxl_jax.retrieval.cache import Arrays, kept_arrays
from structxl_jax.retrieval.corpus import Corpus
from structxl_jax.text.terms import LANGUAGES, NO_LANGUAGE, Analyzer, language_of

AUTO = "auto"
_POSTINGS = ("indptr", "indices", "data")
_SAMPLED_DOCUMENTS, _SAMPLED_CHARACTERS = 500, 2000


def require_language(language: str) -> None:
    if language not in (known := (AUTO, NO_LANGUAGE, *LANGUAGES)):
        raise InputError(
            f"--language {language}: there is no stemmer of that name. {suggest(str(language), known)} "
            "Chinese, Japanese, Korean and Thai need none."
        )


@functools.cache
def _stopwords() -> dict[str, Sequence[str]]:
    from bm25s import stopwords  # importing bm25s starts JAX, which must first have found its hosts

    lists = {language: getattr(stopwords, f"STOPWORDS_{language.upper()}", ()) for language in LANGUAGES}
    return {language: words for language, words in lists.items() if words} | {
        "english": stopwords.STOPWORDS_EN
    }


class BM25:
    def __init__(self, corpus: Corpus, language: str = AUTO, keeps: bool = True) -> None:
        self._corpus, self.language = corpus, _detected(corpus) if language == AUTO else language
        self.terms = Analyzer(self.language, _stopwords().get(self.language, ()))
        version = f"{corpus.fingerprint} {self.language} {Stemmer.version()}"
        arrays = kept_arrays(corpus.name, version, self._index) if keeps else self._index()
        self._numbers = {term: n for n, term in enumerate(arrays["terms"].tobytes().decode().split("\n"))}
        # Each term's documents and its weights in them, one term after another.
        self._start_T, self._places, self._weights = (arrays[name] for name in _POSTINGS)
        self.mean_terms = len(self._places) / len(corpus)  # distinct ones, of a document

    def _index(self) -> Arrays:
        import bm25s

        numbers: dict[str, int] = collections.defaultdict(itertools.count(1).__next__, {"": 0})
        documents = [array.array("i", map(numbers.__getitem__, self.terms(d.text))) for d in self._corpus]
        with np.errstate(invalid="ignore"):  # the mean length is 0 where no document has a term
            index = bm25s.BM25(csc_backend="scipy").build_index_from_ids(
                list(numbers.values()), documents, show_progress=False
            )
        terms = np.frombuffer("\n".join(numbers).encode(), np.uint8)
        return {"terms": terms} | {name: index[name] for name in _POSTINGS}

    def scores(self, queries: Sequence[str]) -> np.ndarray:
        """As [B, N]."""
        score_BN = np.zeros((len(queries), len(self._corpus)), np.float32)
        for score_N, query in zip(score_BN, queries, strict=True):
            for number in filter(None, map(self._numbers.get, self.terms(query))):
                postings = slice(*self._start_T[number : number + 2])
                score_N[self._places[postings]] += self._weights[postings]
        return score_BN

    def coverage(self, query: str, texts: Sequence[str]) -> np.ndarray:
        """The share of the query's terms that each text has, where a rare term counts for more."""
        starts, weights = self._start_T, {}
        for term in self.terms(query):
            if number := self._numbers.get(term):
                weights[term] = np.log1p(len(self._corpus) / (starts[number + 1] - starts[number]))
        found = (set(self.terms(text)) for text in texts)
        covered = [sum(weight for term, weight in weights.items() if term in terms) for terms in found]
        return np.array(covered) / (sum(weights.values()) or 1)


def _detected(corpus: Corpus) -> str:
    places = range(0, len(corpus), -(-len(corpus) // _SAMPLED_DOCUMENTS))
    return language_of((corpus[place].text[:_SAMPLED_CHARACTERS] for place in places), _stopwords())
