"""From a config's name or path, and the command line's overrides, to a validated config.

ml-collections goes no further than this.
"""

import inspect
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from structxl_jax.config import TRAINING_KEYS, PretrainConfig, build, flatten, is_among, key_types
from structxl_jax.errors import InputError, StructXLError, suggest
from structxl_jax.paths import is_remote, local_file, open_path

_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


def shipped_config(name: str) -> ConfigDict:
    """A shipped config, such as `xlnet:base` or `glue:cola`, for a config file to build on."""
    return _run_file(
        *_find("finetune" if name.partition(":")[0] in _shipped("finetune") else "pretrain", name)
    )


def with_origin(config: ConfigDict, name: str) -> ConfigDict:
    """Leaves its name and present values on a shipped config, to tell later what a user's file changed."""
    vars(config)["_origin"] = name, flatten(config.to_dict())
    return config


def is_config_file(name: str) -> bool:
    return _is_file(name) or _is_file(name.rpartition(":")[0])


def _is_file(name: str) -> bool:
    return open_path(name).exists() if is_remote(name) else Path(name).is_file()


def load_pretrain_config(name: str, overrides: Mapping[str, Any]) -> PretrainConfig:
    return build(PretrainConfig, load_values(PretrainConfig, "pretrain", name, overrides))


def load_values(kind: type, group: str, name: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys for `build`. `name` is a path or a name in configs/`group`/, then any `:argument`."""
    return read_config(kind, group, name, overrides)[0]


def load_applied(kind: type, name: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that `evaluate` and `predict` are given.

    A file that builds on a task's training config may serve all three commands. It gives only its task and
    what it changes of how a model is applied, so that its defaults do not undo what training fitted.
    """
    values, origin, changed = read_config(kind, "eval", name, overrides)
    if not (origin and is_config_file(name) and "task.name" in values):
        return values
    own = [key for key in changed if not is_among(key, TRAINING_KEYS)]
    return {key: values[key] for key in ["task.name", *own, *overrides]}


def read_config(
    kind: type, group: str, name: str, overrides: Mapping[str, Any]
) -> tuple[dict[str, Any], str, list[str]]:
    """The values, the name of the shipped config that they start from, and the keys that a file changed."""
    values = _run_file(*_find(group, name))
    parsed = parse_overrides(kind, overrides)
    known = flatten(values.to_dict())
    origin, shipped = vars(values).get("_origin", ("", {}))
    changed = [key for key, value in known.items() if key not in shipped or value != shipped[key]]
    with values.ignore_type():
        # Set on the ConfigDict too, so that keys which the file derives from these follow them.
        values.update_from_flattened_dict(
            {key: value for key, value in parsed.items() if type(value) is type(known.get(key))}
        )
    return flatten(values.to_dict()) | parsed, origin, changed


def parse_overrides(kind: type, overrides: Mapping[str, Any]) -> dict[str, Any]:
    types = key_types(kind)
    return {key: _parse(value, types.get(key)) for key, value in overrides.items()}


def _shipped(group: str) -> dict[str, Path]:
    package = Path(__file__).parent
    # A wheel holds the configs inside the package, and a checkout beside it.
    root = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in (root / group).glob("*.py")}


def _find(group: str, name: str) -> tuple[epath.PathLike, str | None, bool]:
    """The file, its argument, and whether it is shipped."""
    if _is_file(name):
        return name, None, False
    stem, argument = name.rsplit(":", 1) if ":" in name else (name, None)
    shipped = _shipped(group)
    if stem in shipped:
        return shipped[stem], argument, True
    if _is_file(stem):
        return stem, argument, False
    raise InputError(
        f"--config {name}: no such file, and no shipped config of that name. {suggest(stem, shipped)}"
    )


def _run_file(path: epath.PathLike, argument: str | None, is_shipped: bool) -> ConfigDict:
    arguments = [] if argument is None else [argument]
    file = Path(path)
    try:
        with local_file(path) as file:
            get_config = runpy.run_path(str(file)).get("get_config")
        if not callable(get_config):
            raise InputError(f"{path}: no function get_config. Define one that returns a ConfigDict.")
        if arguments and not inspect.signature(get_config).parameters:
            raise InputError(f"{path}: get_config takes no argument. Drop :{argument} from --config.")
        values = get_config(*arguments)
    except StructXLError:
        raise
    except Exception as error:  # the file is the user's program, so any failure in it is their input's
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        cause = " ".join(str(error).split())
        raise InputError(
            f"{place}: {type(error).__name__}: {cause}. Correct the Python config file."
        ) from error
    if not isinstance(values, ConfigDict | dict):
        raise InputError(f"{path}: get_config returned {type(values).__name__}. Return a ConfigDict.")
    config = ConfigDict(values) if isinstance(values, dict) else values
    if is_shipped:  # named with its default argument, since xlnet is xlnet:base
        with_origin(config, ":".join([file.stem, *(arguments or get_config.__defaults__ or ())]))
    return config


def _parse(value: Any, hint: Any) -> Any:
    """The value that a flag's text stands for. Text that does not parse is left for `build` to refuse."""
    if not isinstance(value, str):
        return value
    if hint is bool:
        return _BOOLEANS.get(value.lower(), value)
    if hint not in (int, float):
        return value
    try:
        number = float(value)
    except ValueError:
        return value
    return int(number) if hint is int and number.is_integer() else number
