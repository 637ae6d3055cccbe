"""Runs the ml-collections file that `--config` names. ml-collections goes no further than this."""

import inspect
import runpy
import traceback
from pathlib import Path
from typing import Any, TypeVar

from etils import epath
from ml_collections import ConfigDict

from structxl_jax.config.keys import Values, checked_values, flatten, is_among, key_types
from structxl_jax.config.resolve import ConfigSource, resolve
from structxl_jax.config.schema import PretrainConfig
from structxl_jax.config.unused_keys import TRAINING_KEYS
from structxl_jax.errors import InputError, StructXLError, suggest
from structxl_jax.files.paths import is_remote, local_file, open_path

Config = TypeVar("Config")


def shipped_config(name: str) -> ConfigDict:
    """A shipped config, such as `xlnet:base` or `glue:cola`, for a config file to build on."""
    return _run_file(
        *_find("finetune" if name.partition(":")[0] in _shipped("finetune") else "pretrain", name)
    )


def with_origin(config: ConfigDict, name: str) -> ConfigDict:
    """Leaves its name and present values on a shipped config, to tell later what a user's file changed."""
    vars(config)["_origin"] = name, flatten(config.to_dict())
    return config


def read_config(schema: type[Config], group: str, name: str, overrides: Values) -> ConfigSource[Config]:
    """`name` is a path, or a name in configs/`group`/, and then any `:argument`."""
    path, argument, is_shipped = _find(group, name)
    config, overrides = _run_file(path, argument, is_shipped), _parsed(schema, overrides)
    listed = flatten(config.to_dict())
    recipe, shipped = vars(config).get("_origin", ("", {}))
    changed = [key for key, value in listed.items() if key not in shipped or value != shipped[key]]
    with config.ignore_type():
        # Set on the ConfigDict too, so that keys which the file derives from these follow them.
        config.update_from_flattened_dict(
            {key: value for key, value in overrides.items() if type(value) is type(listed.get(key))}
        )
    values = flatten(config.to_dict()) | overrides
    file_changes = None if is_shipped else {key: values[key] for key in changed}
    return ConfigSource(schema, overrides, values, name, recipe, file_changes)


def load_pretrain_config(name: str, overrides: Values) -> PretrainConfig:
    return resolve(read_config(PretrainConfig, "pretrain", name, overrides))


def read_inference_keys(schema: type, name: str | None, overrides: Values) -> Values:
    """The keys that `evaluate` and `predict` are given.

    A file that builds on a task's training config may serve all three commands. It gives only its task and
    what it changes of how a model is applied, so that its defaults do not undo what training fitted.
    """
    if name is None:
        return _parsed(schema, overrides)
    source: ConfigSource[Any] = read_config(schema, "eval", name, overrides)
    if source.file_changes is None or not source.recipe or "task.name" not in source.values:
        return source.values
    changed = [key for key in source.file_changes if not is_among(key, TRAINING_KEYS)]
    return {key: source.values[key] for key in ["task.name", *changed, *overrides]}


def _parsed(schema: type, overrides: Values) -> dict[str, Any]:
    """An unknown key is refused later, when the file's own keys are."""
    return {
        **overrides,
        **checked_values(schema, {k: v for k, v in overrides.items() if k in key_types(schema)}),
    }


def _is_file(name: str) -> bool:
    return open_path(name).exists() if is_remote(name) else Path(name).is_file()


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
