"""What a run began with. No JAX, since a command's settings are checked before that is loaded."""

import json
from typing import Any

from etils import epath

from structxl_jax.config import flatten
from structxl_jax.paths import open_path, raise_if_outage
from structxl_jax.settings import Beginning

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


def run_beginning(workdir: epath.PathLike, kind: str) -> Beginning | None:
    stored = peek(open_path(workdir) / DESCRIPTION, FORMAT_VERSION)
    if stored.get("kind") != kind or not isinstance(stored.get("config"), dict):
        return None
    return Beginning(stored.get("config_name"), flatten(stored["config"]))
