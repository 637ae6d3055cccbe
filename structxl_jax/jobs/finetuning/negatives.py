"""Mines hard negatives: for each query, the other training passages that the hybrid ranks highest."""

import json
import logging
from collections.abc import Iterator, Sequence

import numpy as np

from structxl_jax.config.schema import FinetuneConfig
from structxl_jax.data.labelled.examples import Document, Examples
from structxl_jax.files.paths import open_path
from structxl_jax.interop.model import LoadedModel
from structxl_jax.retrieval.corpus import Corpus
from structxl_jax.retrieval.dense import DenseModel
from structxl_jax.retrieval.searcher import Searcher
from structxl_jax.tasks.lexical import unit
from structxl_jax.tasks.search import best_of
from structxl_jax.training.devices import hosts
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.runs.stored_config import FORMAT_VERSION, peek

logger = logging.getLogger(__name__)

NEGATIVES = "negatives.json"  # in a run, so that it resumes with the same ones
_POOL = 20_000  # passages that are searched together, so that the time grows no faster than the set
_CHARACTERS = 2000  # of a passage, of which training reads only the start too
_MARGIN = 0.95  # a passage that scores more than this share of the right one's may be right too
_COPY = 0.95  # and so may one whose cosine with the right one is higher than this


def with_mined_negatives(
    train: Examples, model: LoadedModel | None, config: FinetuneConfig, placement: Placement, workdir: str
) -> tuple[Examples, dict[str, bytes]]:
    """The set, unless it has negatives or labels of its own; and the files that the run should keep."""
    if not config.task.mined_negatives or train.label_column or any(len(row.texts) > 2 for row in train.rows):
        return train, {}
    passages = list(dict.fromkeys(row.texts[1] for row in train.rows))
    stored = hosts.on_first_host(lambda: peek(open_path(workdir) / NEGATIVES, FORMAT_VERSION))
    if stored.get("data") != train.fingerprint:
        if not model:  # the run is of other data, which it will say
            return train, {}
        dense = DenseModel(model, None, config.train.dtype, placement, keeps=False)
        mined = mine([row.texts[:2] for row in train.rows], passages, dense, config.task.mined_negatives)
        mined = hosts.on_first_host(lambda: mined)  # other processors may round differently
        stored = {"format_version": FORMAT_VERSION, "data": train.fingerprint, "negatives": mined}
        logger.info(
            "Mined hard negatives for %s of %s pairs.", f"{sum(map(bool, mined)):,}", f"{len(mined):,}"
        )
    rows = [
        row._replace(texts=(*row.texts, *(passages[place] for place in places)))
        for row, places in zip(train.rows, stored["negatives"], strict=True)
    ]
    return train._replace(rows=rows), {NEGATIVES: json.dumps(stored).encode()}


def mine(
    pairs: Sequence[Sequence[str]], passages: Sequence[str], dense: DenseModel, count: int
) -> list[list[int]]:
    """For each pair of a query and its passage, the places of at most so many negatives."""
    places, answers = {text: place for place, text in enumerate(passages)}, dict[str, set[int]]()
    for query, passage in pairs:
        answers.setdefault(query, set()).add(places[passage])
    pools, mined = -(-len(passages) // _POOL), [list[int]() for _ in pairs]
    for pool in range(pools):
        corpus = Corpus(
            "the passages",
            (Document(n, "", text[:_CHARACTERS]) for n, text in enumerate(passages[pool::pools])),
        )
        members = [n for n, (_, passage) in enumerate(pairs) if places[passage] % pools == pool]
        searcher = Searcher(corpus, dense)
        vector_ND = unit(searcher.plain_index.vector_PD[searcher.plain_index.start_N[:-1]])
        for member, score_N in zip(members, _scores(searcher, [pairs[n][0] for n in members]), strict=True):
            query, passage = pairs[member]
            right_R = [place // pools for place in answers[query] if place % pools == pool]
            score_N[score_N >= _MARGIN * score_N[places[passage] // pools]] = -np.inf
            score_N[right_R + corpus.blank_places] = -np.inf
            best_K = best_of(score_N, corpus.order_N, 10 * count)
            is_copy_K = (vector_ND[best_K] @ vector_ND[right_R].T).max(axis=1) > _COPY
            mined[member] = (best_K[~is_copy_K][:count] * pools + pool).tolist()
    return mined


def _scores(searcher: Searcher, queries: Sequence[str]) -> Iterator[np.ndarray]:
    for block in searcher.blocks(queries, warns=False):
        yield from block.hybrid(word_weight=1)  # shared words are what makes a negative hard
