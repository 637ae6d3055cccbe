"""Chooses the held-out text.

Each job holds documents out by their hash. The last job then moves near copies into the same split, and tops
up a split that is nearly empty, with whole documents or else with their last sentences.
"""

import hashlib
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from structxl_jax.data.preparing.sketches import MOST_COPIES, Sketches, find_groups
from structxl_jax.data.store import SPLITS, Split
from structxl_jax.data.store_writer import ShardWriter, TokenizedDocuments, token_dtype
from structxl_jax.errors import InputError, plural
from structxl_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

# Sentence order draws a pair from a document that is in neither the window nor the memory.
MIN_DOCUMENTS = 3
_MAX_SHARE_IN_WHOLE_DOCUMENTS = 0.15
_BLOCK_TOKENS = 1 << 20
_MERGED_SHARD = "shard-merged"
_TOO_OPTIMISTIC = "The held-out loss will flatter the model, since it trains on similar text."


def is_heldout(digests_D: np.ndarray, share: float) -> np.ndarray:
    """A job's first choice, which depends only on the text. `settle_splits` may change it."""
    return digests_D.view(">u8")[::2] < share * 2.0**64


class _Document(NamedTuple):
    digest: bytes
    split: Split
    start: int
    stop: int

    @property
    def length(self) -> int:
        return self.stop - self.start

    def sentence_offsets(self) -> np.ndarray:
        return self.split.sentence_starts(self.start, self.stop) - self.start


def settle_splits(
    path: Path, tokenizer: Tokenizer, shards: Sequence[dict[str, Any]], sketches: Sketches, share: float
) -> Sequence[dict[str, Any]]:
    """The store's final shards. One in which documents move to the other split is written anew.

    Documents are numbered as in `sketches`: the training split's, then the held-out ones.
    """
    if share == 0:
        return shards
    hashed = np.arange(sum(shard["train"]["documents"] for shard in shards), sketches.count)
    held = _with_near_copies(sketches, hashed) if len(hashed) else hashed
    if not MIN_DOCUMENTS <= len(held) < sketches.count:
        groups = find_groups(sketches, np.arange(sketches.count))
        group_D = groups.group_D
        if not group_D.any():  # all are one group
            held, group_D = hashed, groups.rank_D
            if len(np.unique(group_D)) > 1:
                logger.warning("All documents are near copies of each other. %s", _TOO_OPTIMISTIC)
        if not MIN_DOCUMENTS <= len(held) < sketches.count:
            is_last_D = groups.any(groups.is_boilerplate_D) | (2 * groups.size_D > sketches.count)
            return _fill_both_splits(path, tokenizer, shards, held, group_D, is_last_D, share)
    moved = np.setxor1d(held, hashed)
    if len(moved):
        logger.info(
            "Documents moved between the training and held-out splits, to keep near copies together: %s.",
            f"{len(moved):,}",
        )
    return _move_documents(path, tokenizer, shards, moved)


def _with_near_copies(sketches: Sketches, hashed: np.ndarray) -> np.ndarray:
    """A group goes where the hash sent its first document, so it is as likely to be held out as one alone."""
    groups = find_groups(sketches, hashed)
    is_held_D = groups.any(groups.is_first_D & np.isin(groups.document_D, hashed))
    is_held_D &= ~groups.any(groups.is_unsearched_D) & (groups.size_D <= MOST_COPIES)
    is_unseen_D = is_held_D & ~groups.any(groups.is_boilerplate_D)
    # Where nearly all documents are boilerplate, no others can stand in for them.
    if groups.is_boilerplate_D.mean() > 0.9 and is_held_D.sum() >= MIN_DOCUMENTS > is_unseen_D.sum():
        logger.warning(
            "Most of each held-out document is boilerplate that many documents share. %s "
            "Remove the copies, or the headers and footers.",
            _TOO_OPTIMISTIC,
        )
        return groups.document_D[is_held_D]
    return groups.document_D[is_unseen_D]


