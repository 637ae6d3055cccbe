"""Reads a released model's tokenizer, and writes ours so that transformers gives the same ids."""

import dataclasses
import json
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import tokenizers
from google.protobuf.message import DecodeError

from structxl_jax.config.schema import ModelConfig
from structxl_jax.errors import InputError
from structxl_jax.interop.folder import ModelFolder, read_json
from structxl_jax.interop.model import LoadedModel
from structxl_jax.text.fast_tokenizer import control_ids, parse_backend, pipeline_steps, word_by_word
from structxl_jax.text.find_tokenizer import TokenizerExtras, tokenizer_from_json
from structxl_jax.text.sentence_piece import XLNET_NORMALIZER, ModelProto, SentencePieceTokenizer
from structxl_jax.text.templates import CLS_FIRST, CLS_LAST, DOUBLE_SEP, Template, to_post_processor
from structxl_jax.text.tokenizer import Tokenizer, TokenizerJson
from structxl_jax.text.word_piece import WordPieceTokenizer, read_lines, word_piece_json

logger = logging.getLogger(__name__)

# Holds a SentencePiece normalizer in tokenizer_config.json, whose keys survive `save_pretrained`.
NORMALIZER_KEY = "structxl_normalizer"

Settings = Mapping[str, Any]

# The template of each tokenizer class of transformers. Any other class follows its tokenizer.json.
_CLASS_TEMPLATES = {
    **dict.fromkeys(("bert", "distilbert", "electra", "sbert", "structbert"), CLS_FIRST),
    **dict.fromkeys(("roberta", "xlmroberta", "camembert", "mpnet"), DOUBLE_SEP),
    "xlnet": CLS_LAST,
}
# In those classes, these keys of tokenizer_config.json override these fields of tokenizer.json.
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
_HOW_TO_CONVERT = "AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER) in transformers writes one."

_EXPORTED_ROLES = ("unk", "cls", "sep", "pad", "mask")


def read_tokenizer(folder: ModelFolder) -> Tokenizer:
    config, settings, special, added, file = (
        read_json(path) if (path := folder.path / f"{name}.json").exists() else dict[str, Any]()
        for name in ("config", "tokenizer_config", "special_tokens_map", "added_tokens", "tokenizer")
    )
    if "added_tokens_decoder" not in settings:  # that key replaces special_tokens_map.json
        settings |= special
    class_name = str(settings.get("tokenizer_class") or config.get("tokenizer_class") or "")
    stem = (
        class_name.partition("Tokenizer")[0] or class_name or str(config.get("model_type", "bert"))
    ).lower()
    template = _CLASS_TEMPLATES.get(stem.replace("-", ""))
    if class_name and not (file or template or stem in ("pretrained", "tokenizersbackend")):
        raise InputError(
            f"{folder.name}: its tokenizer is a {class_name}, which StructXL does not implement. "
            "Use a model with a tokenizer.json."
        )
    try:
        extras = TokenizerExtras(
            special_tokens={
                role: _token(name).content for role in _ROLES if (name := settings.get(f"{role}_token"))
            },
            added_tokens=list(_added_tokens(settings, added)),
            template=template,
            returns_token_type_ids="token_type_ids" in settings.get("model_input_names", ["token_type_ids"]),
            vocab_size=config.get("vocab_size"),
        )
        return _read(folder, file, settings, extras)
    except (ValueError, KeyError, TypeError, AttributeError, DecodeError) as error:
        cause = error if isinstance(error, InputError) else repr(error)
        raise InputError(
            f"{folder.name}: its tokenizer cannot be read: {cause}. "
            f"Put the model's tokenizer.json beside its config; {_HOW_TO_CONVERT}"
        ) from error


