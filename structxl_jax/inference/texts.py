"""From a caller's texts to token ids, a bounded amount at a time. No JAX."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from structxl_jax.data.labelled.in_memory import InMemory, cells_of, is_missing, is_table
from structxl_jax.errors import InputError
from structxl_jax.text.tokenizer import Tokenizer

# A tokenizer needs some hundred bytes a character while it works.
_CHARACTERS_AT_A_TIME = 1 << 17
_BLOCK_TEXTS, _BLOCK_TOKENS = 4096, 1 << 19  # sorted by length together
_CHARACTERS_A_TOKEN = 6  # more than most texts have
_SPARE_TOKENS = 128  # a word that is cut through gets other pieces, and WordPiece gives a word at most 100
_BETWEEN_WORDS = re.compile(r"(?<=\w) (?=\w)")
_SURROGATE = re.compile("[\ud800-\udfff]")


def checked_texts(texts: Any) -> Iterator[str]:
    """The collection is checked at once, and each text when it is reached."""
    if isinstance(texts, str):
        raise InputError("texts is one string. Give a list of them, as [text].")
    if isinstance(texts, Mapping) or is_table(texts):
        raise InputError(f'texts is a {type(texts).__name__}. Give a list of strings, such as texts["text"].')
    if isinstance(texts, Set) and not hasattr(texts, "mapping"):  # a dict's keys have an order
        raise InputError("texts is a set, whose order would not tell which result is whose. Give a list.")
    is_scalar = isinstance(texts, bytes | bytearray) or getattr(texts, "ndim", 1) == 0
    if is_scalar or not (isinstance(texts, Iterable) or hasattr(texts, "__getitem__")):
        raise InputError(f"texts is {texts!r:.40}. Give a list of strings.")
    return (checked_text(text, f"texts[{index}]") for index, text in enumerate(cells_of(texts)))


def checked_text(text: Any, place: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"{place} is {text!r:.40}, a {type(text).__name__}. Give a string.")
    if half := _SURROGATE.search(text):
        raise InputError(
            f"{place} holds the lone surrogate {half[0]!r}, which is no character. "
            'Decode the text with its own encoding, or with errors="replace".'
        )
    return str(text)


def checked_examples(examples: Any, text_columns: Sequence[str]) -> list[Any]:
    """The rows of a list of dicts, a DataFrame or a Dataset."""
    # A dict of lists may be columns, or one example's words.
    if isinstance(examples, Mapping | str) and not InMemory("examples", examples).holds_tables:
        raise InputError("examples is one example. Give a list of them, as [example].")
    if not (isinstance(examples, Iterable) or is_table(examples)) or isinstance(examples, bytes):
        raise InputError(f"examples is {examples!r:.40}. Give a list of dicts, a DataFrame or a Dataset.")
    rows = list(InMemory("examples", examples).rows(lambda *_: True))
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping):
            columns = ", ".join(f'"{name}": ...' for name in text_columns or ["text"])
            raise InputError(f"examples[{index}] is {row!r:.40}. Give a dict, as {{{columns}}}.")
        _check_cells(row, text_columns, f"examples[{index}]")
    return rows


def _check_cells(row: Mapping[str, Any], text_columns: Sequence[str], place: str) -> None:
    """One of several texts may be missing, as a title often is."""
    texts = [row[column] for column in text_columns if column in row] or list(row.values())
    if texts and all(map(is_missing, texts)):
        raise InputError(f"{place} has {texts[0]} for its text. Give a string, or leave the example out.")
    for column, cell in row.items():
        for value in cell if isinstance(cell, list) else [cell]:
            if isinstance(value, str):
                checked_text(value, f"{place}[{column!r}]")


def whole_ids(texts: Iterable[str], tokenizer: Tokenizer) -> Iterator[np.ndarray]:
    for block in _blocks(texts, _CHARACTERS_AT_A_TIME):
        *short, last = block  # a very long text ends its block
        yield from (np.array(ids, np.int32) for ids in tokenizer.encode(short))
        yield np.concatenate([np.array(tokenizer.encode([part])[0], np.int32) for part in _parts(last)])


def first_ids(texts: Iterable[str], tokenizer: Tokenizer, count: int) -> Iterator[np.ndarray]:
    """At most so many of each text, with little else being tokenized."""
    enough = count + _SPARE_TOKENS
    for block in _blocks(texts, _CHARACTERS_AT_A_TIME):
        encoded = tokenizer.encode([text[: enough * _CHARACTERS_A_TOKEN] for text in block])
        for text, ids in zip(block, encoded, strict=True):
            characters = enough * _CHARACTERS_A_TOKEN
            while len(ids) < enough and characters < len(text):
                characters *= 2
                ids = tokenizer.encode([text[:characters]])[0]
            yield np.array(ids[:count], np.int32)


def token_blocks(ids: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
    return _blocks(ids, _BLOCK_TOKENS)


def _blocks(items: Iterable[Any], full: int) -> Iterator[list[Any]]:
    block, size = [], 0
    for item in items:
        block.append(item)
        size += len(item)
        if size >= full or len(block) == _BLOCK_TEXTS:
            yield block
            block, size = [], 0
    if block:
        yield block


def _parts(text: str) -> Iterator[str]:
    """No piece spans a space between two words, so the parts' ids add up to the whole's."""
    start = 0
    while space := _BETWEEN_WORDS.search(text, start + _CHARACTERS_AT_A_TIME):
        yield text[start : space.start()]
        start = space.start()
    yield text[start:]
