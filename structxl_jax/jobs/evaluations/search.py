"""`evaluate --config retrieve`: every method on the same queries, and how sure their differences are."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from structxl_jax.inference.text_encoder import TextEncoder
from structxl_jax.interop.load import load_model
from structxl_jax.interop.model import LoadedModel
from structxl_jax.jobs.evaluations.search_options import SearchOptions
from structxl_jax.jobs.evaluations.statistics import paired_interval
from structxl_jax.retrieval.bm25 import BM25
from structxl_jax.retrieval.corpus import Corpus, TooLarge
from structxl_jax.retrieval.dense import DenseModel
from structxl_jax.retrieval.reranker import Reranker
from structxl_jax.retrieval.searcher import METHODS, Ranking, Searcher
from structxl_jax.tasks import metrics
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.search import SearchSet, score_search
from structxl_jax.training.devices.placement import Placement

logger = logging.getLogger(__name__)

_BASELINE = "baseline "
_COMPARED = [("dense", "bm25"), ("hybrid", "bm25"), ("hybrid", "dense"), ("reranked", "hybrid")]


def score_methods(
    models: Sequence[LoadedModel],
    asked: SearchSet,
    options: SearchOptions,
    window: int | None,
    dtype: str,
    placement: Placement,
) -> dict[str, Any]:
    """Of a model, and perhaps of a baseline. The plain keys are those of one vector a document."""
    try:
        corpus = Corpus(asked.name, asked.corpus())
    except TooLarge as error:
        if options != SearchOptions():
            raise
        logger.info("%s So only the model's own vectors are scored.", error.cause)
        encoder = TextEncoder(models[0], window, None, dtype, placement)
        return score_search(encoder, models[0].embedder or Embedder(), asked)
    reranker = None
    if options.rerank:
        reranker = Reranker(load_model(options.rerank), options.rerank_depth, dtype, placement)
    bm25, by_query, has_long = BM25(corpus, options.language), dict[str, np.ndarray](), False
    for model, prefix in zip(models, ("", _BASELINE), strict=False):
        searcher = Searcher(corpus, DenseModel(model, window, dtype, placement), bm25)
        scored = _by_query(searcher, asked, None if prefix else reranker)
        by_query |= {prefix + method: scores for method, scores in scored.items()}
        has_long |= len(searcher.plain_index.vector_PD) > len(corpus)
    own = _means(by_query["truncated"])
    for name in [f"{_BASELINE}bm25", *(() if has_long else ("truncated", f"{_BASELINE}truncated"))]:
        by_query.pop(name, None)
    compared = [
        *_COMPARED,
        *((method, _BASELINE + method) for method in METHODS),
        ("hybrid", f"{_BASELINE}dense"),
    ]
    differences = {
        f"{first} - {second}": _differences(by_query[first] - by_query[second])
        for first, second in compared
        if {first, second} <= by_query.keys()
    }
    table = {
        "methods": {name: _means(scores) for name, scores in by_query.items()},
        "differences": differences,
    }
    return own | asked.counts | {"language": bm25.language} | table


def _by_query(searcher: Searcher, asked: SearchSet, reranker: Reranker | None) -> dict[str, np.ndarray]:
    """For each method, each query's metrics in percent."""
    ids, scores = searcher.corpus.ids, dict[str, list[Sequence[float]]]()
    wanted = set(asked.excluded_ids)
    places, done = {key: place for place, key in enumerate(ids) if key in wanted}, 0

    def scored(rankings: Sequence[Ranking], grades: Sequence[Mapping[Any, int]]) -> Iterator[Sequence[float]]:
        for (place_K, _), judged in zip(rankings, grades, strict=True):
            ranks = {ids[place]: rank for rank, place in enumerate(place_K[: metrics.SEARCH_DEPTH], 1)}
            yield metrics.query_metrics(metrics.relevant_ranks(judged, ranks))

    depth = max(metrics.SEARCH_DEPTH, reranker.depth if reranker else 0)
    for block in searcher.blocks(asked.queries):
        part = slice(done, done := done + len(block.texts))
        excluded = [*map(places.get, asked.excluded_ids[part])]
        rankings = {method: block.rankings(method, depth, excluded) for method in METHODS}
        if reranker:
            rankings["reranked"] = block.reranked(rankings["hybrid"], reranker)
        for method, ranked in rankings.items():
            scores.setdefault(method, []).extend(scored(ranked, asked.grades[part]))
    return {method: 100 * np.array(listed, float) for method, listed in scores.items()}


def _means(score_QM: np.ndarray) -> dict[str, Any]:
    return dict(zip(metrics.SEARCH_METRICS, score_QM.mean(axis=0).tolist(), strict=True))


def _differences(difference_QM: np.ndarray) -> dict[str, Any]:
    intervals = zip(metrics.SEARCH_METRICS, map(paired_interval, difference_QM.T), strict=True)
    return _means(difference_QM) | {f"{name}_interval": interval for name, interval in intervals}
