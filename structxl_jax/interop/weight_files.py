"""Reads tensors from safetensors files and from what `torch.save` wrote, without PyTorch.

No code in a file is ever run: a pickle can call only what it names, and the only names that resolve here
build arrays and dicts.
"""

import collections
import os
import pickle
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import ml_dtypes  # safetensors too can read bfloat16 only once this is imported
import numpy as np
import safetensors
import safetensors.numpy
from etils import epath

from structxl_jax.errors import InputError, first_line
from structxl_jax.files.paths import local_file, raise_if_outage

Tensors = dict[str, np.ndarray]

_LFS_POINTER = b"version https://git-lfs"
_STATE_DICT_KEYS = ("state_dict", "model", "module")  # where a trainer's checkpoint keeps the weights
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_DTYPES = {
    "DoubleStorage": np.float64,
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ShortStorage": np.int16,
    "CharStorage": np.int8,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}
# Objects that a trainer's checkpoint may hold beside the weights. They are read as None.
_IGNORED_GLOBALS = re.compile(
    r"(__builtin__|builtins)\.(set|bytearray|complex)|_codecs\.encode|collections\.Counter"
    r"|torch\.(Size|device|bool|b?float\d+|u?int\d+)"
)


def read_tensors(files: Sequence[epath.Path]) -> Tensors:
    tensors: Tensors = {}
    for file in files:
        with local_file(file) as path:
            with path.open("rb") as stream:
                start = stream.read(len(_LFS_POINTER))
            if start == _LFS_POINTER:
                raise InputError(f"{file} is a Git LFS pointer, not the weights. Run `git lfs pull` there.")
            tensors |= (_read_safetensors if file.suffix == ".safetensors" else _read_state_dict)(path, file)
    return tensors


def _read_safetensors(path: Path, place: object) -> Tensors:
    try:
        return safetensors.numpy.load_file(os.fspath(path))
    except safetensors.SafetensorError as error:
        raise _damaged(place, error) from error
    except (TypeError, AttributeError) as error:
        raise InputError(f"{place}: {error}. Use weights that are not quantized.") from error


def _read_state_dict(path: Path, place: object) -> Tensors:
    with path.open("rb") as stream:
        try:
            stored = read_pickle(stream)
        except UnknownGlobal as name:
            raise InputError(
                f"{place}: the pickle holds code ({name}) and not only plain weights, so it was not loaded. "
                "If you trust it, save its state dict alone, dense and not quantized, or as safetensors."
            ) from None
        except Exception as error:  # a truncated file fails in zipfile, pickle or NumPy alike
            raise_if_outage(error, place)
            raise _damaged(place, error) from error
    while isinstance(stored, Mapping) and (
        inner := [k for k in _STATE_DICT_KEYS if isinstance(stored.get(k), Mapping)]
    ):
        stored = stored[inner[0]]
    items = stored.items() if isinstance(stored, Mapping) else ()
    tensors = {str(name): value for name, value in items if isinstance(value, np.ndarray)}
    if not tensors:
        raise InputError(f"{place}: the pickle holds no named tensors. Give a model's state dict.")
    return tensors


def _damaged(place: object, error: Exception) -> InputError:
    return InputError(f"{place} is truncated or damaged ({first_line(error)}). Fetch it again.")


class UnknownGlobal(pickle.UnpicklingError):
    """The pickle names something that is no part of a plain state dict. The message is its name."""


def read_pickle(stream: IO[bytes]) -> Any:
    """The object that `torch.save` wrote, as a zip or in the legacy format, with NumPy arrays for tensors."""
    is_zip = stream.read(2) == b"PK"
    stream.seek(0)
    return _read_zip(stream) if is_zip else _read_legacy(stream)


def _read_zip(stream: IO[bytes]) -> Any:
    with zipfile.ZipFile(stream) as archive:
        folder = archive.namelist()[0].partition("/")[0]
        if f"{folder}/byteorder" in archive.namelist() and archive.read(f"{folder}/byteorder") != b"little":
            raise ValueError("it was saved on a big-endian machine")
        with archive.open(f"{folder}/data.pkl") as structure:
            reader = _Unpickler(structure)
            stored = reader.load()
        for key, storage in reader.storages.items():
            with archive.open(f"{folder}/data/{key}") as data:
                _fill(storage, data)
    return stored


def _read_legacy(stream: IO[bytes]) -> Any:
    """Three pickles of header, the object, the keys of its storages, and each storage after its length."""
    if _Unpickler(stream).load() != _LEGACY_MAGIC:
        raise ValueError("torch.save did not write it")
    for _ in ("version", "platform"):
        _Unpickler(stream).load()
    reader = _Unpickler(stream)
    stored, keys = reader.load(), _Unpickler(stream).load()
    if set(keys) != set(reader.storages):
        raise ValueError("it lists other storages than its tensors use")
    for key in keys:
        stream.read(8)
        _fill(reader.storages[key], stream)
    return stored


def _fill(storage: np.ndarray, data: Any) -> None:
    if data.readinto(storage.view(np.uint8)) != storage.nbytes:
        raise EOFError("it ends inside a tensor")


class _Unpickler(pickle.Unpickler):
    """Tensors are views of storages, which are empty until the caller fills them."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, encoding="utf-8")  # of Python 2's strings
        self.storages: dict[str, np.ndarray] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name in _STORAGE_DTYPES:
            return name
        # A new lambda each time, since a pickle can set attributes on the objects that it gets.
        match f"{module}.{name}":
            case "collections.OrderedDict":
                return collections.OrderedDict
            case "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2":
                return lambda storage, offset, shape, strides, *_: _view(storage, offset, shape, strides)
            case "torch._utils._rebuild_parameter" | "torch._utils._rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
            case other if _IGNORED_GLOBALS.fullmatch(other):
                return lambda *_: None
        raise UnknownGlobal(f"{module}.{name}")

    def persistent_load(self, saved: Any) -> np.ndarray:
        _, storage_type, key, _device, length, *part_of = saved
        if any(part_of):
            raise ValueError("it holds a view of a storage, as PyTorch wrote before 0.4")
        if key not in self.storages:
            self.storages[key] = np.zeros(length, _STORAGE_DTYPES[storage_type])
        return self.storages[key]


def _view(storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
    last = offset + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    if all(shape) and (min((offset, *strides)) < 0 or last >= storage.size):
        raise ValueError("a tensor reaches outside its storage")
    size = storage.itemsize
    return np.ndarray(
        shape, storage.dtype, storage.view(np.uint8), offset * size, [n * size for n in strides]
    )
