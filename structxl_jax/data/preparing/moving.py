"""Writes shards again with some of their documents on the other side."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from structxl_jax.data.store import SPLITS, Split
from structxl_jax.data.store_writer import ShardWriter, TokenizedDocuments, token_dtype
from structxl_jax.text.tokenizer import Tokenizer

_BLOCK_TOKENS = 1 << 20


def move_documents(
    path: Path, tokenizer: Tokenizer, shards: Sequence[dict[str, Any]], moved: np.ndarray
) -> list[dict[str, Any]]:
    """`moved` ascends, and counts through the training split and then the held-out one.

    A shard that changes gets a new folder, so that the old one outlasts an interruption.
    """
    counts = [shard[name]["documents"] for name in SPLITS for shard in shards]
    bounds = np.cumsum([0, *counts])
    parts = np.split(moved, moved.searchsorted(bounds[1:-1]))
    parts = [part - first for part, first in zip(parts, bounds, strict=False)]
    return [
        _rewritten(path, tokenizer, shard, own) if any(map(len, own)) else shard
        for shard, own in ((shard, parts[index :: len(shards)]) for index, shard in enumerate(shards))
    ]


def _rewritten(
    path: Path, tokenizer: Tokenizer, shard: dict[str, Any], moved_by_split: Sequence[np.ndarray]
) -> dict[str, Any]:
    with ShardWriter(path / f"{shard['folder']}-settled", tokenizer) as writer:
        for name, moved in zip(SPLITS, moved_by_split, strict=True):
            for numbers_D, documents in _blocks(Split(path, name, [shard], token_dtype(tokenizer))):
                is_held_D = np.isin(numbers_D, moved) != (name == "heldout")
                writer.train.append(documents.select(~is_held_D))
                writer.heldout.append(documents.select(is_held_D))
        return writer.finish()


def _blocks(split: Split) -> Iterator[tuple[np.ndarray, TokenizedDocuments]]:
    """Whole documents, with their numbers."""
    first = 0
    while first < split.num_documents:
        starts = split.document_starts(np.arange(first, min(first + 4096, split.num_documents) + 1))
        starts = starts[: max(2, starts.searchsorted(starts[0] + _BLOCK_TOKENS))]
        starts_sentence_T = np.zeros(starts[-1] - starts[0], bool)
        starts_sentence_T[split.sentence_starts(starts[0], starts[-1]) - starts[0]] = True
        documents = TokenizedDocuments(
            split.tokens(starts[0], starts[-1]), starts_sentence_T, np.diff(starts)
        )
        yield first + np.arange(len(starts) - 1), documents
        first += len(starts) - 1
