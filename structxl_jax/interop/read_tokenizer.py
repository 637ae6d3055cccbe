"""A released model's tokenizer, from whichever files it was saved in."""

import base64
import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from google.protobuf.message import DecodeError

from structxl_jax.errors import InputError
from structxl_jax.interop.folder import ModelFolder, read_json
from structxl_jax.text.sentence_piece import XLNET_NORMALIZER, ModelProto, SentencePieceTokenizer
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.text.word_piece import BertNormalizer, WordPieceTokenizer

logger = logging.getLogger(__name__)

# In tokenizer_config.json, where transformers keeps it when it saves the tokenizer again.
NORMALIZER_KEY = "structxl_normalizer"

_KNOWN_CLASSES = ("Bert", "DistilBert", "Electra", "Sbert", "XLNet", "PreTrained")
_XLNET_CONTROLS = ("<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>")


def read_tokenizer(folder: ModelFolder) -> Tokenizer:
    settings, fast, added = (
        read_json(folder.path / name) if (folder.path / name).exists() else {}
        for name in ("tokenizer_config.json", "tokenizer.json", "added_tokens.json")
    )
    kind = str(settings.get("tokenizer_class") or "BertTokenizer")
    if not fast and kind.partition("Tokenizer")[0] not in _KNOWN_CLASSES:
        raise InputError(
            f"{folder.name}: its tokenizer is a {kind}, which StructXL cannot follow. "
            "Use a model with BERT's WordPiece or with SentencePiece."
        )
    model_file, vocabulary_file = folder.path / "spiece.model", folder.find("vocab.txt", "*vocab*.txt")
    try:
        if model_file.exists():
            tokenizer = _sentence_piece(model_file.read_bytes(), settings)
        elif vocabulary_file:
            tokenizer = _word_piece(vocabulary_file.read_bytes(), settings, fast)
        else:
            tokenizer = _from_fast(fast, settings)
        added |= {token["content"]: token["id"] for token in fast.get("added_tokens") or []}
        beyond = [token for token, index in added.items() if index >= tokenizer.size]
    except (ValueError, KeyError, TypeError, AttributeError, DecodeError) as error:
        cause = error if isinstance(error, InputError) else repr(error)
        raise InputError(
            f"{folder.name}: its tokenizer cannot be read: {cause}. "
            "Put the model's own vocab.txt or spiece.model beside its config."
        ) from error
    if beyond:
        logger.warning(
            "%s: %d added tokens, such as %r, are not used: their text is cut into ordinary pieces.",
            *(folder.name, len(beyond), beyond[0]),
        )
    return tokenizer


def _word_piece(vocabulary: bytes, settings: Mapping[str, Any], fast: Mapping[str, Any]) -> Tokenizer:
    """tokenizer_config.json decides, as in transformers. Where no file says, the pieces show the case."""
    guessed = WordPieceTokenizer.from_vocabulary(vocabulary)
    saved = fast.get("normalizer") or {}
    lowercase = settings.get("do_lower_case", saved.get("lowercase", guessed.normalizer.lowercase))
    strip_accents = settings.get("strip_accents", saved.get("strip_accents"))
    normalizer = BertNormalizer(
        lowercase=bool(lowercase),
        strip_accents=bool(lowercase if strip_accents is None else strip_accents),
        split_chinese_characters=settings.get(
            "tokenize_chinese_chars", saved.get("handle_chinese_chars", True)
        ),
    )
    return guessed if normalizer == guessed.normalizer else WordPieceTokenizer(guessed.vocabulary, normalizer)


def _sentence_piece(model: bytes, settings: Mapping[str, Any]) -> Tokenizer:
    pieces = {
        piece.piece.lower().strip("<>[]")
        for piece in ModelProto.FromString(model).pieces
        if piece.piece[:1] in "<["
    }
    if not {"cls", "sep", "mask"} <= pieces:  # they could be added, but the weights would not know them
        raise InputError("it marks texts with other tokens than <cls>, <sep> and <mask>")
    if NORMALIZER_KEY in settings:
        return SentencePieceTokenizer.restore(model, settings[NORMALIZER_KEY])
    normalizer = dataclasses.replace(XLNET_NORMALIZER, lowercase=bool(settings.get("do_lower_case")))
    if settings.get("keep_accents"):
        normalizer = dataclasses.replace(normalizer, unicode_form=None, strip_marks=False)
    return SentencePieceTokenizer(model, normalizer)


def _from_fast(fast: Mapping[str, Any], settings: Mapping[str, Any]) -> Tokenizer:
    """Since version 5, transformers saves no vocabulary but tokenizer.json."""
    if not fast:
        raise InputError("there is no vocabulary file")
    model = fast["model"]
    kind = model.get("type") or ("Unigram" if isinstance(model["vocab"], list) else "WordPiece")
    if kind == "Unigram":
        return _sentence_piece(_unigram_model(model, fast.get("normalizer") or {}), settings)
    if kind != "WordPiece":
        raise InputError(f"tokenizer.json holds a {kind} model")
    by_id = {index: piece for piece, index in model["vocab"].items()}
    # A piece that stood twice in vocab.txt has left a gap.
    pieces = [by_id.get(index, f"[gap{index}]") for index in range(max(by_id) + 1)]
    return _word_piece("".join(f"{piece}\n" for piece in pieces).encode(), settings, fast)


def _unigram_model(model: Mapping[str, Any], normalizer: Mapping[str, Any]) -> bytes:
    proto, types = ModelProto(), ModelProto.SentencePiece
    has_bytes = proto.trainer_spec.byte_fallback = bool(model.get("byte_fallback"))
    special = dict.fromkeys(_XLNET_CONTROLS, types.CONTROL)
    special |= {f"<0x{byte:02X}>": types.BYTE for byte in range(256) if has_bytes}
    for index, (piece, score) in enumerate(model["vocab"]):
        # Training gives a score of 0 only to the symbols that it was told to keep whole.
        usual = types.NORMAL if score else types.USER_DEFINED
        kind = types.UNKNOWN if index == model["unk_id"] else special.get(piece, usual)
        proto.pieces.add(piece=piece, score=score, type=kind)
    for step in normalizer.get("normalizers", [normalizer]):
        if step.get("type") == "Precompiled":
            proto.normalizer_spec.precompiled_charsmap = base64.b64decode(step["precompiled_charsmap"])
    return proto.SerializeToString()
