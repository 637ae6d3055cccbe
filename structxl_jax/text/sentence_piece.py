"""A SentencePiece tokenizer: running one, converting it to a fast tokenizer, and training a new one."""

import dataclasses
import functools
import heapq
import io
import logging
import re
import sys
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np
import sentencepiece
import tokenizers
from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

from structxl_jax.errors import InputError
from structxl_jax.text.documents import collapse_spaces
from structxl_jax.text.sentences import cut_to_length
from structxl_jax.text.templates import SpecialIds
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.text.words import SPACE, Piece, fallback_piece

logger = logging.getLogger(__name__)

ModelProto: Any = sentencepiece_model_pb2.ModelProto  # type: ignore[attr-defined]
_Type = ModelProto.SentencePiece
_MARKER = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_OTHER_ASCII_SPACES = "\t\n\v\f\r\x1c\x1d\x1e\x1f"
_FINAL_SIGMA = r"(?<=\p{Cased})Σ(?!\p{Case_Ignorable}*\p{Cased})"
_REQUIRED_ROLES = ("cls", "sep", "pad", "mask")
_XLNET_FIRST_PIECES = ["<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>"]

SAMPLE_CHARACTERS_PER_PIECE = 1000
MIN_VOCAB_SIZE, MAX_VOCAB_SIZE = 300, 1_000_000

_CONTROL_PIECES = ["<cls>", "<sep>", "<pad>", "<mask>", "<eod>"]  # After <unk> <s> </s>, as in XLNet.
_FIXED_PIECES = 3 + len(_CONTROL_PIECES) + 256
_PASSAGE_CHARACTERS = 1000
_COVERAGE = 0.9995
_MAX_SHARE_OF_CHARACTER_PIECES = 0.85
# The order of floating-point sums follows the thread count, and so would the vocabulary.
_THREADS = 8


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


# SentencePiece cannot tell a literal ▁ from a space, and cannot learn from NUL.
NEW_NORMALIZER = Normalizer(((SPACE, " "), ("\ufeff", ""), ("\0", "")), "NFKC")
XLNET_NORMALIZER = Normalizer((("``", '"'), ("''", '"')), "NFKD", strip_marks=True)


class SentencePieceTokenizer(Tokenizer):
    kind = "sentencepiece"
    vocabulary_file = "spiece.model"
    normalizer: Normalizer

    def __init__(self, model: bytes, normalizer: Normalizer | None = None) -> None:
        """Takes a `.model` file's content. Without a normalizer, the one that the model expects is used."""
        proto = _parse(model)
        self._model = _with_required_pieces(model, proto)
        self.vocabulary = [piece.piece for piece in proto.pieces]
        self.normalizer = normalizer or _expected_normalizer(proto)
        self._ascii_triggers = None  # ASCII text without these needs no normalizing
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
        return _to_fast_tokenizer(_parse(self._model), self.normalizer, self.special.unk, markers)

    def with_pieces(self, kept: Sequence[int]) -> "SentencePieceTokenizer":
        whole, part = _parse(self._model), _parse(self._model)
        del part.pieces[:]
        part.pieces.extend(whole.pieces[index] for index in kept)
        return SentencePieceTokenizer(part.SerializeToString(), self.normalizer)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._processor.encode(self._normalize(texts), num_threads=1) if texts else []

    def encode_flat(self, texts: Sequence[str]) -> tuple[np.ndarray, list[int]]:
        # Python lists of ids would take half as long again as arrays.
        normalized = self._normalize(texts)
        encoded = self._processor.encode(normalized, num_threads=1, out_type="numpy") if texts else []
        return np.concatenate([np.empty(0, np.int32), *encoded]), list(map(len, encoded))

    def _normalize(self, texts: Sequence[str]) -> list[str]:
        """Skips the ASCII texts where one search through all texts shows that they would not change."""
        joined = "".join(texts)
        if self._ascii_triggers is None or any(trigger in joined for trigger in self._ascii_triggers):
            return list(map(self.normalizer, texts))
        return [text if text.isascii() else self.normalizer(text) for text in texts]

    def _describe_pieces(self) -> list[Piece]:
        return [self._describe(index) for index in range(self.size)]

    def _describe(self, index: int) -> Piece:
        text, piece_type = self.vocabulary[index], self._types[index]
        if piece_type == _Type.BYTE:
            return fallback_piece(text)
        if piece_type in (_Type.NORMAL, _Type.USER_DEFINED):
            return Piece(text.lstrip(SPACE), after_space=text.startswith(SPACE))
        return Piece(special=True)


def with_rounded_scores(model: bytes) -> bytes:
    """Rounded scores sum exactly, so `tokenizers` (float64) breaks ties as SentencePiece (float32) does."""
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
    roles = {name: role for role in (*_REQUIRED_ROLES, "eod") for name in (f"<{role}>", f"[{role.upper()}]")}
    ids = {}
    for index, piece in enumerate(proto.pieces):
        if role := "unk" if piece.type == _Type.UNKNOWN else roles.get(piece.piece):
            ids[role] = index
    return ids


