"""Scores any model's vectors: by how they rank a corpus for each query, or by how they order scored pairs."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from structxl_jax.data.labelled.beir import Collection
from structxl_jax.data.labelled.examples import Document, Examples
from structxl_jax.data.labelled.grades import judged_passages
from structxl_jax.data.labelled.prediction_files import read_hits
from structxl_jax.errors import InputError
from structxl_jax.tasks import metrics
from structxl_jax.tasks.embedder import Embedder, Role
from structxl_jax.tasks.frozen import FrozenEncoder

logger = logging.getLogger(__name__)

_QUERIES_AT_A_TIME = 1024

Compare = Callable[[np.ndarray, np.ndarray], np.ndarray]


class _Similarity(NamedTuple):
    each_with_each: Compare
    row_by_row: Compare


_DOT = _Similarity(lambda left, right: left @ right.T, lambda left, right: (left * right).sum(axis=1))
_SIMILARITIES = {
    "cosine": _DOT,  # of vectors of length 1
    "dot": _DOT,
    "euclidean": _Similarity(
        lambda left, right: -cdist(left, right), lambda left, right: -np.linalg.norm(left - right, axis=1)
    ),
    "manhattan": _Similarity(
        lambda left, right: -cdist(left, right, "cityblock"),
        lambda left, right: -abs(left - right).sum(axis=1),
    ),
}


class SearchSet(NamedTuple):
    name: str
    queries: list[str]
    grades: list[dict[Any, int]]  # for each query, by the passage's id
    corpus: Callable[[], Iterable[Document]]
    ids: Sequence[Any]  # of the passages: as in trec_eval, a tie goes to the later one
    counts: dict[str, int]
    excluded_ids: Sequence[str | None]  # for each query, the passage that it may not find

    @classmethod
    def of_table(cls, examples: Examples) -> "SearchSet":
        """Negatives, and passages with a grade of 0, only join the corpus."""
        corpus = dict.fromkeys(text for example in examples.rows for text in example.texts[1:])
        ids, judged = {text: number for number, text in enumerate(corpus)}, judged_passages(examples.rows)
        grades = [{ids[text]: grade for text, grade in by_text.items()} for by_text in judged.values()]
        counts = {"queries": len(judged), "passages": len(ids)}
        documents = [Document(number, "", text) for text, number in ids.items()]
        return cls(
            examples.name, list(judged), grades, documents.copy, range(len(ids)), counts, [None] * len(judged)
        )

    @classmethod
    def of_folder(cls, collection: Collection, queries: Sequence[str]) -> "SearchSet":
        ids = [document.id for document in collection.documents()]
        return cls(
            collection.name,
            [collection.queries[key] for key in queries],
            [collection.grades[key] for key in queries],
            collection.documents,
            ids,
            collection.counts(ids) | {"queries": len(queries)},
            [*map(collection.excluded_passage, queries)],
        )


def comparison(embedder: Embedder) -> Compare:
    """Of each query's vector with each passage's."""
    return _SIMILARITIES[embedder.similarity].each_with_each


def tie_order(ids: Sequence[Any]) -> np.ndarray:
    """Each id's place among the sorted ones."""
    return np.argsort(sorted(range(len(ids)), key=ids.__getitem__))


def score_search(encoder: FrozenEncoder, embedder: Embedder, search: SearchSet) -> dict[str, Any]:
    """Exact: every query meets every passage, a block of the corpus at a time."""
    query_QD = np.concatenate(list(_blocks(encoder, embedder, search.queries, embedder.queries)))
    blocks = _blocks(encoder, embedder, (document.text for document in search.corpus()), embedder.documents)
    order_N, compare = tie_order(search.ids), comparison(embedder)
    place_QK = best_passages(query_QD, blocks, order_N, metrics.SEARCH_DEPTH + 1, compare)
    hits = (
        [search.ids[place] for place in place_K if search.ids[place] != excluded][: metrics.SEARCH_DEPTH]
        for place_K, excluded in zip(place_QK.tolist(), search.excluded_ids, strict=True)
    )
    ranks = ({key: rank for rank, key in enumerate(ranked, 1)} for ranked in hits)
    return _percents(search.grades, ranks) | search.counts


