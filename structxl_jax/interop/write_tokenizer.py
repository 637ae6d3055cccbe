"""Our tokenizer as the files of one that transformers loads with no custom code, and that gives our ids."""

import json
from typing import Any

from structxl_jax.config.schema import ModelConfig
from structxl_jax.interop.model import LoadedModel
from structxl_jax.interop.read_tokenizer import NORMALIZER_KEY
from structxl_jax.text.json_tokenizer import JsonTokenizer
from structxl_jax.text.post_processors import processor_for
from structxl_jax.text.sentence_piece import SentencePieceTokenizer
from structxl_jax.text.templates import CLS_FIRST, Template
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.text.word_by_word import word_by_word
from structxl_jax.text.word_piece import WordPieceTokenizer

_ROLES = ("unk", "cls", "sep", "pad", "mask")


def trained_tokenizer(model: LoadedModel) -> Tokenizer:
    """The one that gives raw text the pieces that the model was trained on."""
    splits_words = model.history and model.history.config["data"].get("split_words")
    return word_by_word(model.tokenizer) if splits_words else model.tokenizer


def tokenizer_files(tokenizer: Tokenizer, config: ModelConfig, length: int | None = None) -> dict[str, bytes]:
    """`length` is what transformers will cut texts to. By default it is all the model's positions."""
    template, traits = tokenizer.template_for(config), config.traits
    names = {role: tokenizer.vocabulary[getattr(tokenizer.special, role)] for role in _ROLES}
    if names["cls"] == "<s>":
        names |= {"bos": names["cls"], "eos": names["sep"]}
    file = _file(tokenizer, template, list(names.values()))
    settings = _settings_of_kind(tokenizer, template) | {
        f"{role}_token": name for role, name in names.items()
    }
    special = [token["content"] for token in file["added_tokens"] if token["special"]]
    if markers := [name for name in special if name not in names.values()]:
        settings["additional_special_tokens"] = markers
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


def _file(tokenizer: Tokenizer, template: Template, special: list[str]) -> dict[str, Any]:
    backend = tokenizer.new_backend()
    if template != tokenizer.template:
        backend.post_processor = processor_for(template, tokenizer.special, tokenizer.vocabulary)
    registered = {token.content for token in backend.get_added_tokens_decoder().values()}
    backend.add_special_tokens([name for name in special if name not in registered])
    file: dict[str, Any] = json.loads(backend.to_str())
    if isinstance(tokenizer, JsonTokenizer):  # the library would change the scores' last digits
        file["model"] = json.loads(tokenizer.vocabulary_bytes())["model"]
    return file


def _settings_of_kind(tokenizer: Tokenizer, template: Template) -> dict[str, Any]:
    # The class of a model type would put its own normalizer and layout in the place of the file's.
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
