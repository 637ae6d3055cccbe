"""Finds the files of a released model: its config, its vocabulary and its weights."""

import fnmatch
import functools
import json
from dataclasses import dataclass
from typing import Any

from etils import epath

from structxl_jax.errors import InputError
from structxl_jax.files.paths import is_remote, open_path, raise_if_outage

EXTRA_WEIGHTS_FILE = "structxl.safetensors"  # of an export: the heads that transformers has no class for
CHOICES = "Give a run directory, a Hugging Face or StructBERT folder, or a hub id."

_INDEX = ".index.json"
# In order of preference.
_WEIGHT_FILES = [name + end for name in ("model.safetensors", "pytorch_model.bin") for end in ("", _INDEX)]
_WEIGHT_SUFFIXES = ("", ".bin", ".pt", ".pth", ".safetensors")
_PICKLE_STARTS = (b"PK\x03\x04", b"\x80")
_NOT_WEIGHTS = ("training_args.bin", "optimizer.pt", "scheduler.pt", "rng_state.pth", EXTRA_WEIGHTS_FILE)
_NOT_MODEL_CONFIGS = ("tokenizer_config.json", "generation_config.json", "adapter_config.json")
_DEEPEST_JSON = 64  # real files have under ten levels


@dataclass(frozen=True)
class ModelFolder:
    name: str  # as the user gave it
    path: epath.Path
    named_weights: epath.Path | None = None  # where the user named the file and not its folder
    revision: str | None = None  # the commit, for a model from the hub

    @classmethod
    def open(cls, name: str) -> "ModelFolder":
        """A path that exists wins over a hub id. No weights are downloaded yet."""
        path = named_path(name)
        if name and path.exists():
            return cls(name, path) if path.is_dir() else cls(name, path.parent, named_weights=path)
        from structxl_jax.interop import hub

        if not hub.is_hub_id(name):
            raise InputError(f"{name or 'the empty name'}: no such file or folder. {CHOICES}")
        snapshot = hub.fetch_snapshot(name)
        return cls(name, epath.Path(snapshot), revision=snapshot.name)

    def config_file(self) -> epath.Path:
        if file := self.find("config.json", "*config*.json"):
            return file
        raise InputError(f"{self.name}: there is no config.json and no run.json. {CHOICES}")

    def find(self, usual: str, pattern: str) -> epath.Path | None:
        """The file of the usual name, or else one that matches, as in StructBERT's release (AliceMind)."""
        if (self.path / usual).exists():
            return self.path / usual
        files = [
            file
            for folder in (self.path, self.path / "config")
            for file in _files_in(folder)
            if fnmatch.fnmatch(file.name, pattern) and file.name not in _NOT_MODEL_CONFIGS
        ]
        if len(files) > 1:  # AliceMind keeps the Chinese model's files beside the English one's
            is_chinese = self._weights_of_any_name().name.startswith("ch_")
            files = [file for file in files if file.name.startswith("ch_") == is_chinese] or files
        if len(files) > 1:
            names = " and ".join(file.name for file in files)
            raise InputError(
                f"{self.name}: {names} could each be the model's. Rename the right one to {usual}."
            )
        return files[0] if files else None

    def optional_json(self, name: str) -> dict[str, Any]:
        return read_json(self.first_of(name)) if self.has(name) else {}

    def has(self, name: str) -> bool:
        """Whether the file is in the folder or in the hub's cached listing. It needs no connection."""
        return (self.path / name).exists() or name in (self._listing or ())

    def is_unsure_of(self, name: str) -> bool:
        """Without a connection, the cache may not tell whether the model has such a file."""
        if not self.revision or self._listing is not None:
            return False
        from structxl_jax.interop import hub

        return not hub.was_looked_up(self.name, self.revision, name)

    @functools.cached_property
    def _listing(self) -> set[str] | None:
        if not self.revision:
            return None
        from structxl_jax.interop import hub

        return hub.cached_listing(self.name, self.revision)

    def first_of(self, *names: str) -> epath.Path:
        """The first of these files that the model has, downloaded if need be."""
        if {"", ".."} & set(names[0].split("/")):
            raise InputError(f"{self.name} names {names[0]}, which is not in its folder. Fetch it again.")
        local = [name for name in names if (self.path / name).exists()]
        if file := next(filter(self._ensure_local, [*local, *names]), None):
            return self.path / file
        raise InputError(f"{self.name}: {names[0]} is missing. Fetch the model again.")

    def weight_files(self) -> list[epath.Path]:
        """The files with the weights, downloaded if need be."""
        main = self.named_weights or self._usual_weights() or self._weights_of_any_name()
        files = self._shards(main) if main.name.endswith(_INDEX) else [main]
        # Asking the hub for a file that few models have would fail without a connection.
        may_have_extra = not self.revision or "structxl" in read_json(self.config_file())
        return files + (
            [self.path / EXTRA_WEIGHTS_FILE]
            if may_have_extra and self._ensure_local(EXTRA_WEIGHTS_FILE)
            else []
        )

    def _usual_weights(self) -> epath.Path | None:
        # Local files need no connection. Not so the last, an index, which is downloaded without its shards.
        local = [name for name in _WEIGHT_FILES[:-1] if (self.path / name).exists()]
        return next((self.path / name for name in local + _WEIGHT_FILES if self._ensure_local(name)), None)

    def _weights_of_any_name(self) -> epath.Path:
        """The one file that holds weights, whatever its name. StructBERT's has no extension."""
        files = (
            [self.named_weights] if self.named_weights else list(filter(holds_weights, _files_in(self.path)))
        )
        if not files:
            raise InputError(
                f"{self.name}: there are no weights in safetensors or PyTorch's format. "
                "Add model.safetensors or pytorch_model.bin."
            )
        if len(files) > 1:
            names = " and ".join(file.name for file in files)
            raise InputError(f"{self.name}: {names} could each be the weights. Give one file, as {files[0]}.")
        return files[0]

    def _shards(self, index: epath.Path) -> list[epath.Path]:
        by_tensor = read_json(index).get("weight_map")
        if not isinstance(by_tensor, dict) or not all(_is_plain_name(name) for name in by_tensor.values()):
            raise InputError(f"{index}: its weight_map does not list files of this folder. Fetch it again.")
        names = sorted(set(by_tensor.values()))
        if missing := [name for name in names if not self._ensure_local(name)]:
            raise InputError(f"{self.name}: the shard {missing[0]} is missing. Fetch the model again.")
        return [self.path / name for name in names]

    def _ensure_local(self, file: str) -> bool:
        """Downloads the file if need be. False if the model has none."""
        if (self.path / file).exists() or not self.revision:
            return (self.path / file).exists()
        from structxl_jax.interop import hub

        return hub.fetch(self.name, self.revision, file)