def _with_required_pieces(model: bytes, proto: Any) -> bytes:
    """Appends the special pieces that a model trained for another purpose lacks. Other ids do not move."""
    present = _special_ids(proto)
    missing = [f"<{role}>" for role in _REQUIRED_ROLES if role not in present]
    if not missing:
        return model
    logger.info(
        "The SentencePiece model lacks the special tokens %s, so they are appended.", " ".join(missing)
    )
    for name in missing:
        proto.pieces.add(piece=name, score=0.0, type=_Type.CONTROL)
    return proto.SerializeToString()


def _expected_normalizer(proto: Any) -> Normalizer:
    first_pieces = [piece.piece for piece in proto.pieces[: len(_XLNET_FIRST_PIECES)]]
    if first_pieces == _XLNET_FIRST_PIECES:
        return XLNET_NORMALIZER
    is_trained_by_prepare = (
        first_pieces[:-1] == _XLNET_FIRST_PIECES[:-1] and proto.normalizer_spec.name == "identity"
    )
    return NEW_NORMALIZER if is_trained_by_prepare else Normalizer()


def _to_fast_tokenizer(
    proto: Any, normalizer: Normalizer, unknown_id: int, special_pieces: Sequence[str]
) -> tokenizers.Tokenizer:
    """Gives the same ids. It adds no special tokens, and matches none of the special pieces in text."""
    fast_tokenizer, spec = tokenizers.Tokenizer(_fast_model(proto, unknown_id)), proto.normalizer_spec
    steps = list(_fast_normalizers(normalizer))
    if spec.precompiled_charsmap:
        steps.append(normalizers.Precompiled(spec.precompiled_charsmap))
    steps += [normalizers.Replace(Regex(r"\A +| +\z"), ""), normalizers.Replace(Regex(" {2,}"), " ")]
    fast_tokenizer.normalizer = normalizers.Sequence(steps)
    spaces: dict[str, Any] = {
        "replacement": SPACE,
        "prepend_scheme": "always" if spec.add_dummy_prefix else "never",
    }
    fast_tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Metaspace(**spaces, split=proto.trainer_spec.split_by_whitespace),
            pre_tokenizers.Split(_closing_bracket_of(special_pieces), "merged_with_next"),
        ]
    )
    fast_tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace(**spaces)])
    return fast_tokenizer


def _fast_model(proto: Any, unknown_id: int) -> models.Model:
    spec, scored = proto.trainer_spec, [(piece.piece, piece.score) for piece in proto.pieces]
    if spec.model_type == spec.UNIGRAM:
        return models.Unigram(scored, unknown_id, spec.byte_fallback)
    if spec.model_type != spec.BPE:
        raise InputError(
            "the SentencePiece model is of the word or character type, which the `tokenizers` library "
            "cannot run. Use a unigram or BPE model."
        )
    ids = {piece: index for index, (piece, _) in enumerate(scored)}
    merges = [
        (piece[:cut], piece[cut:])
        for piece, _ in sorted(scored, key=lambda entry: -entry[1])
        for cut in range(1, len(piece))
        if piece[:cut] in ids and piece[cut:] in ids
    ]
    return models.BPE(
        ids, merges, unk_token=scored[unknown_id][0], fuse_unk=True, byte_fallback=spec.byte_fallback
    )


def _fast_normalizers(normalizer: Normalizer) -> Iterator[normalizers.Normalizer]:
    for old, new in normalizer.replacements:
        yield normalizers.Replace(old, new)
    if normalizer.unicode_form:
        yield getattr(normalizers, normalizer.unicode_form)()
    if normalizer.strip_marks:
        # StripAccents would remove the vowel signs of Indian scripts too.
        yield normalizers.Replace(Regex(_character_class(unicodedata.combining)), "")
    if normalizer.lowercase:
        yield normalizers.Replace(Regex(_FINAL_SIGMA), "ς")
        yield normalizers.Lowercase()
    yield normalizers.Replace(Regex(_character_class(str.isspace)), " ")


@functools.cache
def _character_class(belongs: Callable[[str], object]) -> str:
    """A pattern for the characters with this property, other than the plain space."""
    characters = filter(belongs, map(chr, range(sys.maxunicode + 1)))
    return "[" + "".join(f"\\x{{{ord(each):X}}}" for each in characters if each != " ") + "]"


def _closing_bracket_of(special_pieces: Sequence[str]) -> Regex:
    """A split there keeps text such as `<s>` or `<0x41>` from being read as the piece of that name."""
    openings = [re.escape(piece[:-1]) for piece in special_pieces if len(piece) > 1 and piece[-1] in ">]"]
    return Regex(rf"(?<={'|'.join([*openings, '<0x[0-9A-F][0-9A-F]'])})[>\]]")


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
        # With all the pieces that it gives, most would be seen only once or twice.
        fitting = max(int(float(f"{tokenizer.size / 4:.1g}")), MIN_VOCAB_SIZE)
        smaller = (
            f"Pass a smaller --vocab-size, such as {fitting}, add" if tokenizer.size >= fitting else "Add"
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
