"""Reads and writes BERT's vocab.txt, which becomes a fast tokenizer."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from structxl_jax.errors import InputError
from structxl_jax.text.fast_tokenizer import RESERVED, FastTokenizer, control_ids
from structxl_jax.text.templates import SpecialIds
from structxl_jax.text.tokenizer import TokenizerJson

_SPECIAL_NAMES = {"unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "pad": "[PAD]", "mask": "[MASK]"}
_EOD = "[EOD]"
_MODEL = {
    "type": "WordPiece",
    "unk_token": "[UNK]",
    "continuing_subword_prefix": "##",
    "max_input_chars_per_word": 100,
}
_NORMALIZER = {"type": "BertNormalizer", "clean_text": True}
_PRE_TOKENIZER = {"type": "BertPreTokenizer"}


@dataclasses.dataclass(frozen=True)
class BertNormalizer:
    lowercase: bool = False
    strip_accents: bool = False
    split_chinese_characters: bool = True


class WordPieceTokenizer(FastTokenizer):
    """A fast tokenizer that is stored and fingerprinted as a vocab.txt. Existing stores depend on that."""

    kind = "wordpiece"
    vocabulary_file = "vocab.txt"
    options_key = "normalizer"
    reads_running_text = False

    def __init__(self, pieces: Sequence[str], normalizer: BertNormalizer | None = None) -> None:
        """Without a normalizer, a vocabulary that has no capital letters is taken to be uncased."""
        normalizer = normalizer or _guess_normalizer(pieces)
        file = word_piece_json(pieces, normalizer)
        ids = file["model"]["vocab"]
        if missing := [name for name in _SPECIAL_NAMES.values() if name not in ids]:
            raise InputError(f"not a WordPiece vocabulary: it lacks {' '.join(missing)}")
        special = {role: ids[name] for role, name in _SPECIAL_NAMES.items()}
        super().__init__(file, SpecialIds(**special, eod=ids.get(_EOD, special["sep"])), normalizer)
        self.vocabulary = list(pieces)  # unlike a tokenizer.json, it may list a piece twice

    @classmethod
    def restore(cls, vocabulary: bytes, options: dict[str, Any]) -> Self:
        return cls(read_lines(vocabulary), BertNormalizer(**options))

    @property
    def options(self) -> dict[str, Any]:
        return dataclasses.asdict(self.normalizer)

    def vocabulary_bytes(self) -> bytes:
        return "".join(piece + "\n" for piece in self.vocabulary).encode()

    def with_pieces(self, kept: Sequence[int]) -> "WordPieceTokenizer":
        return WordPieceTokenizer(self.pieces(kept), self.normalizer)

    @functools.cached_property
    def fingerprint(self) -> str:
        return self._hash_stored_files()

    @functools.cached_property
    def is_byte(self) -> np.ndarray:
        return np.zeros(self.size, bool)  # spares `prepare` from describing every piece

    def _is_reserved(self, piece: str) -> bool:
        return not piece or bool(RESERVED.fullmatch(piece))


def read_lines(content: bytes) -> list[str]:
    """The lines of a vocab.txt or a merges.txt."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError("not a WordPiece vocabulary in UTF-8") from error
    # Not splitlines: U+2028 is a piece of the Chinese vocabulary.
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")


def word_piece_json(pieces: Sequence[str], normalizer: BertNormalizer | None = None) -> TokenizerJson:
    """BERT's tokenizer.json. Without a normalizer, case is guessed, and accents are stripped if uncased."""
    options = normalizer or _guess_normalizer(pieces)
    return {
        "added_tokens": [],
        "normalizer": {
            **_NORMALIZER,
            "handle_chinese_chars": options.split_chinese_characters,
            "strip_accents": normalizer.strip_accents if normalizer else None,
            "lowercase": options.lowercase,
        },
        "pre_tokenizer": dict(_PRE_TOKENIZER),
        "post_processor": None,
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {**_MODEL, "vocab": {piece: index for index, piece in enumerate(pieces)}},
    }


def as_word_piece(file: TokenizerJson, pieces: list[str], special: SpecialIds) -> WordPieceTokenizer | None:
    """None unless a vocab.txt and BERT's options can express everything that the file says."""
    normalizer, controls = file["normalizer"] or {}, control_ids(pieces, special)
    names = {**_SPECIAL_NAMES, "eod": _EOD}
    if not (
        file["model"].items() >= _MODEL.items()
        and normalizer.items() >= _NORMALIZER.items()
        and file["pre_tokenizer"] == _PRE_TOKENIZER
        and all(token["id"] in controls for token in file["added_tokens"])
        and all(pieces[getattr(special, role)] in (name, "[SEP]") for role, name in names.items())
        and not any("\n" in piece for piece in pieces)
    ):
        return None
    lowercase, strip_accents = normalizer["lowercase"], normalizer["strip_accents"]
    strips = lowercase if strip_accents is None else strip_accents
    return WordPieceTokenizer(pieces, BertNormalizer(lowercase, strips, normalizer["handle_chinese_chars"]))


def _guess_normalizer(pieces: Sequence[str]) -> BertNormalizer:
    uncased = all(piece == piece.lower() or RESERVED.fullmatch(piece) for piece in pieces)
    return BertNormalizer(lowercase=uncased, strip_accents=uncased)