def named_path(name: str) -> epath.Path:
    """Links are not followed: in the hub's cache, each file is a link to one with a meaningless name."""
    return open_path(name) if is_remote(name) else epath.Path(name).expanduser()


def holds_weights(file: epath.Path) -> bool:
    if file.suffix not in _WEIGHT_SUFFIXES or file.name in _NOT_WEIGHTS or file.name.startswith("."):
        return False
    with file.open("rb") as stream:
        return bool(file.suffix) or stream.read(4).startswith(_PICKLE_STARTS)


def read_json(file: epath.Path, expected: type = dict) -> Any:
    try:
        values = json.loads(file.read_bytes())
        _require_shallow(values)
    except (OSError, ValueError, RecursionError) as error:
        raise_if_outage(error, file)
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InputError(
            f"{file} cannot be read as JSON ({cause}). Correct it, or fetch it again."
        ) from error
    if not isinstance(values, expected):
        wanted = "object" if expected is dict else "list"
        raise InputError(f"{file} holds no JSON {wanted}. Correct it, or fetch it again.")
    return values


def _require_shallow(values: Any) -> None:
    """Nesting that the parser just manages would overflow the stack later, when it is copied or written."""
    level: list[Any] = [[values]]
    for _ in range(_DEEPEST_JSON):
        inside = (value.values() if isinstance(value, dict) else value for value in level)
        level = [value for items in inside for value in items if isinstance(value, (dict, list))]
    if level:
        raise RecursionError


def _files_in(folder: epath.Path) -> list[epath.Path]:
    return sorted(file for file in folder.iterdir() if not file.is_dir()) if folder.is_dir() else []


def _is_plain_name(name: object) -> bool:
    return isinstance(name, str) and epath.Path(name).name == name
