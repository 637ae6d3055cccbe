"""Spells each piece of one vocabulary in the pieces of another, whatever the kinds of their tokenizers."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.text.words import Piece

# Where a tokenizer has one id for two roles, the later role counts.
_ROLES = ("eod", "unk", "pad", "mask", "cls", "sep")


class Spelling(NamedTuple):
    ids: list[int]  # never empty
    is_shared: bool  # both vocabularies have this very piece


def spellings(new: Tokenizer, old: Tokenizer) -> list[Spelling]:
    """One for each piece of `new`. A special token is spelled by the one that has its role or its name."""
    same = {piece: index for index, piece in reversed(list(enumerate(old.descriptions))) if not piece.special}
    # WordPiece knows a comma only as a word of its own, so a word's start stands in for a missing inside.
    inside = {piece.content: same[piece] for piece in sorted(same, key=lambda each: not each.after_space)}
    named = {name: index for index, name in enumerate(old.vocabulary) if old.is_special[index]}
    roles = {getattr(new.special, role): dataclasses.asdict(old.special)[role] for role in _ROLES}
    as_words = old.encode([f" {piece.text}" for piece in new.descriptions])

    def spelling(index: int, piece: Piece) -> Spelling:
        if index in roles:
            return Spelling([roles[index]], True)
        if piece.special:
            return Spelling([named.get(new.vocabulary[index], old.special.unk)], True)
        if piece in same:
            return Spelling([same[piece]], True)
        if piece.after_space and not piece.tail:
            ids = as_words[index]
        else:
            normalized = old.backend.normalizer.normalize_str(piece.text).strip().lstrip("▁")
            ids = _longest_first(piece._replace(text=normalized).content, inside)
        return Spelling(ids or [old.special.unk], False)

    return [spelling(index, piece) for index, piece in enumerate(new.descriptions)]


def _longest_first(content: bytes, ids: Mapping[bytes, int]) -> list[int]:
    """Bytes that begin no piece are left out."""
    found = []
    while content:
        stop = next((stop for stop in range(len(content), 0, -1) if content[:stop] in ids), 0)
        found += [ids[content[:stop]]] if stop else []
        content = content[stop or 1 :]
    return found