def _read(folder: ModelFolder, file: TokenizerJson, settings: Settings, extras: TokenizerExtras) -> Tokenizer:
    model_file = folder.path / "spiece.model"
    if model_file.exists() and (not file or NORMALIZER_KEY in settings or _normalizes_as_xlnet(file)):
        tokenizer = _sentence_piece(model_file.read_bytes(), settings)
        registered = {token.content for token in extras.added_tokens}
        registered |= {token["content"] for token in file.get("added_tokens") or []}
        if registered <= set(tokenizer.pieces(control_ids(tokenizer.vocabulary, tokenizer.special))):
            return tokenizer
        file = file or tokenizer.to_json()
    vocabulary_file = folder.find("vocab.txt", "*vocab*.txt")
    pieces = read_lines(vocabulary_file.read_bytes()) if vocabulary_file else []
    follows_settings = extras.template or not file
    file = file or _from_slow_tokenizer_files(folder, pieces, extras)
    for step in pipeline_steps(file) if follows_settings else ():
        names = _STEP_SETTINGS.get(step["type"], {})
        step |= {field: settings[key] for key, field in names.items() if settings.get(key) is not None}
    fast_tokenizer = tokenizer_from_json(file, extras)
    if not (extras.template or file.get("post_processor")):
        logger.warning(
            "%s: its tokenizer.json adds no CLS and SEP to a text, but StructXL will.", folder.name
        )
    # A tokenizer.json loses the first id of a piece that vocab.txt lists twice.
    if (
        isinstance(fast_tokenizer, WordPieceTokenizer)
        and len(set(pieces)) < len(pieces) == fast_tokenizer.size
    ):
        return WordPieceTokenizer(pieces, fast_tokenizer.normalizer)
    return fast_tokenizer


def _from_slow_tokenizer_files(
    folder: ModelFolder, pieces: list[str], extras: TokenizerExtras
) -> TokenizerJson:
    """The tokenizer.json of a folder that has only a vocab.txt, or a vocab.json and a merges.txt."""
    if pieces:
        file = word_piece_json(pieces)
        file["model"]["unk_token"] = extras.special_tokens.get("unk", "[UNK]")
        return file
    if not (folder.path / "merges.txt").exists():
        raise InputError("there is no vocabulary file that StructXL reads")
    lines = read_lines((folder.path / "merges.txt").read_bytes())
    merges = [tuple(line.split(" ")) for line in lines if line and not line.startswith("#version")]
    vocabulary = read_json(folder.path / "vocab.json")
    backend = tokenizers.ByteLevelBPETokenizer(vocabulary, merges, add_prefix_space=False)
    return dict(json.loads(backend.to_str()))


def _normalizes_as_xlnet(file: TokenizerJson) -> bool:
    return any(step.get("pattern") == {"String": "``"} for step in pipeline_steps(file))


def _sentence_piece(model: bytes, settings: Settings) -> Tokenizer:
    pieces = {
        piece.piece.lower().strip("<>[]")
        for piece in ModelProto.FromString(model).pieces
        if piece.piece[:1] in "<["
    }
    if not {"cls", "sep", "mask"} <= pieces:  # appended ones would have no trained embedding
        raise InputError("spiece.model lacks one of the special tokens <cls>, <sep> and <mask>")
    if NORMALIZER_KEY in settings:
        return SentencePieceTokenizer.restore(model, settings[NORMALIZER_KEY])
    normalizer = dataclasses.replace(XLNET_NORMALIZER, lowercase=bool(settings.get("do_lower_case")))
    if settings.get("keep_accents"):
        normalizer = dataclasses.replace(normalizer, unicode_form=None, strip_marks=False)
    return SentencePieceTokenizer(model, normalizer)


def _added_tokens(
    settings: Settings, added_tokens_json: Mapping[str, int]
) -> Iterator[tokenizers.AddedToken]:
    """Each once, in the order in which transformers registers them."""
    named = [settings.get(f"{role}_token") for role in ("bos", "eos", *_ROLES)]
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    named += extra.values() if isinstance(extra, dict) else extra
    special = {token.content: token for token in map(_token, filter(None, named))}
    if "added_tokens_decoder" in settings:
        numbered = {int(index): _token(token) for index, token in settings["added_tokens_decoder"].items()}
    else:
        numbered = {
            index: special.get(name, tokenizers.AddedToken(name)) for name, index in added_tokens_json.items()
        }
    for index in sorted(numbered):
        special.pop(numbered[index].content, None)
        yield numbered[index]
    yield from special.values()


