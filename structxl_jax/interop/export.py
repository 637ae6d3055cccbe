"""Writes a loaded model as a folder that transformers' Auto classes load."""

import dataclasses
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from etils import epath

from structxl_jax.config.keys import flatten
from structxl_jax.errors import InputError, StructXLError, first_line
from structxl_jax.interop.architecture import read_architecture, write_architecture
from structxl_jax.interop.averaging import as_standard
from structxl_jax.interop.card import model_card
from structxl_jax.interop.cross_encoder import activation_config
from structxl_jax.interop.embedder import embedder_files
from structxl_jax.interop.families import family_of
from structxl_jax.interop.families.family import EXTRA_PREFIX
from structxl_jax.interop.folder import EXTRA_WEIGHTS_FILE
from structxl_jax.interop.model import (
    EXAMPLE_HASHES,
    HISTORY_KEY,
    HISTORY_VERSION,
    IDLE_KEYS,
    LoadedModel,
    spelled_out,
)
from structxl_jax.interop.staging import file_names, require_empty, staged
from structxl_jax.interop.task_heads import activation_of, head_config, read_length
from structxl_jax.interop.tensors import class_for, to_tensors
from structxl_jax.interop.tokenizer import tokenizer_files, trained_tokenizer
from structxl_jax.interop.weight_files import Tensors

_CONFIG_FILE = "config.json"
# Keys of a source's config that would be wrong in the export, or would call for custom code.
_DROPPED_KEYS = {"auto_map", "custom_pipelines", "tokenizer_class", "n_token", "_name_or_path"}
_DROPPED_KEYS |= {"transformers_version", "torch_dtype", "dtype"}


# Writes further files into the folder, whose final name it gets. Returns a section of the card, and a report.
Addition = Callable[[Path, str], tuple[str, dict[str, Any]]]


def export(model: LoadedModel, out: epath.PathLike, addition: Addition | None = None) -> dict[str, Any]:
    """The folder appears whole or not at all. Returns what was written."""
    folder = require_empty(out)
    standard = as_standard(model)
    family, config = family_of(model.config), _config(standard, model.fingerprint)
    declared = family.declared_class(config)
    tensors = (
        to_tensors(standard.params, standard.config, declared)
        | model.unused_tensors
        | model.redundant_tensors
    )
    aside = {name: tensors.pop(name) for name in list(tensors) if name.startswith(EXTRA_PREFIX)}
    if not declared:
        config["architectures"] = [family.class_prefix + family.class_with(tensors, class_for(model.params))]
    if all(name.startswith(family.prefix) for name in tensors):  # a model with no head has no prefix
        tensors = {name.removeprefix(family.prefix): tensor for name, tensor in tensors.items()}
    weights = {"model.safetensors": tensors} | ({EXTRA_WEIGHTS_FILE: aside} if aside else {})
    files = _tokenizer_files(model) | {
        "README.md": model_card(standard, config["architectures"][0], folder.name, sorted(aside)).encode(),
        _CONFIG_FILE: (json.dumps(config, indent=2, sort_keys=True) + "\n").encode(),
    }
    files |= embedder_files(model.embedder, model.config.width) if model.embedder else {}
    files |= {EXAMPLE_HASHES: model.example_hashes} if model.example_hashes else {}
    try:
        with staged(folder, last=_CONFIG_FILE) as staging:  # without a config, nothing loads
            section, report = addition(staging, folder.name) if addition else ("", {})
            files["README.md"] += f"\n{section}".encode() if section else b""
            _write(staging, weights, files)
            names = sorted(file_names(staging, last=_CONFIG_FILE))
    except (OSError, safetensors.SafetensorError) as error:
        raise StructXLError(
            f"could not write {out}: {first_line(error)}. Free some space or give another --out."
        ) from error
    return {
        "out": os.fspath(out),
        "step": model.step,
        "architecture": config["architectures"][0],
        "tensors": len(tensors) + len(aside),
        "files": names,
        **report,
    }


def require_exportable(model: LoadedModel) -> None:
    _config(as_standard(model), "")
    _tokenizer_files(model)


def _tokenizer_files(model: LoadedModel) -> dict[str, bytes]:
    files = tokenizer_files(trained_tokenizer(model), model.config, read_length(model))
    if (model.embedder or model).truncation_side == "left":
        settings = json.loads(files["tokenizer_config.json"]) | {"truncation_side": "left"}
        files["tokenizer_config.json"] = (json.dumps(settings, indent=2) + "\n").encode()
    return files


def _config(model: LoadedModel, fingerprint: str) -> dict[str, Any]:
    family, special = family_of(model.config), model.tokenizer.special
    trained = flatten(model.history.config) if model.history else {}
    config = write_architecture(model.config, model.vocab_size, trained)
    config |= {f"{theirs}_token_id": getattr(special, ours) for theirs, ours in family.token_ids.items()}
    if model.history and model.history.head:
        config |= head_config(model)
    config |= {key: value for key, value in model.source_config.items() if key not in _DROPPED_KEYS}
    if activation := activation_of(model):
        config |= activation_config(activation)
    if "id2label" not in config and "classifier" in model.params:
        config["num_labels"] = len(model.params["classifier"]["bias"])
    _require_same_architecture(model, config | {"model_type": family.model_type})
    history = dataclasses.asdict(model.history) if model.history else None
    return config | {
        **family.overruled,
        "model_type": family.model_type,
        HISTORY_KEY: {
            "format_version": HISTORY_VERSION,
            "fingerprint": fingerprint,
            "history": history,
            **({"shrinking": dataclasses.asdict(model.shrinking)} if model.shrinking else {}),
        },
    }


def _require_same_architecture(model: LoadedModel, config: Mapping[str, Any]) -> None:
    """Keys can be combined in ways that no type of transformers has."""
    theirs = spelled_out(read_architecture(config, model.name)[0])
    for key, value in spelled_out(model.config).items():
        if value != theirs[key] and key not in IDLE_KEYS:
            raise InputError(
                f"{model.name} has model.{key}={value}, which transformers' {config['model_type']} would "
                f"take for {theirs[key]}. Use the run itself, or train with that value."
            )


def _write(staging: Path, weights: Mapping[str, Tensors], files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (staging / name).parent.mkdir(exist_ok=True)
        (staging / name).write_bytes(content)
    for name, tensors in weights.items():
        # safetensors writes an array's memory as it lies, whatever its strides say.
        dense = {key: np.asarray(tensor, order="C") for key, tensor in tensors.items()}
        safetensors.numpy.save_file(dense, staging / name, metadata={"format": "pt"})
        (staging / name).chmod((staging / _CONFIG_FILE).stat().st_mode)
