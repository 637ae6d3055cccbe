"""A fast tokenizer: any tokenizer.json, run by Hugging Face's `tokenizers`. Also its variant for taggers."""

import dataclasses
import functools
import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tokenizers

from structxl_jax.errors import InputError, first_line
from structxl_jax.text.templates import SpecialIds, detect_template
from structxl_jax.text.tokenizer import Tokenizer, TokenizerJson
from structxl_jax.text.words import SPACE, Piece, fallback_piece, piece_of_bytes

RESERVED = re.compile(r"\[\w+\]|</?\w+>")  # a piece such as [unused0] or </s>
# Control tokens even where no template uses them, as beside XLNet's <cls> or MPNet's [UNK].
_CONTROL_NAMES = ("<s>", "</s>", "<unk>", "<eop>")
_BYTE_PIECE = re.compile(r"<0x[0-9A-F]{2}>")
# Byte-level BPE writes a printable byte as its Latin-1 character, and numbers the others from 256.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTES = {chr(byte): bytes([byte]) for byte in _PRINTABLE} | {
    chr(point): bytes([byte]) for point, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}), 256)
}

SYMBOL = r"[\p{So}\p{Sc}][\p{M}\p{Sk}\x{200D}]*"  # an emoji with its skin tone, or a currency sign
_CHARACTER_WORDS = r"[\p{Han}\p{Hiragana}\p{Katakana}]"  # scripts that are tagged a character at a time


@dataclasses.dataclass(frozen=True)
class PipelineSummary:
    """Equal for two files that give the same ids."""

    digest: str
    lowercase: bool


class FastTokenizer(Tokenizer):
    kind = "json"
    vocabulary_file = "tokenizer.json"
    options_key = "special"
    reads_running_text = True

    def __init__(self, file: TokenizerJson, special: SpecialIds, normalizer: Any = None) -> None:
        """Takes a file with every field written out. `tokenizer_from_json` takes any."""
        # The bytes take a fraction of the parsed file's memory.
        self._content, self.special = json.dumps(file, ensure_ascii=False).encode(), special
        self.vocabulary = vocabulary_of(file)
        self._control_ids = control_ids(self.vocabulary, special)
        backend = parse_backend(_with_unmatchable(file, set(self.pieces(self._control_ids))))
        detected = detect_template(backend.post_processor)
        self.template = detected.template if detected else None
        backend.post_processor, backend.encode_special_tokens = None, True
        if backend.normalizer is None:
            backend.normalizer = tokenizers.normalizers.Sequence([])
        self.backend = backend
        lowercase = "A" not in backend.normalizer.normalize_str("A")
        self.normalizer = normalizer or PipelineSummary(self._digest(file), lowercase)

    @classmethod
    def restore(cls, vocabulary: bytes, options: dict[str, Any]) -> Self:
        return cls(json.loads(vocabulary), SpecialIds(**options))

    @property
    def options(self) -> dict[str, Any]:
        return dataclasses.asdict(self.special)

    def vocabulary_bytes(self) -> bytes:
        return self._content

    def new_backend(self) -> tokenizers.Tokenizer:
        return tokenizers.Tokenizer.from_buffer(self._content)

    def to_json(self) -> TokenizerJson:
        # Not through `tokenizers`, which would change the last digits of a unigram model's scores.
        file: TokenizerJson = json.loads(self._content)
        return file

    def with_pieces(self, kept: Sequence[int]) -> "FastTokenizer":
        file, new = self.to_json(), {old: new for new, old in enumerate(kept)}
        model, vocabulary = file["model"], file["model"]["vocab"]
        if isinstance(vocabulary, list):
            model["vocab"] = [entry for old, entry in enumerate(vocabulary) if old in new]
            model["unk_id"] = new.get(model["unk_id"])
        else:
            model["vocab"] = {piece: new[old] for piece, old in vocabulary.items() if old in new}
        if "merges" in model:
            model["merges"] = [
                pair for pair in model["merges"] if merged(pair, model) <= model["vocab"].keys()
            ]
        for token in file["added_tokens"]:
            token["id"] = new[token["id"]]
        file["post_processor"] = _renumbered(file["post_processor"], new)
        return FastTokenizer(file, SpecialIds(**{role: new[old] for role, old in self.options.items()}))

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [each.ids for each in self.backend.encode_batch_fast(list(texts), add_special_tokens=False)]

    @functools.cached_property
    def fingerprint(self) -> str:
        return str(self.normalizer.digest)

    def _digest(self, file: TokenizerJson) -> str:
        """Hashes what decides the ids. The file's bytes change whenever transformers saves it."""
        model = dict(file["model"])
        pieces = model.pop("vocab")
        decisive = [
            self.vocabulary,
            self.options,
            [f"{score:.5g}" for _, score in pieces] if isinstance(pieces, list) else [],
            [_canonical(step) for step in (model, *pipeline_steps(file))],
            [_canonical(token) for token in file["added_tokens"] if token["id"] not in self._control_ids],
        ]
        return hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()[:32]

    def _describe_pieces(self) -> list[Piece]:
        file = self.to_json()
        describe = _piece_describer(file, self.vocabulary)
        added = {token["id"]: token for token in file["added_tokens"]}
        special = self._control_ids | {index for index, token in added.items() if token["special"]}
        return [
            Piece(special=True)
            if index in special or self._is_reserved(piece)
            else Piece(piece.strip(), after_space=True)
            if index in added
            else describe(piece)
            for index, piece in enumerate(self.vocabulary)
        ]

    def _is_reserved(self, piece: str) -> bool:
        return bool(RESERVED.fullmatch(piece)) and not _BYTE_PIECE.fullmatch(piece)


