"""A released model's tokenizer, from whichever files it was saved in."""

import dataclasses
import json
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import tokenizers
from google.protobuf.message import DecodeError

from structxl_jax.errors import InputError
from structxl_jax.interop.folder import ModelFolder, read_json
from structxl_jax.text.json_tokenizer import Parts, layout_ids, steps_of
from structxl_jax.text.sentence_piece import XLNET_NORMALIZER, ModelProto, SentencePieceTokenizer
from structxl_jax.text.templates import CLS_FIRST, CLS_LAST, TEMPLATES
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.text.tokenizer_file import Companions, tokenizer_from_file
from structxl_jax.text.word_piece import WordPieceTokenizer, bert_backend, guess_normalizer, read_pieces

logger = logging.getLogger(__name__)

# In tokenizer_config.json, where transformers keeps it when it saves the tokenizer again.
NORMALIZER_KEY = "structxl_normalizer"

Settings = Mapping[str, Any]

# How transformers' classes lay texts out. Any other class does as its tokenizer.json says.
_CLASS_TEMPLATES = {
    **dict.fromkeys(("bert", "distilbert", "electra", "sbert", "structbert"), CLS_FIRST),
    **dict.fromkeys(("roberta", "xlmroberta", "camembert", "mpnet"), TEMPLATES["<s> A </s></s> B </s>"]),
    "xlnet": CLS_LAST,
}
# Those classes put these settings in the place of the file's.
_STEP_SETTINGS = {
    "BertNormalizer": {
        "do_lower_case": "lowercase",
        "strip_accents": "strip_accents",
        "tokenize_chinese_chars": "handle_chinese_chars",
    },
    "ByteLevel": {"add_prefix_space": "add_prefix_space"},
}
_ROLES = ("unk", "sep", "pad", "cls", "mask")
_TOKEN_FIELDS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")
_SAVE_AGAIN = "AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER) in transformers writes one."


def read_tokenizer(folder: ModelFolder) -> Tokenizer:
    config, settings, special, added, file = (
        read_json(path) if (path := folder.path / f"{name}.json").exists() else dict[str, Any]()
        for name in ("config", "tokenizer_config", "special_tokens_map", "added_tokens", "tokenizer")
    )
    if "added_tokens_decoder" not in settings:  # it has taken the place of the two older files
        settings |= special
    kind = str(settings.get("tokenizer_class") or config.get("tokenizer_class") or "")
    stem = (kind.partition("Tokenizer")[0] or kind or str(config.get("model_type", "bert"))).lower()
    template = _CLASS_TEMPLATES.get(stem.replace("-", ""))
    if kind and not (file or template or stem in ("pretrained", "tokenizersbackend")):
        raise InputError(
            f"{folder.name}: its tokenizer is a {kind}, which StructXL cannot follow. "
            "Use a model with a tokenizer.json."
        )
    try:
        companions = Companions(
            names={role: _token(name).content for role in _ROLES if (name := settings.get(f"{role}_token"))},
            added=list(_added_tokens(settings, added)),
            template=template,
            gives_segments="token_type_ids" in settings.get("model_input_names", ["token_type_ids"]),
            rows=config.get("vocab_size"),
        )
        return _read(folder, file, settings, companions)
    except (ValueError, KeyError, TypeError, AttributeError, DecodeError) as error:
        cause = error if isinstance(error, InputError) else repr(error)
        raise InputError(
            f"{folder.name}: its tokenizer cannot be read: {cause}. "
            f"Put the model's own tokenizer.json beside its config; {_SAVE_AGAIN}"
        ) from error