def _token(saved: str | Settings) -> tokenizers.AddedToken:
    fields: dict[str, Any] = {"special": True, **({"content": saved} if isinstance(saved, str) else saved)}
    return tokenizers.AddedToken(**{key: fields[key] for key in _TOKEN_FIELDS if key in fields})


def trained_tokenizer(model: LoadedModel) -> Tokenizer:
    """The tokenizer that splits raw text as the model's training data was split."""
    splits_words = model.history and model.history.config["data"].get("split_words")
    return word_by_word(model.tokenizer) if splits_words else model.tokenizer


def tokenizer_files(tokenizer: Tokenizer, config: ModelConfig, length: int | None = None) -> dict[str, bytes]:
    """The files by name. `length` becomes model_max_length, which defaults to the model's positions."""
    template, traits = tokenizer.template_for(config), config.traits
    names = {role: tokenizer.vocabulary[getattr(tokenizer.special, role)] for role in _EXPORTED_ROLES}
    if names["cls"] == "<s>":
        names |= {"bos": names["cls"], "eos": names["sep"]}
    file = _tokenizer_json(tokenizer, template, list(names.values()))
    settings = _class_settings(tokenizer, template) | {f"{role}_token": name for role, name in names.items()}
    special = [token["content"] for token in file["added_tokens"] if token["special"]]
    if additional := [name for name in special if name not in names.values()]:
        settings["additional_special_tokens"] = additional
    settings["model_input_names"] = input_names(config)
    if template.cls_last:  # the heads read the last position
        settings["padding_side"] = "left"
    if length or not traits.any_length:
        settings["model_max_length"] = length or config.max_positions
    return {
        tokenizer.vocabulary_file: tokenizer.vocabulary_bytes(),
        "tokenizer.json": json.dumps(file, ensure_ascii=False).encode(),
        "tokenizer_config.json": (json.dumps(settings, indent=2) + "\n").encode(),
    }


def input_names(config: ModelConfig) -> list[str]:
    """Of the arrays that the model takes from its tokenizer."""
    has_segments = config.traits.pools_last or (config.traits.embeds_segments and config.segment_types >= 2)
    return ["input_ids", *["token_type_ids"] * has_segments, "attention_mask"]


def _tokenizer_json(tokenizer: Tokenizer, template: Template, special: list[str]) -> TokenizerJson:
    source = tokenizer.to_json()
    backend = parse_backend(source)
    if template != tokenizer.template:
        backend.post_processor = to_post_processor(template, tokenizer.special, tokenizer.vocabulary)
    registered = {token.content for token in backend.get_added_tokens_decoder().values()}
    backend.add_special_tokens([name for name in special if name not in registered])
    # The library would change the last digits of a unigram model's scores.
    return {**json.loads(backend.to_str()), "model": source["model"]}


def _class_settings(tokenizer: Tokenizer, template: Template) -> dict[str, Any]:
    # A model type's tokenizer class would replace the file's normalizer and post-processor.
    settings: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast"}
    if isinstance(tokenizer, SentencePieceTokenizer):
        settings[NORMALIZER_KEY] = tokenizer.options
    elif isinstance(tokenizer, WordPieceTokenizer):
        settings |= {
            "do_lower_case": tokenizer.normalizer.lowercase,
            "strip_accents": tokenizer.normalizer.strip_accents,
            "tokenize_chinese_chars": tokenizer.normalizer.split_chinese_characters,
        }
        if template == CLS_FIRST:
            settings["tokenizer_class"] = "BertTokenizer"
    return settings