def _fill_both_splits(
    path: Path,
    tokenizer: Tokenizer,
    shards: Sequence[dict[str, Any]],
    held: np.ndarray,
    group_D: np.ndarray,
    is_last_D: np.ndarray,
    share: float,
) -> list[dict[str, Any]]:
    """Rewrites a small corpus as one shard, in which both splits have enough documents."""
    splits = [Split(path, name, shards, token_dtype(tokenizer)) for name in SPLITS]
    documents = [document for split in splits for document in _documents(split)]
    whole = set(held.tolist() if len(held) < len(documents) else ())
    candidates: dict[int, list[_Document]] = {}
    for number in sorted(
        set(range(len(documents))) - whole, key=lambda n: (is_last_D[n], documents[n].digest)
    ):
        candidates.setdefault(group_D[number], []).append(documents[number])
    cuts = _choose_cuts(list(candidates.values()), MIN_DOCUMENTS - len(whole), share)
    if not cuts and not whole:
        raise InputError(
            "the corpus is one sentence, so none can be held out. Add text, or pass --heldout-share 0."
        )
    with ShardWriter(path / _MERGED_SHARD, tokenizer) as shard:
        for number in sorted(range(len(documents)), key=lambda n: n not in whole):
            document = documents[number]
            cut = 0 if number in whole else cuts.get(document.digest, document.length)
            shard.train.append(_part(document, 0, cut, tokenizer))
            shard.heldout.append(_part(document, cut, document.length, tokenizer))
        return [shard.finish()]


def _choose_cuts(groups: Sequence[Sequence[_Document]], wanted: int, share: float) -> dict[bytes, int]:
    """By a document's digest, the token from which it and its exact copies are held out."""
    total = sum(group[0].length for group in groups)
    whole = groups[: min(wanted, len(groups) // 2)]
    # One cut does not fit a document's near copies.
    uniform = [group[0] for group in groups if group[0].digest == group[-1].digest]
    divisible = [document for document in uniform if len(document.sentence_offsets()) > 1][:wanted]
    are_small = sum(group[0].length for group in whole) <= max(_MAX_SHARE_IN_WHOLE_DOCUMENTS, share) * total
    if not divisible or (len(whole) == wanted and are_small):
        if whole:
            logger.info(
                "--heldout-share gives too few held-out documents to evaluate on, so %d more are held out.",
                sum(map(len, whole)),
            )
        return {document.digest: 0 for group in whole for document in group}
    cuts = {}
    for document in divisible:
        offsets = document.sentence_offsets()[1:]
        tail = min(share * total / len(divisible), document.length / 2)
        cuts[document.digest] = int(offsets[np.abs(offsets - (document.length - tail)).argmin()])
    logger.warning(
        "The corpus has too few documents to hold out whole ones, so only the last sentences of %s are "
        "held out, and the rest is trained on. %s",
        plural(len(cuts), "document"),
        _TOO_OPTIMISTIC,
    )
    return cuts


def _documents(split: Split) -> list[_Document]:
    starts = split.document_starts(np.arange(split.num_documents + 1)).tolist()
    return [
        _Document(
            hashlib.sha256(split.tokens(start, following).tobytes()).digest(), split, start, following - 1
        )
        for start, following in itertools.pairwise(starts)
    ]


def _part(document: _Document, low: int, high: int, tokenizer: Tokenizer) -> TokenizedDocuments:
    start, stop = document.start + low, document.start + high
    lengths_S = np.diff(document.split.sentence_starts(start, stop), append=stop)
    return TokenizedDocuments.join(
        document.split.tokens(start, stop), lengths_S, [len(lengths_S)], tokenizer.special.eod
    )


def _move_documents(
    path: Path, tokenizer: Tokenizer, shards: Sequence[dict[str, Any]], moved: np.ndarray
) -> list[dict[str, Any]]:
    """Moves documents to the other split. `moved` is sorted, and numbered as in `settle_splits`.

    A shard that changes gets a new folder, so that the old one outlasts an interruption.
    """
    counts = [shard[name]["documents"] for name in SPLITS for shard in shards]
    bounds = np.cumsum([0, *counts])
    parts = np.split(moved, moved.searchsorted(bounds[1:-1]))
    parts = [part - first for part, first in zip(parts, bounds, strict=False)]
    moved_by_shard = [parts[index :: len(shards)] for index in range(len(shards))]
    return [
        _rewritten(path, tokenizer, shard, moved_by_split) if any(map(len, moved_by_split)) else shard
        for shard, moved_by_split in zip(shards, moved_by_shard, strict=True)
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