def _read(folder: ModelFolder, file: Parts, settings: Settings, companions: Companions) -> Tokenizer:
    model_file = folder.path / "spiece.model"
    if model_file.exists() and (not file or NORMALIZER_KEY in settings or _normalizes_as_xlnet(file)):
        tokenizer = _sentence_piece(model_file.read_bytes(), settings)
        registered = {token.content for token in companions.added}
        registered |= {token["content"] for token in file.get("added_tokens") or []}
        if registered <= set(tokenizer.pieces(layout_ids(tokenizer.vocabulary, tokenizer.special))):
            return tokenizer
        file = file or json.loads(tokenizer.new_backend().to_str())
    vocabulary_file = folder.find("vocab.txt", "*vocab*.txt")
    pieces = read_pieces(vocabulary_file.read_bytes()) if vocabulary_file else []
    follows_settings = companions.template or not file
    file = file or json.loads(_older_backend(folder, pieces, companions).to_str())
    for step in steps_of(file) if follows_settings else ():
        names = _STEP_SETTINGS.get(step["type"], {})
        step |= {field: settings[key] for key, field in names.items() if settings.get(key) is not None}
    found = tokenizer_from_file(file, companions)
    if not (companions.template or file.get("post_processor")):
        logger.warning("%s: its tokenizer adds no special tokens to a text, but StructXL does.", folder.name)
    # Only vocab.txt knows a piece that stands in it twice.
    if isinstance(found, WordPieceTokenizer) and len(set(pieces)) < len(pieces) == found.size:
        return WordPieceTokenizer(pieces, found.normalizer)
    return found


def _older_backend(folder: ModelFolder, pieces: list[str], companions: Companions) -> tokenizers.Tokenizer:
    """Of a folder without tokenizer.json."""
    if pieces:
        backend = bert_backend(pieces, guess_normalizer(pieces), companions.names.get("unk", "[UNK]"))
        backend.normalizer.strip_accents = None  # so it follows the case, whatever the settings make that
        return backend
    if not (folder.path / "merges.txt").exists():
        raise InputError("there is no vocabulary file that StructXL reads")
    lines = read_pieces((folder.path / "merges.txt").read_bytes())
    merges = [tuple(line.split(" ")) for line in lines if line and not line.startswith("#version")]
    vocabulary = read_json(folder.path / "vocab.json")
    return tokenizers.ByteLevelBPETokenizer(vocabulary, merges, add_prefix_space=False)._tokenizer


def _normalizes_as_xlnet(file: Parts) -> bool:
    return any(step.get("pattern") == {"String": "``"} for step in steps_of(file))


def _sentence_piece(model: bytes, settings: Settings) -> Tokenizer:
    pieces = {
        piece.piece.lower().strip("<>[]")
        for piece in ModelProto.FromString(model).pieces
        if piece.piece[:1] in "<["
    }
    if not {"cls", "sep", "mask"} <= pieces:  # they could be added, but the weights would not know them
        raise InputError("spiece.model marks texts with other tokens than <cls>, <sep> and <mask>")
    if NORMALIZER_KEY in settings:
        return SentencePieceTokenizer.restore(model, settings[NORMALIZER_KEY])
    normalizer = dataclasses.replace(XLNET_NORMALIZER, lowercase=bool(settings.get("do_lower_case")))
    if settings.get("keep_accents"):
        normalizer = dataclasses.replace(normalizer, unicode_form=None, strip_marks=False)
    return SentencePieceTokenizer(model, normalizer)


def _added_tokens(settings: Settings, older: Mapping[str, int]) -> Iterator[tokenizers.AddedToken]:
    """Each once, in the order in which transformers registers them."""
    named = [settings.get(f"{role}_token") for role in ("bos", "eos", *_ROLES)]
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    named += extra.values() if isinstance(extra, dict) else extra
    special = {token.content: token for token in map(_token, filter(None, named))}
    if "added_tokens_decoder" in settings:
        numbered = {int(index): _token(token) for index, token in settings["added_tokens_decoder"].items()}
    else:
        numbered = {index: special.get(name, tokenizers.AddedToken(name)) for name, index in older.items()}
    for index in sorted(numbered):
        special.pop(numbered[index].content, None)
        yield numbered[index]
    yield from special.values()


def _token(saved: str | Settings) -> tokenizers.AddedToken:
    fields: dict[str, Any] = {"special": True, **({"content": saved} if isinstance(saved, str) else saved)}
    return tokenizers.AddedToken(**{key: fields[key] for key in _TOKEN_FIELDS if key in fields})
