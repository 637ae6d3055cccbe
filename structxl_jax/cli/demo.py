"""`structxl demo`: the three commands that a user would type, on text that comes with Python."""

import argparse
import json
import logging
import shlex
from types import ModuleType
from typing import Any

from structxl_jax.cli import evaluate, prepare, pretrain
from structxl_jax.config_files import load_pretrain_config
from structxl_jax.data.demo_corpus import demo_documents
from structxl_jax.errors import InputError, first_line
from structxl_jax.files.paths import open_path, raise_if_outage, write_whole
from structxl_jax.files.sources import locate
from structxl_jax.training import upgrade
from structxl_jax.training.runs.stored_config import run_description

logger = logging.getLogger(__name__)

_CONFIG = "structxl2:tiny"
_OVERRIDES = {"train.steps": "800", "train.eval_every": "400"}
_PREPARE_FLAGS = ["--vocab-size", "4000", "--heldout-share", "0.08"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workdir",
        default="runs/demo",
        metavar="DIR",
        help="for corpus, store and run (default: %(default)s)",
    )
    parser.set_defaults(overrides={})


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    folder = locate(arguments.workdir)
    corpus, store, workdir = (str(folder / name) for name in ("python-docs.jsonl", "store", "run"))
    # The demo's keys are defaults too, which a run that has begun keeps.
    begun = run_description(workdir, "pretrain")
    config = (begun.get("config_name") or upgrade.FIRST_DEMO_RECIPE) if begun else _CONFIG
    overrides = ({} if begun else _OVERRIDES) | arguments.overrides
    load_pretrain_config(config, overrides)  # a wrong key is refused before anything is written
    _write_corpus(corpus)
    if not (folder / "store" / "store.json").exists():
        _run_command(prepare, [corpus, "--out", store, *_PREPARE_FLAGS], {})
    _run_command(pretrain, ["--config", config, "--data", store, "--workdir", workdir], overrides)
    return _run_command(evaluate, ["--config", "heldout", "--data", store, "--model", workdir], {})


def _write_corpus(path: str) -> None:
    try:
        if not open_path(path).exists():
            write_whole(path, "".join(json.dumps({"text": text}) + "\n" for text in demo_documents()))
    except OSError as error:
        raise_if_outage(error, path)
        cause = error.strerror or first_line(error)
        raise InputError(f"{path} cannot be written: {cause}. Give another --workdir.") from error


def _run_command(command: ModuleType, words: list[str], overrides: dict[str, str]) -> dict[str, Any]:
    name = command.__name__.rpartition(".")[2]
    flags = [f"--config.{key}={value}" for key, value in overrides.items()]
    logger.info("\n$ %s", shlex.join(["structxl", name, *words, *flags]))
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    parser.set_defaults(overrides=overrides)
    return command.run(parser.parse_args(words))
