"""Loads a tokenizer: from a saved folder, a vocabulary file or the content of a tokenizer.json."""

import dataclasses
import json
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

import tokenizers
from etils import epath

from structxl_jax.errors import InputError
from structxl_jax.files.paths import raise_if_outage
from structxl_jax.text.fast_tokenizer import FastTokenizer, parse_backend, vocabulary_of
from structxl_jax.text.sentence_piece import SentencePieceTokenizer
from structxl_jax.text.templates import SpecialIds, Template, detect_template, to_post_processor
from structxl_jax.text.tokenizer import FORMAT_VERSION, SETTINGS_FILE, Tokenizer, TokenizerJson
from structxl_jax.text.word_piece import WordPieceTokenizer, as_word_piece, read_lines

logger = logging.getLogger(__name__)

_STORED_KINDS: dict[str, type[Tokenizer]] = {
    entry.kind: entry for entry in (SentencePieceTokenizer, FastTokenizer, WordPieceTokenizer)
}
_CHOICES = (
    "Pass a tokenizer.json, a SentencePiece .model file, a vocab.txt, a token store or a run directory."
)
_MAX_FILE_BYTES = 1 << 27
_JSON_START = re.compile(rb'\{\s*"\w+"\s*:')

_USUAL_NAMES = {
    "unk": ("[UNK]", "<unk>"),
    "cls": ("[CLS]", "<cls>", "<s>"),
    "sep": ("[SEP]", "<sep>", "</s>"),
    "pad": ("[PAD]", "<pad>"),
    "mask": ("[MASK]", "<mask>"),
    "eod": ("[EOD]", "<eod>"),
}


def find_tokenizer(name: epath.PathLike) -> Tokenizer:
    """The tokenizer of a vocabulary file, a token store or a run directory."""
    path = epath.Path(name)
    if not path.exists():
        raise InputError(f"{path}: no such tokenizer. {_CHOICES}")
    if path.is_dir():
        for folder in (path / "tokenizer", path):
            if (folder / SETTINGS_FILE).exists():
                return load_tokenizer(folder)
        raise InputError(f"{path}: the folder holds no saved tokenizer. {_CHOICES}")
    try:
        if path.stat().length > _MAX_FILE_BYTES:
            raise InputError("too large to be a vocabulary")
        content = path.read_bytes()
        if path.suffix == ".json" or _JSON_START.match(content):
            return _read_tokenizer_json(content)
        # A SentencePiece model has NUL bytes, in its unknown piece's score of 0.0. A vocab.txt has none.
        if b"\0" in content:
            return SentencePieceTokenizer(content)
        tokenizer = WordPieceTokenizer(read_lines(content))
    except (InputError, OSError) as error:
        raise_if_outage(error, path)
        raise InputError(f"{path}: {error}. {_CHOICES}") from error
    if tokenizer.normalizer.lowercase:
        logger.info("%s has no capital letters, so text is lower-cased and its accents are dropped.", path)
    return tokenizer


def _read_tokenizer_json(content: bytes) -> Tokenizer:
    try:
        file = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not a tokenizer.json ({error})") from error
    if not isinstance(file, dict) or not isinstance(file.get("model"), dict):
        raise InputError("not a tokenizer.json, since it has no model")
    return tokenizer_from_json(file, TokenizerExtras())


def load_tokenizer(folder: epath.PathLike) -> Tokenizer:
    """Reads what `Tokenizer.save` wrote."""
    folder = epath.Path(folder)
    try:
        settings = json.loads((folder / SETTINGS_FILE).read_text())
        if settings["version"] == FORMAT_VERSION:
            entry = _STORED_KINDS[settings["kind"]]
            vocabulary = (folder / entry.vocabulary_file).read_bytes()
            tokenizer = entry.restore(vocabulary, settings[entry.options_key])
            if tokenizer.fingerprint != settings["fingerprint"]:
                raise ValueError("its files were changed after it was saved")
            return tokenizer
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise_if_outage(error, folder)
        raise InputError(
            f"{folder}: cannot read the saved tokenizer ({error}). Restore the folder from a copy."
        ) from error
    raise InputError(
        f"{folder}: the tokenizer has format version {settings['version']}, and this release reads "
        f"{FORMAT_VERSION}. Upgrade structxl-jax."
    )