def parse_backend(file: Mapping[str, Any]) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_str(json.dumps(file))
    except Exception as error:  # the library raises nothing narrower
        cause = first_line(error).partition(" at line ")[0]  # a line of our dump, not of the user's file
        raise InputError(f"the `tokenizers` library refuses it ({cause})") from error


def vocabulary_of(file: TokenizerJson) -> list[str]:
    pieces = file["model"]["vocab"]
    if isinstance(pieces, list):
        by_id = {index: piece for index, (piece, _) in enumerate(pieces)}
    else:
        by_id = {index: piece for piece, index in pieces.items()}
    by_id |= {token["id"]: token["content"] for token in file["added_tokens"]}
    if max(by_id, default=0) >= 2 * len(by_id):
        raise InputError("most of its ids have no piece")
    # A piece that was listed twice in vocab.txt keeps only its last id, which leaves a gap.
    return [by_id.get(index, f"[gap{index}]") for index in range(max(by_id) + 1)]


def control_ids(vocabulary: Sequence[str], special: SpecialIds) -> set[int]:
    """The ids of the tokens that are never matched in text."""
    named = (vocabulary.index(name) for name in _CONTROL_NAMES if name in vocabulary)
    return {*dataclasses.astuple(special), *named}


def pipeline_steps(file: Mapping[str, Any]) -> Iterator[TokenizerJson]:
    """The normalizers and then the pre-tokenizers, with each `Sequence` flattened."""
    pending = [file.get("normalizer"), file.get("pre_tokenizer")]
    while pending:
        step = pending.pop(0)
        if step and step["type"] == "Sequence":
            pending[:0] = step.get("normalizers", step.get("pretokenizers"))
        elif step:
            yield step


def _canonical(step: TokenizerJson) -> TokenizerJson:
    """One spelling for settings that mean the same."""
    if step.get("type") == "BertNormalizer" and step["strip_accents"] is None:
        step = step | {"strip_accents": step["lowercase"]}
    return {key: value for key, value in step.items() if value and key != "trim_offsets"}


def merged(pair: Sequence[str], model: TokenizerJson) -> set[str]:
    """The two pieces of a BPE merge, and the one that it makes."""
    left, right = pair
    return {left, right, left + right.removeprefix(model["continuing_subword_prefix"] or "")}


def _renumbered(processor: Any, new: Mapping[int, int]) -> Any:
    """A post-processor has ids in its `cls` and `sep`, or in a template's special tokens."""
    if not processor:
        return processor
    for role in {"cls", "sep"} & processor.keys():
        processor[role][1] = new[processor[role][1]]
    for token in processor.get("special_tokens", {}).values():
        token["ids"] = [new[old] for old in token["ids"]]
    for part in processor.get("processors", ()):
        _renumbered(part, new)
    return processor


def _with_unmatchable(file: TokenizerJson, pieces: set[str]) -> TokenizerJson:
    """Renames these pieces to what no text holds, since a model would match `<s>` like any other piece."""
    names, model = {piece: f"\uffff{piece}\ufffe" for piece in pieces}, dict(file["model"])
    if isinstance(model["vocab"], list):
        model["vocab"] = [[names.get(piece, piece), score] for piece, score in model["vocab"]]
    else:
        model["vocab"] = {names.get(piece, piece): index for piece, index in model["vocab"].items()}
        model["unk_token"] = names.get(model["unk_token"], model["unk_token"])
    if "merges" in model:
        model["merges"] = [pair for pair in model["merges"] if pieces.isdisjoint(merged(pair, model))]
    added = [
        token | {"content": names[token["content"]], "special": True, "normalized": False}
        if token["content"] in pieces
        else token | {"special": False}
        for token in file["added_tokens"]
    ]
    return file | {"model": model, "added_tokens": added}


def _piece_describer(file: TokenizerJson, vocabulary: Sequence[str]) -> Callable[[str], Piece]:
    """Reads a piece by the file's way of marking words: byte-level spaces, `##`, `</w>` or `▁`."""
    model, steps = file["model"], {step["type"]: step for step in pipeline_steps(file)}
    if "ByteLevel" in steps:
        return lambda piece: piece_of_bytes(b"".join(_BYTES.get(each) or each.encode() for each in piece))
    prefix, suffix = model.get("continuing_subword_prefix"), model.get("end_of_word_suffix")
    space = steps.get("Metaspace", {}).get("replacement", SPACE)
    marks_spaces = any(piece.startswith(space) for piece in vocabulary)

    def describe(piece: str) -> Piece:
        if model.get("byte_fallback") and _BYTE_PIECE.fullmatch(piece):
            return fallback_piece(piece)
        if prefix:
            return Piece(piece.removeprefix(prefix) or piece, after_space=not piece.startswith(prefix))
        if suffix:
            return Piece(piece.removesuffix(suffix), before_space=piece.endswith(suffix))
        return Piece(piece.lstrip(space), after_space=piece.startswith(space) or not marks_spaces)

    return describe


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
