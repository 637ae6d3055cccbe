"""The files in which sentence-transformers says how a model makes one vector of a text."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from structxl_jax.errors import InputError
from structxl_jax.interop import lexical
from structxl_jax.interop.folder import ModelFolder, read_json
from structxl_jax.interop.text_settings import (
    ENCODER_FILES,
    SETTINGS_FILE,
    SupportedValues,
    Unsupported,
    read_text_settings,
    require_supported,
    whole_number,
)
from structxl_jax.interop.weight_files import read_tensors
from structxl_jax.tasks.embedder import SIMILARITIES, DenseLayer, Embedder

_MODULES_FILE = "modules.json"
# Each pooling, and its flag in the older form of the config, which joins several in this order.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_ACTIVATIONS = {"Identity": "linear", **dict.fromkeys(["Tanh", "ReLU", "GELU", "Sigmoid"], "activation")}
_KEPT_SETTINGS = ("prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim")
_ON_THE_VECTOR = dict.fromkeys(("module_input_name", "module_output_name"), (None, "sentence_embedding"))
_ENCODER_ALONE = (
    "To use the encoder alone, give `embed` a pooling, or copy the model's config.json, weights and "
    "tokenizer to a folder of their own."
)


def read_embedder(folder: ModelFolder, usual_length: int, has_head: bool = False) -> Embedder | None:
    """None unless sentence-transformers saved the folder for embedding, which it does with no head."""
    try:
        if not folder.has(_MODULES_FILE):
            return _without_modules(folder, has_head)
        listed = read_json(folder.first_of(_MODULES_FILE), list)
        modules = [(_module_type(module["type"]), module["path"]) for module in listed]
        if has_head and modules == [("Transformer", "")]:  # a cross-encoder
            return None
        return _embedder(folder, modules, usual_length)
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder.path / _MODULES_FILE} or a module of it is damaged ({error!r}). Fetch the model again."
        ) from error
    except Unsupported as error:
        return _refused(folder, f"StructXL cannot follow {error}. Use sentence-transformers for its vectors")


def _refused(folder: ModelFolder, why: str) -> Embedder:
    return Embedder(refusal=f"{folder.name}: {why}. {_ENCODER_ALONE}")


def _not_cached(folder: ModelFolder, file: str) -> Embedder:
    return _refused(
        folder,
        f"the cache has no {file}, which would say how the model makes a vector, and the hub cannot be "
        "asked. Run this once with a connection",
    )


def _without_modules(folder: ModelFolder, has_head: bool) -> Embedder | None:
    has_parts = any(map(folder.has, ("1_Pooling/config.json", *([] if has_head else [SETTINGS_FILE]))))
    if folder.is_unsure_of(_MODULES_FILE) and (has_parts or not has_head):
        return _not_cached(folder, _MODULES_FILE)
    if has_parts and not folder.revision:
        return _refused(
            folder, f"it has sentence-transformers' files, but no {_MODULES_FILE}. Fetch it again"
        )
    return None


def _module_type(reference: str) -> str:
    """Another package's class may do anything, whatever it is called."""
    return reference.rpartition(".")[2] if reference.startswith("sentence_transformers.") else reference


def _embedder(folder: ModelFolder, modules: list[tuple[str, str]], usual_length: int) -> Embedder:
    types = [module_type for module_type, _ in modules]
    normalize = types[-1:] == ["Normalize"]
    if types != _module_types(types.count("Dense"), lexical.MODULE in types, normalize):
        raise Unsupported(f"the modules {', '.join(types)}")
    if modules[0][1]:
        raise Unsupported(f"an encoder that lies in {modules[0][1]}")
    for names in (ENCODER_FILES, [SETTINGS_FILE]):
        if not any(map(folder.has, names)) and folder.is_unsure_of(names[0]):
            return _not_cached(folder, names[0])
    pooling = _config_of(folder, modules[1][1])
    flagged = [name for name, flag in _POOLING_FLAGS.items() if pooling.get(flag)]
    poolings = np.atleast_1d(pooling.get("pooling_mode") or flagged or "mean").tolist()
    flags = {key for key, value in pooling.items() if value and key.startswith("pooling_mode_")}
    if unknown := (set(poolings) - _POOLING_FLAGS.keys()) | (flags - set(_POOLING_FLAGS.values())):
        raise Unsupported(f"the pooling {min(unknown)}")
    if normalize and modules[-1][1]:
        file = f"{modules[-1][1]}/config.json"
        require_supported(folder.optional_json(file), _ON_THE_VECTOR, file)
    text = read_text_settings(folder, "feature-extraction")
    return Embedder(
        tuple(poolings),
        pooling.get("include_prompt", True),
        tuple(_dense_layer(folder, path) for module_type, path in modules if module_type == "Dense"),
        normalize,
        text.length or usual_length,
        text.lowercase,
        _settings(folder.optional_json(SETTINGS_FILE)),
        text.query_length,
        text.document_length,
        text.truncation_side,
        next((lexical.read(folder, path) for kind, path in modules if kind == lexical.MODULE), None),
    )


