"""Trains a SentencePiece unigram vocabulary on a bounded sample of a corpus."""

import heapq
import io
import re
import zlib
from collections.abc import Iterable, Sequence

import numpy as np
import sentencepiece

from structxl_jax.errors import InputError
from structxl_jax.text.sentence_piece import NEW_NORMALIZER, SentencePieceTokenizer, with_rounded_scores
from structxl_jax.text.sentences import cut_to_length

SAMPLE_CHARACTERS_PER_PIECE = 1000
MIN_VOCAB_SIZE, MAX_VOCAB_SIZE = 300, 1_000_000

_CONTROL_PIECES = ["<cls>", "<sep>", "<pad>", "<mask>", "<eod>"]  # After <unk> <s> </s>, as in XLNet.
_FIXED_PIECES = 3 + len(_CONTROL_PIECES) + 256
_PASSAGE_CHARACTERS = 1000
_COVERAGE = 0.9995
_MAX_SHARE_OF_CHARACTER_PIECES = 0.85
# The order of floating-point sums follows the thread count, and so would the vocabulary.
_THREADS = 8


def sample_passages(paragraphs: Iterable[str], characters: int) -> list[str]:
    """The distinct passages with the lowest hashes: a uniform sample, whatever the order of the corpus."""
    heap: list[tuple[int, str]] = []  # Hashes are negated, so that the highest is on top.
    sampled: set[str] = set()
    size, threshold = 0, 1 << 32
    for paragraph in paragraphs:
        for passage in cut_to_length(paragraph, _PASSAGE_CHARACTERS):
            key = zlib.crc32(passage.encode())
            if key < threshold and passage not in sampled:
                heapq.heappush(heap, (-key, passage))
                sampled.add(passage)
                size += len(passage)
                while size > characters and len(heap) > 1:
                    negated, dropped = heapq.heappop(heap)
                    sampled.remove(dropped)
                    size, threshold = size - len(dropped), -negated
    return [passage for _, passage in sorted(heap)]


def train_tokenizer(passages: Sequence[str], vocab_size: int) -> SentencePieceTokenizer:
    """The same passages always give the same vocabulary."""
    texts = list(filter(None, map(NEW_NORMALIZER, passages)))
    if not texts:
        raise InputError("the corpus is empty: no document has any text. Check the inputs.")
    texts, coverage = _limit_alphabet(
        texts, int((vocab_size - _FIXED_PIECES) * _MAX_SHARE_OF_CHARACTER_PIECES)
    )
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        model_type="unigram",
        vocab_size=vocab_size,
        hard_vocab_limit=False,
        control_symbols=_CONTROL_PIECES,
        byte_fallback=True,
        character_coverage=coverage,
        normalization_rule_name="identity",
        max_sentence_length=1 << 16,
        num_threads=_THREADS,
        minloglevel=2,
    )
    tokenizer = SentencePieceTokenizer(with_rounded_scores(model.getvalue()), NEW_NORMALIZER)
    if tokenizer.size < vocab_size:
        smaller = (
            f"Pass --vocab-size {tokenizer.size} or less, add" if tokenizer.size >= MIN_VOCAB_SIZE else "Add"
        )
        raise InputError(
            f"the corpus is too small for {vocab_size} pieces: it gives {tokenizer.size}. "
            f"{smaller} text, or take an existing vocabulary with --tokenizer."
        )
    return tokenizer


def _limit_alphabet(texts: list[str], limit: int) -> tuple[list[str], float]:
    """Leaves the rarest characters to byte pieces where, as in Chinese, they would fill the vocabulary.

    Lowering SentencePiece's character_coverage would do the same, but it cannot go below 98%.
    """
    counts = np.zeros(0x110000, np.int64)
    for start in range(0, len(texts), 4096):
        points = np.frombuffer(" ".join(texts[start : start + 4096]).encode("utf-32-le"), "<u4")
        occurrences = np.bincount(points)
        counts[: len(occurrences)] += occurrences
    commonest = np.argsort(-counts, kind="stable")[:limit]
    if counts[commonest].sum() >= _COVERAGE * counts.sum():
        return texts, _COVERAGE
    rare = re.compile(f"[^ {re.escape(''.join(map(chr, commonest)))}]+")
    return [rare.sub("\t", text) for text in texts], 1.0  # No piece is learned across a tab.
