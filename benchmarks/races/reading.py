"""Embedding and scoring SQuAD's questions and passages, of mixed length, beside the serving tools."""

import functools
import json
import logging
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

import structxl_jax as sx
from races import onnx_peer
from races.turns import ROUNDS, Inputs, Side, Step

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
PUBLISHED_ONNX = "Xenova/all-MiniLM-L6-v2"
_PAIRS, _QUERIES, _EMBEDDED_TOKENS = 256, 100, 256
_RANKED_TOKENS = 256  # where the `rank` config cuts a pair

Pairs = list[tuple[str, str]]
Reader = Callable[[Any], object]  # of one call's texts or pairs


def our_embedder() -> Reader:
    logging.disable(logging.WARNING)  # of the cuts, in every round
    return sx.load(EMBEDDER, dtype="float32").embed


def peer_embedder() -> Reader:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(EMBEDDER).encode


def published_file(name: str) -> Reader:
    files = hf_hub_download(PUBLISHED_ONNX, f"onnx/{name}"), hf_hub_download(EMBEDDER, "tokenizer.json")
    return onnx_peer.served(*files, _EMBEDDED_TOKENS)


def our_file(name: str) -> Reader:
    with tempfile.TemporaryDirectory() as folder:
        # In another process, so that this one is as the published file's: without JAX's threads.
        words = ["export", "--model", EMBEDDER, "--out", folder, "--int8" if "int8" in name else "--onnx"]
        subprocess.run([Path(sys.executable).with_name("structxl"), *words], check=True)
        return onnx_peer.served(Path(folder, "onnx", name), Path(folder, "tokenizer.json"), _EMBEDDED_TOKENS)


EMBEDDERS: dict[str, Callable[[], Reader]] = {
    "ours": our_embedder,
    "sentence-transformers": peer_embedder,
    "ONNX Runtime": functools.partial(published_file, "model.onnx"),
    "our ONNX file": functools.partial(our_file, "model.onnx"),
    "ONNX Runtime int8": functools.partial(published_file, "model_quantized.onnx"),
    "our int8 file": functools.partial(our_file, "model_int8.onnx"),
}


def our_ranker() -> Reader:
    logging.disable(logging.WARNING)
    encoder = sx.load(RANKER, dtype="float32")
    return lambda pairs: encoder.predict([{"query": query, "text": text} for query, text in pairs])


def peer_ranker() -> Any:
    from sentence_transformers import CrossEncoder

    return CrossEncoder(RANKER, max_length=_RANKED_TOKENS).predict


def as_pairs(pairs: Pairs) -> list[Any]:
    return [pairs]


def as_mixed_texts(pairs: Pairs) -> list[Any]:
    return [[text for pair in pairs for text in pair]]


def as_single_queries(pairs: Pairs) -> list[Any]:
    return [[query] for query, _ in pairs[:_QUERIES]]


def call_each(reader: Reader, calls: Iterable[Any]) -> None:
    for call in calls:
        reader(call)


def side(make: Callable[[], Reader], calls: Callable[[Pairs], list[Any]]) -> Side:
    def steps(inputs: Inputs) -> list[Step]:
        articles = json.loads((inputs.data / "squad/dev-v1.1.json").read_bytes())["data"]
        pairs = [
            (paragraph["qas"][0]["question"], paragraph["context"])
            for each in articles
            for paragraph in each["paragraphs"]
        ]
        step = functools.partial(call_each, make(), calls(random.Random(0).sample(pairs, _PAIRS)))
        step()
        return [step] * ROUNDS

    return steps
