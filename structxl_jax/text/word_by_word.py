"""Tokenizes word by word, for taggers."""

import functools
from typing import Any

import numpy as np

from structxl_jax.text.fast_tokenizer import FastTokenizer, pipeline_steps
from structxl_jax.text.tokenizer import Tokenizer, TokenizerJson
from structxl_jax.text.words import SPACE

SYMBOL = r"[\p{So}\p{Sc}][\p{M}\p{Sk}\x{200D}]*"  # an emoji with its skin tone, or a currency sign
_CHARACTER_WORDS = r"[\p{Han}\p{Hiragana}\p{Katakana}]"  # scripts that are tagged a character at a time


@functools.lru_cache(maxsize=1)
def word_by_word(tokenizer: Tokenizer) -> Tokenizer:
    """The tokenizer with a pre-tokenizer that splits text into words, as a tagger's data is split.

    Byte-level BPE and SentencePiece mark the space before a word, so they would give `( Rome )` in the data
    other pieces than `(Rome)` in raw text. The vocabulary stays, and transformers can load the result.
    """
    file = tokenizer.to_json()
    steps = list(pipeline_steps({"pre_tokenizer": file["pre_tokenizer"]}))
    if _word_splitters()[-1] in steps:
        return tokenizer
    file["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": _with_word_splitters(steps, file)}
    file["post_processor"] = _without_trimming(file["post_processor"])
    return FastTokenizer(file, tokenizer.special)


def encode_by_words(tokenizer: Tokenizer, text: str) -> tuple[list[int], np.ndarray]:
    """Like `encode_with_offsets`, word by word, and without any token that stands only for spaces."""
    ids, offset_L2 = word_by_word(tokenizer).encode_with_offsets(text)
    is_word_L = offset_L2[:, 0] < offset_L2[:, 1]
    return np.array(ids, np.int32)[is_word_L].tolist(), offset_L2[is_word_L]


def _with_word_splitters(steps: list[TokenizerJson], file: TokenizerJson) -> list[TokenizerJson]:
    """Every word gets the marker of a space before it, except in scripts that are written without spaces."""
    by_type, words = {step["type"]: step for step in steps}, _word_splitters()
    if "ByteLevel" in by_type:
        by_type["ByteLevel"]["add_prefix_space"] = False
        return [*words, _metaspace(" "), _split(f" (?={_CHARACTER_WORDS})", "Removed"), *steps]
    space = by_type.get("Metaspace", {}).get("replacement", SPACE)
    if "Metaspace" in by_type:
        by_type["Metaspace"]["prepend_scheme"] = "always"
    elif any(step.get("content") == space for step in pipeline_steps(file)):  # the normalizer marks spaces
        steps = [_metaspace(space), *steps]
    else:
        return [*words, *(step for step in steps if step not in words)]
    return [_split(space, "Removed"), *words, *steps, _split(f"{space}(?={_CHARACTER_WORDS})", "Removed")]


def _word_splitters() -> list[TokenizerJson]:
    return [{"type": "BertPreTokenizer"}, _split(rf"{SYMBOL}|{_CHARACTER_WORDS}\p{{M}}*", "Isolated")]


def _split(pattern: str, behavior: str) -> TokenizerJson:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}


def _metaspace(space: str) -> TokenizerJson:
    return {"type": "Metaspace", "replacement": space, "prepend_scheme": "always", "split": False}


def _without_trimming(processor: Any) -> Any:
    """`trim_offsets` would cut off a word's first letter, taking it for the space that was put before it."""
    if isinstance(processor, list):
        return list(map(_without_trimming, processor))
    if isinstance(processor, dict):
        return {key: key != "trim_offsets" and _without_trimming(value) for key, value in processor.items()}
    return processor
