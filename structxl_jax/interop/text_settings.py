"""A released model's truncation and lower-casing, as transformers and sentence-transformers read them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from structxl_jax.interop.folder import ModelFolder

SETTINGS_FILE = "config_sentence_transformers.json"
# sentence-transformers takes the first that is not empty.
ENCODER_FILES = [
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
_NO_LIMIT = 10**9  # transformers writes a still larger length where it knows none
_SHORTEST = 3  # a token between CLS and SEP
_OUTPUTS = {
    "feature-extraction": ("last_hidden_state", "token_embeddings"),
    "sequence-classification": ("logits", "scores"),
}
_RENAMED_KEYS = {
    "model_args": "model_kwargs",
    "tokenizer_args": "processor_kwargs",
    "config_args": "config_kwargs",
}

# For each key, the values that StructXL supports. None allows any: the key is read below, or is harmless.
SupportedValues = Mapping[str, Sequence[Any] | None]
_LOADING: SupportedValues = dict.fromkeys(
    ("trust_remote_code", "dtype", "torch_dtype", "attn_implementation", "add_pooling_layer", "use_cache")
)
_TOKENIZER: SupportedValues = {
    **dict.fromkeys(("trust_remote_code", "use_fast", "padding_side", "model_max_length")),
    "truncation_side": ("left", "right"),
}
_CALL: SupportedValues = {
    **dict.fromkeys(("max_length", "padding", "padding_side", "pad_to_multiple_of", "return_tensors")),
    "truncation": (True, "longest_first"),
    "add_special_tokens": (True,),
}
_ENCODER: SupportedValues = {
    **dict.fromkeys(("max_seq_length", "query_length", "document_length", "do_lower_case")),
    **dict.fromkeys(("processing_kwargs", "unpad_inputs", "backend", *_RENAMED_KEYS.values())),
}


class Unsupported(Exception):
    """A module or a setting that would change a result, and that StructXL lacks. The message names it."""


class TextSettings(NamedTuple):
    length: int | None
    query_length: int | None
    document_length: int | None
    lowercase: bool
    truncation_side: str


def read_text_settings(folder: ModelFolder, task: str) -> TextSettings:
    """The settings of sentence-transformers' Transformer module, whose transformer_task must be `task`."""
    file = next(filter(folder.optional_json, ENCODER_FILES), ENCODER_FILES[0])
    saved = {_RENAMED_KEYS.get(key, key): value for key, value in folder.optional_json(file).items()}
    method_output, module_output = _OUTPUTS[task]
    task_keys: SupportedValues = {
        "transformer_task": [task],
        "modality_config": [{"text": {"method": "forward", "method_output_name": method_output}}],
        "module_output_name": [module_output],
    }
    require_supported(saved, {**_ENCODER, **task_keys}, file)
    tokenizer, calls = saved.get("processor_kwargs") or {}, saved.get("processing_kwargs") or {}
    call = (calls.get("text") or {}) | (calls.get("common") or {})
    loading = (saved.get("model_kwargs") or {}) | (saved.get("config_kwargs") or {})
    for values, supported in ((tokenizer, _TOKENIZER), (call, _CALL), (loading, _LOADING)):
        require_supported(values, supported, file)
    max_length = whole_number(call, "max_length")
    return TextSettings(
        max_length or whole_number(tokenizer, "model_max_length") or whole_number(saved, "max_seq_length"),
        None if max_length else whole_number(saved, "query_length"),
        None if max_length else whole_number(saved, "document_length"),
        bool(saved.get("do_lower_case")),
        tokenizer.get("truncation_side") or truncation_side(folder),
    )


def tokenizer_length(folder: ModelFolder) -> int | None:
    length = folder.optional_json("tokenizer_config.json").get("model_max_length")
    return int(length) if isinstance(length, int | float) and 0 < length < _NO_LIMIT else None


def truncation_side(folder: ModelFolder) -> str:
    if not (side := folder.optional_json("tokenizer_config.json").get("truncation_side")):
        side = (folder.optional_json("tokenizer.json").get("truncation") or {}).get("direction")
    return "left" if str(side).lower() == "left" else "right"


def require_supported(values: Mapping[str, Any], supported: SupportedValues, file: str) -> None:
    """Raises `Unsupported` for a key or a value that is not listed. A null is always allowed."""
    for key, value in values.items():
        allowed = supported.get(key, ())
        if value is not None and allowed is not None and value not in allowed:
            raise Unsupported(f"{key}={value!r:.80} of {file}")


def whole_number(values: Mapping[str, Any], key: str, least: int = _SHORTEST) -> int | None:
    if (value := values.get(key)) is None:
        return None
    if not (isinstance(value, int | float) and value >= least and value % 1 == 0):
        raise Unsupported(f"{key}={value!r:.40}")
    return int(value)
