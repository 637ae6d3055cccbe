"""Reads tensors from safetensors files and PyTorch's pickles. No code in a file is ever run."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import ml_dtypes  # noqa: F401 (it teaches NumPy, and so safetensors, bfloat16)
import numpy as np
import safetensors
import safetensors.numpy
from etils import epath

from structxl_jax.errors import InputError, first_line
from structxl_jax.files.paths import local_file, raise_if_outage
from structxl_jax.interop.pickles import UnknownGlobal, read_pickle

Tensors = dict[str, np.ndarray]

_LFS_POINTER = b"version https://git-lfs"
_WRAPPERS = ("state_dict", "model", "module")


def read_tensors(files: Sequence[epath.Path]) -> Tensors:
    tensors: Tensors = {}
    for file in files:
        with local_file(file) as path:
            with path.open("rb") as stream:
                start = stream.read(len(_LFS_POINTER))
            if start == _LFS_POINTER:
                raise InputError(f"{file} is a Git LFS pointer, not the weights. Run `git lfs pull` there.")
            tensors |= (_read_safetensors if file.suffix == ".safetensors" else _read_pickle)(path, file)
    return tensors


def _read_safetensors(path: Path, place: object) -> Tensors:
    try:
        return safetensors.numpy.load_file(os.fspath(path))
    except safetensors.SafetensorError as error:
        raise _damaged(place, error) from error
    except (TypeError, AttributeError) as error:
        raise InputError(f"{place}: {error}. Use weights that are not quantized.") from error


def _read_pickle(path: Path, place: object) -> Tensors:
    with path.open("rb") as stream:
        try:
            stored = read_pickle(stream)
        except UnknownGlobal as name:
            raise InputError(
                f"{place}: the pickle holds code ({name}) and not only plain weights, so it was not loaded. "
                "If you trust it, save its state dict alone, dense and not quantized, or as safetensors."
            ) from None
        except Exception as error:  # a cut file fails in whichever reader meets its end
            raise_if_outage(error, place)
            raise _damaged(place, error) from error
    while isinstance(stored, Mapping) and (
        inner := [k for k in _WRAPPERS if isinstance(stored.get(k), Mapping)]
    ):
        stored = stored[inner[0]]
    items = stored.items() if isinstance(stored, Mapping) else ()
    tensors = {str(name): value for name, value in items if isinstance(value, np.ndarray)}
    if not tensors:
        raise InputError(f"{place}: the pickle holds no named tensors. Give a model's state dict.")
    return tensors


def _damaged(place: object, error: Exception) -> InputError:
    return InputError(f"{place} is truncated or damaged ({first_line(error)}). Fetch it again.")
