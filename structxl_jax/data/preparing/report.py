"""Describes the shape of a prepared corpus, and warns of one that will train badly."""

import logging
from collections.abc import Sequence
from typing import Any

from structxl_jax.data.preparing.workspace import JobState
from structxl_jax.data.store import SPLITS
from structxl_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_HIGH_UNKNOWN_RATE = 0.01
_HIGH_BYTE_RATE = 0.1
_FEW_SENTENCES = 1.5


def build_report(
    state: JobState, tokenizer: Tokenizer, store_shards: Sequence[dict[str, Any]] | None, shard_count: int
) -> dict[str, Any]:
    """The figures are this job's own, so those of a store's jobs add up. `tokens` leaves out the eods."""
    assert state.entry is not None
    shards = store_shards if store_shards and shard_count == 1 else [state.entry]

    def total(key: str, splits: Sequence[str] = SPLITS) -> int:
        return sum(shard[split][key] for shard in shards for split in splits)

    tokens = total("tokens") - total("documents")
    report = {
        "documents": state.documents,
        "sentences": total("sentences"),
        "tokens": tokens,
        "unknown_rate": total("unknown") / max(tokens, 1),
        "byte_rate": total("bytes") / max(tokens, 1),
        "vocab_size": tokenizer.size,
        "heldout_documents": total("documents", ["heldout"]),
        "heldout_tokens": total("tokens", ["heldout"]) - total("documents", ["heldout"]),
        "skipped_records": state.cursor.skipped_records,
        "empty_documents": state.empty_documents,
        "duplicates": state.duplicates,
        "formats": state.cursor.formats,
        "complete": store_shards is not None,
    }
    _warn(report)
    return report


def _warn(report: dict[str, Any]) -> None:
    if report["unknown_rate"] > _HIGH_UNKNOWN_RATE:
        logger.warning(
            "%.1f%% of the tokens are unknown: the tokenizer does not fit this text. "
            "Train one with --vocab-size.",
            100 * report["unknown_rate"],
        )
    if report["byte_rate"] > _HIGH_BYTE_RATE:
        logger.warning(
            "%.1f%% of the tokens are bytes of characters that are unknown to the vocabulary. Nothing is "
            "lost, but one trained on this text with a larger --vocab-size would need fewer tokens.",
            100 * report["byte_rate"],
        )
    if report["sentences"] < _FEW_SENTENCES * report["documents"]:
        logger.warning(
            "Most documents are one sentence, and give no pair for the sentence objective. If lines belong "
            "together, pass another --format."
        )
