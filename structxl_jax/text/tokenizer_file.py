"""Makes a tokenizer of any tokenizer.json and of what transformers keeps beside it."""

import dataclasses
import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import tokenizers

from structxl_jax.errors import InputError
from structxl_jax.text.fast_tokenizer import FastTokenizer, parse_backend, vocabulary_of
from structxl_jax.text.templates import SpecialIds, Template, detect_template, to_post_processor
from structxl_jax.text.tokenizer import TokenizerJson
from structxl_jax.text.word_piece import as_word_piece

logger = logging.getLogger(__name__)

_USUAL_NAMES = {
    "unk": ("[UNK]", "<unk>"),
    "cls": ("[CLS]", "<cls>", "<s>"),
    "sep": ("[SEP]", "<sep>", "</s>"),
    "pad": ("[PAD]", "<pad>"),
    "mask": ("[MASK]", "<mask>"),
    "eod": ("[EOD]", "<eod>"),
}


@dataclasses.dataclass(frozen=True)
class Companions:
    """What a model's tokenizer_config.json and config.json add to its tokenizer.json."""

    special_tokens: Mapping[str, str] = dataclasses.field(default_factory=dict)  # by role, such as "cls"
    added_tokens: Sequence[tokenizers.AddedToken] = ()  # in the order of their ids
    template: Template | None = None  # used where the file has no post-processor
    returns_token_type_ids: bool = True
    vocab_size: int | None = None  # of the model's embedding


def tokenizer_from_file(source: Mapping[str, Any], config: Companions) -> FastTokenizer:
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
