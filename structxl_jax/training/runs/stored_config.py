"""Reads the config that a run began with, before the run is claimed."""

import json
from typing import Any

from etils import epath

from structxl_jax.config.resolve import ConfigSource, StoredConfig
from structxl_jax.files.paths import open_path, raise_if_outage
from structxl_jax.training import upgrade

FORMAT_VERSION = 1
DESCRIPTION = "run.json"


def peek(file: epath.Path, version: int) -> dict[str, Any]:
    """Empty for a file that is absent, forbidden, damaged or newer: whoever claims its folder says which."""
    try:
        stored = json.loads(file.read_bytes())
        return stored if stored["format_version"] == version else {}
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise_if_outage(error, file)
        return {}


def run_description(workdir: epath.PathLike, command: str) -> dict[str, Any]:
    """Empty unless the folder is a readable run of that command."""
    description = peek(open_path(workdir) / DESCRIPTION, FORMAT_VERSION)
    is_its = description.get("kind") == command and isinstance(description.get("config"), dict)
    return description if is_its else {}


def stored_config(
    workdir: epath.PathLike, command: str, source: ConfigSource[Any], has_init: bool = False
) -> StoredConfig | None:
    if not (description := run_description(workdir, command)):
        return None
    values = upgrade.config_values(source.schema, description["config"])
    return StoredConfig(upgrade.recipe_name(description.get("config_name"), values, source, has_init), values)
