"""What sentence-transformers' CrossEncoder reads in a classifier's folder."""

from collections.abc import Mapping
from typing import Any

from structxl_jax.errors import InputError
from structxl_jax.interop.folder import ModelFolder
from structxl_jax.interop.text_settings import SETTINGS_FILE, Unsupported, read_text_settings
from structxl_jax.text.tokenizer import Tokenizer

IDENTITY = "torch.nn.modules.linear.Identity"
_OLDER_KEY = "sbert_ce_default_activation_function"


def score_activation(folder: ModelFolder, config: Mapping[str, Any]) -> str | None:
    """Three releases of sentence-transformers keep it in three places."""
    places = [folder.optional_json(SETTINGS_FILE), config.get("sentence_transformers")]
    named = (settings.get("activation_fn") for settings in places if isinstance(settings, dict))
    return next(filter(None, named), config.get(_OLDER_KEY))


def activation_config(activation: str) -> dict[str, Any]:
    return {_OLDER_KEY: activation, "sentence_transformers": {"activation_fn": activation}}


def cross_encoder_length(folder: ModelFolder, tokenizer: Tokenizer) -> int | None:
    """Refuses the settings under which the classifier would read other tokens than we give it."""
    settings = folder.optional_json(SETTINGS_FILE)
    try:
        text = read_text_settings(folder, "sequence-classification")
        if (settings.get("prompts") or {}).get(settings.get("default_prompt_name")):
            raise Unsupported(f"default_prompt_name of {SETTINGS_FILE}, which puts a text before each query")
        if text.lowercase and not tokenizer.normalizer.lowercase:
            raise Unsupported("do_lower_case of its sentence-transformers config")
        if text.truncation_side == "left":
            raise Unsupported('truncation_side="left" of its tokenizer')
    except (AttributeError, TypeError) as error:
        raise InputError(f"{folder.name}: a config is damaged ({error!r}). Fetch the model again.") from error
    except Unsupported as error:
        raise InputError(
            f"{folder.name}: for a classifier, StructXL cannot follow {error}. "
            "Remove that key from a copy of the folder, and do what it did to the texts yourself."
        ) from error
    return text.length
