"""Writes a tokenizer as files that transformers loads with no custom code, and that give the same ids."""

import json
from typing import Any

from structxl_jax.config.schema import ModelConfig
from structxl_jax.interop.model import LoadedModel
from structxl_jax.interop.read_tokenizer import NORMALIZER_KEY
from structxl_jax.text.fast_tokenizer import parse_backend
from structxl_jax.text.sentence_piece import SentencePieceTokenizer
from structxl_jax.text.templates import CLS_FIRST, Template, to_post_processor
from structxl_jax.text.tokenizer import Tokenizer, TokenizerJson
from structxl_jax.text.word_by_word import word_by_word
from structxl_jax.text.word_piece import WordPieceTokenizer

_ROLES = ("unk", "cls", "sep", "pad", "mask")


def trained_tokenizer(model: LoadedModel) -> Tokenizer:
    """The tokenizer that splits raw text as the model's training data was split."""
    splits_words = model.history and model.history.config["data"].get("split_words")
    return word_by_word(model.tokenizer) if splits_words else model.tokenizer


def tokenizer_files(tokenizer: Tokenizer, config: ModelConfig, length: int | None = None) -> dict[str, bytes]:
    """The files by name. `length` becomes model_max_length, which defaults to the model's positions."""
    template, traits = tokenizer.template_for(config), config.traits
    names = {role: tokenizer.vocabulary[getattr(tokenizer.special, role)] for role in _ROLES}
    if names["cls"] == "<s>":
        names |= {"bos": names["cls"], "eos": names["sep"]}
    file = _tokenizer_json(tokenizer, template, list(names.values()))
    settings = _class_settings(tokenizer, template) | {f"{role}_token": name for role, name in names.items()}
    special = [token["content"] for token in file["added_tokens"] if token["special"]]
    if additional := [name for name in special if name not in names.values()]:
        settings["additional_special_tokens"] = additional
    has_segments = traits.pools_last or (traits.embeds_segments and config.segment_types >= 2)
    settings["model_input_names"] = ["input_ids", *["token_type_ids"] * has_segments, "attention_mask"]
    if template.cls_last:  # the heads read the last position
        settings["padding_side"] = "left"
    if length or not traits.any_length:
        settings["model_max_length"] = length or config.max_positions
    return {
        tokenizer.vocabulary_file: tokenizer.vocabulary_bytes(),
        "tokenizer.json": json.dumps(file, ensure_ascii=False).encode(),
        "tokenizer_config.json": (json.dumps(settings, indent=2) + "\n").encode(),
    }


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
