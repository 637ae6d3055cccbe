"""Embedding and scoring SQuAD's questions and passages, of mixed length, beside sentence-transformers."""

import functools
import json
import logging
import random
from collections.abc import Callable
from typing import Any

import structxl_jax as sx
from races.turns import ROUNDS, Inputs, Side, Step

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_PAIRS = 256
_RANKED_TOKENS = 256  # where the `rank` config cuts a pair

Reader = Callable[[list[tuple[str, str]]], object]


def our_embedder() -> Reader:
    encoder = sx.load(EMBEDDER, dtype="float32")
    return lambda pairs: encoder.embed([text for pair in pairs for text in pair])


def peer_embedder() -> Reader:
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer(EMBEDDER)
    return lambda pairs: encoder.encode([text for pair in pairs for text in pair])


def our_ranker() -> Reader:
    logging.disable(logging.WARNING)  # of the cuts, in every round
    encoder = sx.load(RANKER, dtype="float32")
    return lambda pairs: encoder.predict([{"query": query, "text": text} for query, text in pairs])


def peer_ranker() -> Any:
    from sentence_transformers import CrossEncoder

    return CrossEncoder(RANKER, max_length=_RANKED_TOKENS).predict


def side(make: Callable[[], Reader]) -> Side:
    def steps(inputs: Inputs) -> list[Step]:
        articles = json.loads((inputs.data / "squad/dev-v1.1.json").read_bytes())["data"]
        pairs = [
            (paragraph["qas"][0]["question"], paragraph["context"])
            for each in articles
            for paragraph in each["paragraphs"]
        ]
        step = functools.partial(make(), random.Random(0).sample(pairs, _PAIRS))
        step()
        return [step] * ROUNDS

    return steps