def score_hits(name: str, collection: Collection) -> dict[str, Any]:
    """As `trec_eval -c` does: a judged query with no hit scores 0, so leaving out hard ones cannot pay."""
    hits, ids = read_hits(name, metrics.SEARCH_DEPTH), [document.id for document in collection.documents()]
    found = {query: hits.get(query, {}) for query in collection.grades}
    if set(ids).isdisjoint(passage for of_query in found.values() for passage in of_query):
        raise InputError(
            f"{name} finds no passage of the corpus for any query that {collection.name} judges. Give hits "
            "with the folder's ids, or choose the set with --config.data.split."
        )
    if lacking := [query for query, of_query in found.items() if not of_query]:
        message = "%s has no hit for the query %s. Each such query scores 0 (%s in all)."
        logger.warning(message, name, lacking[0], f"{len(lacking):,}")
    ranks = (_without(collection.excluded_passage(query), of_query) for query, of_query in found.items())
    counts = collection.counts(ids) | {"queries_without_hits": len(lacking)}
    return _percents(collection.grades.values(), ranks) | counts


def _without(passage: str | None, ranks: Mapping[str, float]) -> dict[str, float]:
    gone = ranks.get(passage or "", np.inf)
    return {key: rank - (rank > gone) for key, rank in ranks.items() if key != passage}


def _percents(grades: Iterable[Mapping[Any, int]], ranks: Iterable[Mapping[Any, float]]) -> dict[str, Any]:
    shares = metrics.search_metrics(map(metrics.relevant_ranks, grades, ranks))
    return {name: 100 * float(share) for name, share in shares.items()}


def _blocks(
    encoder: FrozenEncoder, embedder: Embedder, texts: Iterable[str], role: Role
) -> Iterable[np.ndarray]:
    return encoder.embed_blocks(texts, prompt=role, normalize=embedder.similarity == "cosine" or None)


def best_passages(
    query_QD: np.ndarray,
    blocks: Iterable[np.ndarray],
    order_N: np.ndarray,
    depth: int = metrics.SEARCH_DEPTH,
    compare: Compare = _DOT.each_with_each,
) -> np.ndarray:
    """For each query, the places of the best passages, from the best down."""
    parts = np.array_split(query_QD, -(-len(query_QD) // _QUERIES_AT_A_TIME))
    best, done = [np.zeros((len(part), 0), np.int64) for part in parts], 0
    for passage_BD in blocks:
        order_B, done = order_N[done : done + len(passage_BD)], done + len(passage_BD)
        for number, part in enumerate(parts):
            keys = np.concatenate([best[number], _ranking_keys(compare(part, passage_BD), order_B)], axis=1)
            first_kept = max(0, keys.shape[1] - depth)
            best[number] = np.partition(keys, first_kept, axis=1)[:, first_kept:].copy()
    return np.argsort(order_N)[np.sort(np.concatenate(best), axis=1)[:, ::-1] & 0xFFFFFFFF]


def best_of(score_N: np.ndarray, order_N: np.ndarray, depth: int) -> np.ndarray:
    """The places of the highest scores, in the order of `best_passages`. A score of -inf is left out."""
    floor = np.partition(score_N, -depth)[-depth] if depth < len(score_N) else -np.inf
    place_R = np.flatnonzero((score_N >= floor) & (score_N > -np.inf))
    return place_R[np.argsort(_ranking_keys(score_N[place_R], order_N[place_R]))[::-1][:depth]]


def rank_of(place: int, score_N: np.ndarray, order_N: np.ndarray) -> int:
    """Where `best_passages` would put this passage, counted from 1."""
    rival_R = np.flatnonzero(score_N >= score_N[place])
    keys = _ranking_keys(score_N[rival_R], order_N[rival_R])
    return 1 + int((keys > _ranking_keys(score_N[[place]], order_N[[place]])).sum())


def _ranking_keys(score_QN: np.ndarray, order_N: np.ndarray) -> np.ndarray:
    """Integers that sort as the float32 scores do. As in trec_eval, a tie goes to the higher `order_N`."""
    bits = score_QN.astype(np.float32).view(np.int32).astype(np.int64)
    return np.where(bits < 0, -(bits & 0x7FFFFFFF), bits) << 32 | order_N


def pair_similarities(encoder: FrozenEncoder, embedder: Embedder, examples: Examples) -> list[float]:
    texts = (text for example in examples.rows for text in example.texts)
    compare, similarities, rest = _SIMILARITIES[embedder.similarity].row_by_row, [], list[np.ndarray]()
    for block_BD in _blocks(encoder, embedder, texts, embedder.plain):
        vector_BD = np.concatenate([*rest, block_BD])  # a block may end between the texts of a pair
        paired = len(vector_BD) // 2 * 2
        similarities += compare(vector_BD[:paired:2], vector_BD[1:paired:2]).tolist()
        rest = [vector_BD[paired:]]
    return similarities