@dataclasses.dataclass(frozen=True)
class TokenizerExtras:
    """What a model's tokenizer_config.json and config.json add to its tokenizer.json."""

    special_tokens: Mapping[str, str] = dataclasses.field(default_factory=dict)  # by role, such as "cls"
    added_tokens: Sequence[tokenizers.AddedToken] = ()  # in the order of their ids
    template: Template | None = None  # used where the file has no post-processor
    returns_token_type_ids: bool = True
    vocab_size: int | None = None  # of the model's embedding


def tokenizer_from_json(source: Mapping[str, Any], config: TokenizerExtras) -> FastTokenizer:
    """Takes the content of any tokenizer.json."""
    backend = parse_backend({**source, "truncation": None, "padding": None})
    registered = {token.content for token in backend.get_added_tokens_decoder().values()}
    backend.add_tokens([token for token in config.added_tokens if token.content not in registered])
    file = json.loads(backend.to_str())
    file["model"]["vocab"] = source["model"]["vocab"]  # the library would change the scores' last digits
    if file["model"].get("dropout"):
        file["model"]["dropout"] = None
    _drop_tokens_without_embedding(file, config.vocab_size)

    vocabulary, detected = vocabulary_of(file), detect_template(backend.post_processor)
    template_ids = {"cls": detected.cls, "sep": detected.sep} if detected else {}
    special = _special_ids(file["model"], vocabulary, config.special_tokens, template_ids)
    _require_unknown_token(backend)
    template = detected.template if detected else config.template
    if template and not detected:
        file["post_processor"] = json.loads(to_post_processor(template, special, vocabulary).__getstate__())
    # BERT's tokenizer must have one fingerprint, whether it comes from a vocab.txt or a tokenizer.json.
    has_default_template = not template or (
        template.separators == 1 and (template.numbers_segments or not config.returns_token_type_ids)
    )
    if has_default_template and (word_piece := as_word_piece(file, vocabulary, special)):
        return word_piece
    return FastTokenizer(file, special)


def _drop_tokens_without_embedding(file: TokenizerJson, vocab_size: int | None) -> None:
    limit = max(vocab_size or 0, len(file["model"]["vocab"]))
    if vocab_size and (dropped := [token for token in file["added_tokens"] if token["id"] >= limit]):
        logger.warning(
            "%d added tokens, such as %r, have no embedding in the model, so they are tokenized as ordinary "
            "text. To use them, call resize_token_embeddings in transformers.",
            *(len(dropped), dropped[0]["content"]),
        )
        file["added_tokens"] = [token for token in file["added_tokens"] if token["id"] < limit]


def _special_ids(
    model: TokenizerJson, vocabulary: Sequence[str], names: Mapping[str, str], template_ids: Mapping[str, int]
) -> SpecialIds:
    ids, special = {piece: index for index, piece in enumerate(vocabulary)}, {}
    for role, usual in _USUAL_NAMES.items():
        choices = (model.get(f"{role}_token"), names.get(role), *usual)
        if present := [ids[name] for name in choices if name in ids]:
            special[role] = present[0]
    special |= {**template_ids, **({} if model.get("unk_id") is None else {"unk": model["unk_id"]})}
    for role in ("cls", "sep", "pad", "mask"):
        if special.get(role, len(vocabulary)) >= len(vocabulary):
            raise InputError(
                f"it has no {role} token: its vocabulary has no {' or '.join(_USUAL_NAMES[role])}, "
                f"and no tokenizer_config.json names one of its tokens as {role}_token"
            )
    # A byte-level vocabulary spells any text, so it may have no unknown token.
    return SpecialIds(**{"unk": special["pad"], "eod": special["sep"], **special})


def _require_unknown_token(backend: tokenizers.Tokenizer) -> None:
    try:
        backend.encode("\U00010300")
    except Exception as error:  # the library raises nothing narrower
        raise InputError(
            f"it has no unknown token for characters outside its vocabulary ({error})"
        ) from error
