"""Our tokenizer as the files of one that transformers loads with no custom code, and that gives our ids."""

import dataclasses
import json
from typing import Any

from tokenizers import processors

from structxl_jax.config import ModelConfig
from structxl_jax.interop.read_tokenizer import NORMALIZER_KEY
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.text.twin import twin_of
from structxl_jax.text.word_piece import BertNormalizer

_TEMPLATES = {
    "absolute": ("{cls}:0 $A:0 {sep}:0", "{cls}:0 $A:0 {sep}:0 $B:1 {sep}:1"),
    "relative": ("$A:0 {sep}:0 {cls}:2", "$A:0 {sep}:0 $B:1 {sep}:1 {cls}:2"),
}
_ROLES = ("unk", "cls", "sep", "pad", "mask")


def tokenizer_files(tokenizer: Tokenizer, config: ModelConfig) -> dict[str, bytes]:
    ids = {role: getattr(tokenizer.special, role) for role in _ROLES}
    pieces = {role: tokenizer.vocabulary[index] for role, index in ids.items()}
    backend, normalizer = twin_of(tokenizer), tokenizer.normalizer
    # XLNetTokenizer would put its own normalizer, which strips marks, in the place of ours.
    settings: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast"}
    if isinstance(normalizer, BertNormalizer):
        settings |= {
            "do_lower_case": normalizer.lowercase,
            "strip_accents": normalizer.strip_accents,
            "tokenize_chinese_chars": normalizer.split_chinese_characters,
        }
        if config.backbone == "absolute":
            settings["tokenizer_class"] = "BertTokenizer"
    else:
        settings[NORMALIZER_KEY] = dataclasses.asdict(normalizer)
    single, pair = (template.format(**pieces) for template in _TEMPLATES[config.backbone])
    backend.post_processor = processors.TemplateProcessing(
        single=single, pair=pair, special_tokens=[(pieces[role], ids[role]) for role in ("cls", "sep")]
    )
    backend.add_special_tokens(list(pieces.values()))
    settings |= {f"{role}_token": piece for role, piece in pieces.items()}
    settings["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    # XLNet's heads read the last position, so its rows are padded on the left.
    settings |= (
        {"padding_side": "left"}
        if config.backbone == "relative"
        else {"model_max_length": config.max_positions}
    )
    return {
        tokenizer.vocabulary_file: tokenizer.vocabulary_bytes(),
        "tokenizer.json": backend.to_str().encode(),
        "tokenizer_config.json": (json.dumps(settings, indent=2) + "\n").encode(),
    }
