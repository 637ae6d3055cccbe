"""Chooses the pieces that a vocabulary keeps, so that some texts get the same pieces as before."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from structxl_jax.text.fast_tokenizer import merged, word_by_word
from structxl_jax.text.tokenizer import Tokenizer, TokenizerJson


class Trimming(NamedTuple):
    kept: np.ndarray  # the old ids, in rising order
    respelled_share: float  # of the tokens of other such text, in percent, as Good and Turing estimate it


class PieceCounter:
    """Keeps what texts use, whole or split into a tagger's words, and whatever spells any other text.

    The first `fixed_ids` ids stay where they are.
    """

    def __init__(self, tokenizer: Tokenizer, fixed_ids: int = 0) -> None:
        self._tokenizer, self._by_words, self._fixed_ids = tokenizer, word_by_word(tokenizer), fixed_ids
        self._count_V, self._in_words_V = np.zeros(tokenizer.size, np.int64), np.zeros(tokenizer.size, bool)

    def add(self, texts: Sequence[str]) -> None:
        np.add.at(self._count_V, self._tokenizer.encode_flat(texts)[0], 1)
        self._in_words_V[self._by_words.encode_flat(texts)[0]] = True

    def trimming(self) -> Trimming:
        file, is_needed_V = self._tokenizer.to_json(), _spells_anything(self._tokenizer)
        is_needed_V[[*range(self._fixed_ids), *(token["id"] for token in file["added_tokens"])]] = True
        is_kept_V = is_needed_V | self._in_words_V | (self._count_V > 0)
        _add_merged_parts(is_kept_V, self._tokenizer.vocabulary, file["model"])
        once = np.count_nonzero((self._count_V == 1) & ~is_needed_V)
        return Trimming(np.flatnonzero(is_kept_V), 100 * once / max(int(self._count_V.sum()), 1))


def _spells_anything(tokenizer: Tokenizer) -> np.ndarray:
    """Special pieces, characters and bytes. A character needs no form with a space if that is a piece."""
    pieces = tokenizer.descriptions
    size_V = np.array([len(piece.head) + len(piece.text) + len(piece.tail) for piece in pieces])
    has_space_V = np.array([piece.after_space for piece in pieces])
    return (size_V == 0) | ((size_V == 1) & ~(has_space_V & has_space_V[size_V == 0].any()))


def _add_merged_parts(is_kept_V: np.ndarray, vocabulary: Sequence[str], model: TokenizerJson) -> None:
    """BPE reaches a piece only through those that it is merged from."""
    ids = {piece: index for index, piece in enumerate(vocabulary)}
    parts: dict[int, list[int]] = collections.defaultdict(list)
    for pair in model.get("merges", ()):
        for made in merged(pair, model).difference(pair):
            parts[ids[made]] += [ids[piece] for piece in pair]
    waiting = np.flatnonzero(is_kept_V).tolist()
    while waiting:
        new = [part for part in parts.pop(waiting.pop(), ()) if not is_kept_V[part]]
        is_kept_V[new] = True
        waiting += new
