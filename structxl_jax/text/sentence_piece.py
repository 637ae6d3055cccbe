"""SentencePiece vocabularies: new ones, XLNet's released one, and any other."""

import dataclasses
import logging
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import sentencepiece
import tokenizers
from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2

from structxl_jax.errors import InputError
from structxl_jax.text.documents import collapse_spaces
from structxl_jax.text.fast_tokenizer import sentence_piece_twin
from structxl_jax.text.templates import SpecialIds
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.text.words import SPACE, Piece, fallback_piece

logger = logging.getLogger(__name__)

ModelProto: Any = sentencepiece_model_pb2.ModelProto  # type: ignore[attr-defined]
_Type = ModelProto.SentencePiece
_MARKER = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_OTHER_ASCII_SPACES = "\t\n\v\f\r\x1c\x1d\x1e\x1f"
_NEEDED = ("cls", "sep", "pad", "mask")
_XLNET_FIRST_PIECES = ["<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>"]


@dataclasses.dataclass(frozen=True)
class Normalizer:
    """What is done to text before the model sees it, in this order; then white space is collapsed.

    Each step is one that Hugging Face's `tokenizers` has too, so that an export gives the same ids.
    """

    replacements: tuple[tuple[str, str], ...] = ()
    unicode_form: Literal["NFC", "NFD", "NFKC", "NFKD"] | None = None
    strip_marks: bool = False
    lowercase: bool = False

    def __call__(self, text: str) -> str:
        for old, new in self.replacements:
            text = text.replace(old, new)
        if not text.isascii():
            if self.unicode_form:
                text = unicodedata.normalize(self.unicode_form, text)
            if self.strip_marks:
                for mark in filter(unicodedata.combining, set(_NOT_ASCII.findall(text))):
                    text = text.replace(mark, "")
        if self.lowercase:
            text = text.lower()
        return collapse_spaces(text)


# SentencePiece cannot tell its own space symbol from a space, and cannot learn from NUL.
NEW_NORMALIZER = Normalizer(((SPACE, " "), ("\ufeff", ""), ("\0", "")), "NFKC")
XLNET_NORMALIZER = Normalizer((("``", '"'), ("''", '"')), "NFKD", strip_marks=True)


class SentencePieceTokenizer(Tokenizer):
    kind = "sentencepiece"
    vocabulary_file = "spiece.model"
    normalizer: Normalizer

    def __init__(self, model: bytes, normalizer: Normalizer | None = None) -> None:
        """Takes a `.model` file's content. Without a normalizer, the one that the model expects is used."""
        proto = _parse(model)
        self._model = _with_needed_pieces(model, proto)
        self.vocabulary = [piece.piece for piece in proto.pieces]
        self.normalizer = normalizer or _expected_normalizer(proto)
        self._ascii_triggers = None
        if proto.normalizer_spec.remove_extra_whitespaces and not self.normalizer.lowercase:
            replaced = (old for old, _ in self.normalizer.replacements if old.isascii())
            self._ascii_triggers = (*replaced, *_OTHER_ASCII_SPACES)
        ids = _special_ids(proto)
        self.special = SpecialIds(**{"eod": ids["sep"], **ids})
        # A user-defined symbol is matched in text, as XLNet's <eop> would be; a control symbol never is.
        for index, piece in enumerate(proto.pieces):
            is_marker = piece.type == _Type.USER_DEFINED and _MARKER.fullmatch(piece.piece)
            if is_marker or (index in ids.values() and piece.type != _Type.UNKNOWN):
                piece.type = _Type.CONTROL
        self._types = [piece.type for piece in proto.pieces]
        try:
            self._processor = sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())
        except (RuntimeError, ValueError) as error:
            raise InputError(f"SentencePiece cannot load the model: {error}") from error

    @classmethod
    def restore(cls, vocabulary: bytes, options: dict[str, Any]) -> Self:
        replacements = tuple((old, new) for old, new in options["replacements"])
        return cls(vocabulary, Normalizer(**{**options, "replacements": replacements}))

    def vocabulary_bytes(self) -> bytes:
        return self._model

    def new_backend(self) -> tokenizers.Tokenizer:
        markers = self.pieces(np.flatnonzero(self.is_special))
        return sentence_piece_twin(_parse(self._model), self.normalizer, self.special.unk, markers)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._processor.encode(self._normalize(texts), num_threads=1) if texts else []

    def encode_flat(self, texts: Sequence[str]) -> tuple[np.ndarray, list[int]]:
        # Making a Python integer of each id would cost half as much again as finding it.
        normalized = self._normalize(texts)
        encoded = self._processor.encode(normalized, num_threads=1, out_type="numpy") if texts else []
        return np.concatenate([np.empty(0, np.int32), *encoded]), list(map(len, encoded))

    def _normalize(self, texts: Sequence[str]) -> list[str]:
        """One search through all the texts usually shows that those in ASCII need nothing done."""
        joined = "".join(texts)
        if self._ascii_triggers is None or any(trigger in joined for trigger in self._ascii_triggers):
            return list(map(self.normalizer, texts))
        return [text if text.isascii() else self.normalizer(text) for text in texts]

    def _describe_pieces(self) -> list[Piece]:
        return [self._describe(index) for index in range(self.size)]

    def _describe(self, index: int) -> Piece:
        text, kind = self.vocabulary[index], self._types[index]
        if kind == _Type.BYTE:
            return fallback_piece(text)
        if kind in (_Type.NORMAL, _Type.USER_DEFINED):
            return Piece(text.lstrip(SPACE), after_space=text.startswith(SPACE))
        return Piece(special=True)


def with_rounded_scores(model: bytes) -> bytes:
    """With exact sums, `tokenizers` (float64) breaks ties as SentencePiece (float32) does."""
    proto = _parse(model)
    for piece in proto.pieces:
        piece.score = round(piece.score * 256) / 256
    return proto.SerializeToString()


def _parse(model: bytes) -> Any:
    try:
        proto = ModelProto.FromString(model)
    except DecodeError as error:
        raise InputError("not a SentencePiece model") from error
    if not any(piece.type == _Type.UNKNOWN for piece in proto.pieces):
        raise InputError("not a SentencePiece model")
    return proto


def _special_ids(proto: Any) -> dict[str, int]:
    roles = {name: role for role in (*_NEEDED, "eod") for name in (f"<{role}>", f"[{role.upper()}]")}
    ids = {}
    for index, piece in enumerate(proto.pieces):
        if role := "unk" if piece.type == _Type.UNKNOWN else roles.get(piece.piece):
            ids[role] = index
    return ids


def _with_needed_pieces(model: bytes, proto: Any) -> bytes:
    """Appends the special pieces that a model trained for another purpose lacks. Other ids do not move."""
    present = _special_ids(proto)
    missing = [f"<{role}>" for role in _NEEDED if role not in present]
    if not missing:
        return model
    logger.info("The SentencePiece model lacks %s: added at its end.", " ".join(missing))
    for name in missing:
        proto.pieces.add(piece=name, score=0.0, type=_Type.CONTROL)
    return proto.SerializeToString()


def _expected_normalizer(proto: Any) -> Normalizer:
    first_pieces = [piece.piece for piece in proto.pieces[: len(_XLNET_FIRST_PIECES)]]
    if first_pieces == _XLNET_FIRST_PIECES:
        return XLNET_NORMALIZER
    is_ours = first_pieces[:-1] == _XLNET_FIRST_PIECES[:-1] and proto.normalizer_spec.name == "identity"
    return NEW_NORMALIZER if is_ours else Normalizer()