def _module_types(dense_layers: int, is_adapted: bool, normalize: bool) -> list[str]:
    last = [*[lexical.MODULE] * is_adapted, *["Normalize"] * normalize]
    return ["Transformer", "Pooling", *["Dense"] * dense_layers, *last]


def _settings(saved: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: saved[key] for key in _KEPT_SETTINGS if key in saved}
    if kept.get("similarity_fn_name") == "dot_product":
        kept["similarity_fn_name"] = "dot"
    prompts = kept.get("prompts") or {}
    known: SupportedValues = {
        "model_type": ["SentenceTransformer"],
        "similarity_fn_name": [None, *SIMILARITIES],
        "default_prompt_name": [None, "query", "document", *prompts],
    }
    require_supported(
        {key: value for key, value in {**saved, **kept}.items() if key in known}, known, SETTINGS_FILE
    )
    if not all(isinstance(prompt, str | None) for prompt in prompts.values()):
        raise Unsupported(f"a prompt of {SETTINGS_FILE} that is no text")
    whole_number(kept, "truncate_dim", 1)
    return kept


def _config_of(folder: ModelFolder, module: str) -> dict[str, Any]:
    return read_json(folder.first_of(f"{module}/config.json"))


def _dense_layer(folder: ModelFolder, module: str) -> DenseLayer:
    config, file = _config_of(folder, module), f"{module}/config.json"
    shape = dict.fromkeys(("in_features", "out_features", "bias", "activation_function"))
    require_supported(config, shape | _ON_THE_VECTOR | {"use_residual": [False]}, file)
    named = config.get("activation_function", "torch.nn.Tanh")
    if not named.startswith("torch.") or (activation := named.rpartition(".")[2]) not in _ACTIVATIONS:
        raise Unsupported(f"the activation {named} of {file}")
    tensors = read_tensors([folder.first_of(f"{module}/model.safetensors", f"{module}/pytorch_model.bin")])
    return DenseLayer(tensors, activation)


def embedder_files(embedder: Embedder, width: int) -> dict[str, bytes]:
    """In the older form, which every release of sentence-transformers reads."""
    embedder.require_supported()
    encoder: dict[str, Any] = {"max_seq_length": embedder.length, "do_lower_case": embedder.lowercase}
    encoder |= {
        key: length for key in ("query_length", "document_length") if (length := getattr(embedder, key))
    }
    if embedder.truncation_side == "left":
        encoder["tokenizer_args"] = {"truncation_side": "left"}
    pooling: dict[str, Any] = {flag: name in embedder.poolings for name, flag in _POOLING_FLAGS.items()}
    pooling |= {"word_embedding_dimension": width, "include_prompt": embedder.pools_prompt}
    if list(embedder.poolings) != [name for name in _POOLING_FLAGS if name in embedder.poolings]:
        pooling["pooling_mode"] = embedder.poolings
    types = _module_types(len(embedder.dense), bool(embedder.lexical), embedder.normalize)
    paths = [f"{n}_{kind.rpartition('.')[2]}" if n else "" for n, kind in enumerate(types)]
    configs: dict[str, Any] = {
        _MODULES_FILE: [
            {
                "idx": n,
                "name": str(n),
                "path": paths[n],
                "type": module_type if "." in module_type else f"sentence_transformers.models.{module_type}",
            }
            for n, module_type in enumerate(types)
        ],
        SETTINGS_FILE: embedder.settings,
        ENCODER_FILES[0]: encoder,
        "1_Pooling/config.json": pooling,
    }
    weights = lexical.files(embedder.lexical, paths[types.index(lexical.MODULE)]) if embedder.lexical else {}
    for number, layer in enumerate(embedder.dense, 2):
        tensors, activation = layer.tensors, layer.activation
        outputs, inputs = tensors["linear.weight"].shape
        weights[f"{number}_Dense/model.safetensors"] = safetensors.numpy.save(tensors, {"format": "pt"})
        configs[f"{number}_Dense/config.json"] = {
            "in_features": inputs,
            "out_features": outputs,
            "bias": "linear.bias" in tensors,
            "activation_function": f"torch.nn.modules.{_ACTIVATIONS[activation]}.{activation}",
        }
    return weights | {
        name: (json.dumps(content, indent=2) + "\n").encode() for name, content in configs.items()
    }
