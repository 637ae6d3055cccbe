"""The files of an adapted model's lexical vectors: a module of its sentence-transformers folder."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

from structxl_jax.errors import InputError
from structxl_jax.interop.folder import ModelFolder, read_json
from structxl_jax.interop.weight_files import read_tensors
from structxl_jax.tasks.lexical import LexicalVectors

MODULE = "structxl_lexical.LexicalVectors"  # a file of the folder, and its class
FORMAT_VERSION = 1
_CODE = Path(__file__).parent / "exported/structxl_lexical.py"


def files(lexical: LexicalVectors, path: str) -> dict[str, bytes]:
    settings = {"format_version": FORMAT_VERSION, "weight": lexical.weight, "origin": lexical.origin}
    tensors = {"tokens": lexical.token_K, "vectors": lexical.vector_KD}
    return {
        _CODE.name: _CODE.read_bytes(),
        f"{path}/config.json": (json.dumps(settings, indent=2) + "\n").encode(),
        f"{path}/model.safetensors": safetensors.numpy.save(tensors, {"format": "pt"}),
    }


def read(folder: ModelFolder, path: str) -> LexicalVectors:
    """The folder's own code is never run."""
    settings = read_json(file := folder.first_of(f"{path}/config.json"))
    if settings["format_version"] != FORMAT_VERSION:
        raise InputError(
            f"{file} has format {settings['format_version']}, and this release reads {FORMAT_VERSION}. "
            "Upgrade structxl-jax."
        )
    tensors = read_tensors([folder.first_of(f"{path}/model.safetensors")])
    token_K, vector_KD = tensors["tokens"], tensors["vectors"]
    if token_K.shape != vector_KD.shape[:-1] or not len(token_K) or (np.diff(token_K) <= 0).any():
        raise ValueError("the lexical vectors do not match their tokens")
    return LexicalVectors(token_K, vector_KD, float(settings["weight"]), dict(settings["origin"]))
