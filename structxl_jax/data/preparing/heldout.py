"""Chooses the held-out text: by a hash of each document, with its near copies, and by tails if need be."""

import hashlib
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from structxl_jax.data.preparing.moving import move_documents
from structxl_jax.data.preparing.near_copies import MOST_COPIES, find_groups
from structxl_jax.data.preparing.sketches import Sketches
from structxl_jax.data.store import SPLITS, Split
from structxl_jax.data.store_writer import ShardWriter, TokenizedDocuments, token_dtype
from structxl_jax.errors import InputError
from structxl_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

# Sentence order draws a pair from a document that is in neither the window nor the memory.
MIN_DOCUMENTS = 3
_MAX_SHARE_IN_WHOLE_DOCUMENTS = 0.15
_MERGED_SHARD = "shard-merged"
_FLATTERED = "Held-out loss will flatter the model."


def is_heldout(digests_D: np.ndarray, share: float) -> np.ndarray:
    """A job's first choice, which depends on nothing but the text. `settle_sides` has the last word."""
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


def settle_sides(
    path: Path, tokenizer: Tokenizer, shards: Sequence[dict[str, Any]], sketches: Sketches, share: float
) -> Sequence[dict[str, Any]]:
    """The shards, with new ones in the place of those whose documents change sides.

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
                logger.warning("The documents overlap too much to be kept apart. %s", _FLATTERED)
        if not MIN_DOCUMENTS <= len(held) < sketches.count:
            is_last_D = groups.any(groups.is_boilerplate_D) | (2 * groups.size_D > sketches.count)
            return _fill_both_sides(path, tokenizer, shards, held, group_D, is_last_D, share)
    moved = np.setxor1d(held, hashed)
    if len(moved):
        logger.info("%s documents change sides, so that near copies stay together.", f"{len(moved):,}")
    return move_documents(path, tokenizer, shards, moved)


def _with_near_copies(sketches: Sketches, hashed: np.ndarray) -> np.ndarray:
    """A group goes where the hash sent its first document, so it is as likely to be held out as one alone."""
    groups = find_groups(sketches, hashed)
    is_held_D = groups.any(groups.is_first_D & np.isin(groups.document_D, hashed))
    is_held_D &= ~groups.any(groups.is_open_D) & (groups.size_D <= MOST_COPIES)
    is_unseen_D = is_held_D & ~groups.any(groups.is_boilerplate_D)
    # Where nearly all documents are boilerplate, no others can stand in for them.
    if groups.is_boilerplate_D.mean() > 0.9 and is_held_D.sum() >= MIN_DOCUMENTS > is_unseen_D.sum():
        logger.warning(
            "Most of each held-out document is text that many documents share. %s "
            "Take out the copies, or the headers and footers.",
            _FLATTERED,
        )
        return groups.document_D[is_held_D]
    return groups.document_D[is_unseen_D]


def _fill_both_sides(
    path: Path,
    tokenizer: Tokenizer,
    shards: Sequence[dict[str, Any]],
    held: np.ndarray,
    group_D: np.ndarray,
    is_last_D: np.ndarray,
    share: float,
) -> list[dict[str, Any]]:
    """One new shard, where a side is short, as it may be in a small corpus."""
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
    """From which token on a document, and each copy of it, is held out."""
    total = sum(group[0].length for group in groups)
    whole = groups[: min(wanted, len(groups) // 2)]
    # One cut does not fit a document's near copies.
    uniform = [group[0] for group in groups if group[0].digest == group[-1].digest]
    divisible = [document for document in uniform if len(document.sentence_offsets()) > 1][:wanted]
    are_small = sum(group[0].length for group in whole) <= max(_MAX_SHARE_IN_WHOLE_DOCUMENTS, share) * total
    if not divisible or (len(whole) == wanted and are_small):
        if whole:
            logger.info(
                "The hash held out too few documents to evaluate on: holding out %d more.",
                sum(map(len, whole)),
            )
        return {document.digest: 0 for group in whole for document in group}
    cuts = {}
    for document in divisible:
        offsets = document.sentence_offsets()[1:]
        tail = min(share * total / len(divisible), document.length / 2)
        cuts[document.digest] = int(offsets[np.abs(offsets - (document.length - tail)).argmin()])
    logger.warning(
        "The corpus has too few documents to hold out whole ones: holding out a tail of whole sentences "
        "from %d of them. %s",
        len(cuts),
        _FLATTERED,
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
