"""A tokenizer that cuts each word by itself, so that `( Rome )` and `(Rome)` have the same pieces.

Byte-level BPE and SentencePiece mark the space before a word. A tagger that learns from words with spaces
between them would otherwise meet other pieces in raw text, and some that hold parts of two words.
"""

import functools
import json
from typing import Any

import numpy as np

from structxl_jax.text.json_tokenizer import JsonTokenizer, Parts, steps_of
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.text.words import SPACE

SYMBOL = r"[\p{So}\p{Sc}][\p{M}\p{Sk}\x{200D}]*"  # an emoji with its tone, or a currency's sign
_CHARACTER_WORDS = r"[\p{Han}\p{Hiragana}\p{Katakana}]"  # whose sets are tagged a character at a time


def _split(pattern: str, behavior: str) -> Parts:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}


def _mark_words(space: str) -> Parts:
    return {"type": "Metaspace", "replacement": space, "prepend_scheme": "always", "split": False}


_WORDS = [{"type": "BertPreTokenizer"}, _split(rf"{SYMBOL}|{_CHARACTER_WORDS}\p{{M}}*", "Isolated")]


@functools.lru_cache(maxsize=1)
def word_by_word(tokenizer: Tokenizer) -> Tokenizer:
    """With the same ids for the same pieces. Its own `tokenizer.json` does the same in transformers."""
    is_file = isinstance(tokenizer, JsonTokenizer)  # The library would change its scores' last digits.
    parts = json.loads(tokenizer.vocabulary_bytes() if is_file else tokenizer.new_backend().to_str())
    steps = list(steps_of({"pre_tokenizer": parts["pre_tokenizer"]}))
    if _WORDS[-1] in steps:
        return tokenizer
    parts["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": _by_words(steps, parts)}
    parts["post_processor"] = _untrimmed(parts["post_processor"])
    return JsonTokenizer(json.dumps(parts, ensure_ascii=False).encode(), tokenizer.special)


def encode_by_words(tokenizer: Tokenizer, text: str) -> tuple[list[int], np.ndarray]:
    """As `encode_with_offsets`, without the tokens that some vocabularies have for runs of spaces."""
    ids, offset_L2 = word_by_word(tokenizer).encode_with_offsets(text)
    is_word_L = offset_L2[:, 0] < offset_L2[:, 1]
    return np.array(ids, np.int32)[is_word_L].tolist(), offset_L2[is_word_L]


def _by_words(steps: list[Parts], parts: Parts) -> list[Parts]:
    """Each word gets the mark of a space before it, but for the characters that never have one."""
    kinds = {step["type"]: step for step in steps}
    if "ByteLevel" in kinds:
        kinds["ByteLevel"]["add_prefix_space"] = False
        return [*_WORDS, _mark_words(" "), _split(f" (?={_CHARACTER_WORDS})", "Removed"), *steps]
    space = kinds.get("Metaspace", {}).get("replacement", SPACE)
    if "Metaspace" in kinds:
        kinds["Metaspace"]["prepend_scheme"] = "always"
    elif any(step.get("content") == space for step in steps_of(parts)):  # The normalizer marks spaces.
        steps = [_mark_words(space), *steps]
    else:
        return [*_WORDS, *(step for step in steps if step not in _WORDS)]
    return [_split(space, "Removed"), *_WORDS, *steps, _split(f"{space}(?={_CHARACTER_WORDS})", "Removed")]


def _untrimmed(processor: Any) -> Any:
    """Trimming would take a word's first letter for the space that was put before it."""
    if isinstance(processor, list):
        return list(map(_untrimmed, processor))
    if isinstance(processor, dict):
        return {key: key != "trim_offsets" and _untrimmed(value) for key, value in processor.items()}
    return processor
