"""Ranks a corpus for queries, by any of the methods. `search`, `evaluate` and mining all go through here."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from structxl_jax.retrieval.bm25 import AUTO, BM25
from structxl_jax.retrieval.corpus import Corpus
from structxl_jax.retrieval.dense import DenseIndex, DenseModel
from structxl_jax.retrieval.passages import Span
from structxl_jax.retrieval.reranker import Reranker
from structxl_jax.tasks.search import best_of
from structxl_jax.text.sentences import cut_to_length

_SCORES_AT_A_TIME, _MOST_QUERIES = 1 << 22, 256
_FULL_DOCUMENT = 50  # distinct terms. Among shorter texts, shared words are more often chance.
_PASSAGE_CHARACTERS = 1000  # where there is no model to count tokens


class Ranking(NamedTuple):
    place_K: np.ndarray  # of documents in the corpus, from the best down
    score_K: np.ndarray


class Searcher:
    """Each index is made when a method first needs it."""

    def __init__(self, corpus: Corpus, model: DenseModel | None, bm25: BM25 | None = None) -> None:
        self.corpus, self._model, self.bm25 = corpus, model, bm25 or BM25(corpus, AUTO, keeps=False)

    @property
    def model(self) -> DenseModel:
        assert self._model
        return self._model

    @functools.cached_property
    def plain_index(self) -> DenseIndex:
        return self.model.index(self.corpus)

    @functools.cached_property
    def adapted_index(self) -> DenseIndex:
        return self.model.adapted_index(self.corpus, self.plain_index)

    def blocks(self, queries: Sequence[str], warns: bool = True) -> Iterator["Queries"]:
        vector_QD, rows = None, len(self.corpus)
        if self._model:
            rows = len(self.plain_index.vector_PD)
            vector_QD = self.model.vectors(queries, self.model.embedder.queries, warns)
        size = min(max(1, _SCORES_AT_A_TIME // rows), _MOST_QUERIES)
        for start in range(0, len(queries), size):
            part = slice(start, start + size)
            yield Queries(self, queries[part], None if vector_QD is None else vector_QD[part])


class Queries:
    """A block of them, with each method's scores as [B, N]. A document that is no hit scores -inf."""

    def __init__(self, searcher: Searcher, texts: Sequence[str], vector_BD: np.ndarray | None) -> None:
        self._searcher, self.texts, self._vector_BD = searcher, texts, vector_BD

    @functools.cached_property
    def _bm25_BN(self) -> np.ndarray:
        return self._searcher.bm25.scores(self.texts)

    @functools.cached_property
    def _plain_BP(self) -> np.ndarray:
        index = self._searcher.plain_index
        assert self._vector_BD is not None
        return index.compare(self._vector_BD, index.vector_PD).astype(np.float32, copy=False)

    @functools.cached_property
    def _scaled_BP(self) -> np.ndarray:
        return _min_max(self._plain_BP)

    @functools.cached_property
    def _dense_BP(self) -> np.ndarray:
        if not (model := self._searcher.model).lexical:
            return self._plain_BP
        assert self._vector_BD is not None
        vector_BD = model.adapted(self._vector_BD, self.texts, model.embedder.queries)
        return vector_BD @ self._searcher.adapted_index.vector_PD.T

    def _best_passages(self, score_BP: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(score_BP, self._searcher.plain_index.start_N[:-1], axis=1)

    def bm25(self) -> np.ndarray:
        return np.where(self._bm25_BN > 0, self._bm25_BN, -np.inf)

    def truncated(self) -> np.ndarray:
        return self._dense_BP[:, self._searcher.plain_index.start_N[:-1]]

    def dense(self) -> np.ndarray:
        return self._best_passages(self._dense_BP)

    def hybrid(self, word_weight: float | None = None) -> np.ndarray:
        """Lexical vectors stand in for BM25, so with them this would count the words twice."""
        word_weight = word_weight or min(1, self._searcher.bm25.mean_terms / _FULL_DOCUMENT)
        return word_weight * _min_max(self._bm25_BN) + _min_max(self._best_passages(self._plain_BP))

    def rankings(self, method: str, depth: int, excluded: Sequence[int | None] = ()) -> list[Ranking]:
        """`excluded` has for each query the place of a document that it may not find, or None."""
        score_BN, corpus = METHODS[method](self), self._searcher.corpus
        score_BN[:, corpus.blank_places] = -np.inf
        for row, place in enumerate(excluded):
            if place is not None:
                score_BN[row, place] = -np.inf
        places = [best_of(score_N, corpus.order_N, depth) for score_N in score_BN]
        return [Ranking(place_K, score_N[place_K]) for place_K, score_N in zip(places, score_BN, strict=True)]

    def passage(self, row: int, place: int) -> Span:
        """The part of a document that suits a query best, by its vector and by its words."""
        searcher, text = self._searcher, self._searcher.corpus[place].text
        if self._vector_BD is None:
            ends = np.cumsum([0, *map(len, cut_to_length(text, _PASSAGE_CHARACTERS))])
            span_P2, score_P = np.stack([ends[:-1], ends[1:]], axis=1), np.zeros(len(ends) - 1)
        else:
            rows = searcher.plain_index.rows(place)
            span_P2, score_P = searcher.plain_index.span_P2[rows], self._scaled_BP[row, rows]
        if len(span_P2) > 1:
            score_P = score_P + searcher.bm25.coverage(self.texts[row], [text[a:b] for a, b in span_P2])
        start, stop = span_P2[score_P.argmax()].tolist()
        return start, stop

    def reranked(self, rankings: Sequence[Ranking], reranker: Reranker) -> list[Ranking]:
        """A small cross-encoder alone often ranks worse than the first stage, so their scores are added."""
        searcher, tops = self._searcher, [place_K[: reranker.depth].tolist() for place_K, _ in rankings]

        def read(row: int, place: int) -> str:
            document, (start, stop) = searcher.corpus[place], self.passage(row, place)
            if self._vector_BD is None:
                return document.text[start:stop]
            return searcher.model.splitter.text_of(document, (start, stop))

        pairs = [(self.texts[row], read(row, place)) for row, top in enumerate(tops) for place in top]
        if not pairs:
            return list(rankings)
        logits, reranked = np.split(reranker.scores(pairs), np.cumsum([*map(len, tops)])[:-1]), []
        for (place_K, first_K), logit_R in zip(rankings, logits, strict=True):
            score_K, count = first_K.copy(), len(logit_R)
            if count:  # they stay above the rest
                score_K[:count] = 1 + first_K[count - 1] + _min_max(first_K[:count]) + _min_max(logit_R)
            order_K = best_of(score_K, searcher.corpus.order_N[place_K], len(place_K))
            reranked.append(Ranking(place_K[order_K], score_K[order_K]))
        return reranked


METHODS: dict[str, Callable[[Queries], np.ndarray]] = {
    "bm25": Queries.bm25,
    "truncated": Queries.truncated,
    "dense": Queries.dense,
    "hybrid": Queries.hybrid,
}


def _min_max(scores: np.ndarray) -> np.ndarray:
    """From 0 to 1 along the last axis, or 0 where all are equal."""
    spread = np.ptp(scores, axis=-1, keepdims=True)
    return (scores - scores.min(axis=-1, keepdims=True)) / np.where(spread > 0, spread, 1)
