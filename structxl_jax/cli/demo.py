"""`structxl demo`"""

import argparse
import json
import logging
import shlex
from pathlib import Path
from typing import Any

from structxl_jax.errors import InputError

logger = logging.getLogger(__name__)

_VOCAB_SIZE = 4000
_HELDOUT_SHARE = 0.05
_STEPS = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workdir",
        default="runs/demo",
        metavar="DIR",
        help="for the corpus, store and run (default: runs/demo)",
    )
    parser.set_defaults(overrides={})


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from structxl_jax.cli import evaluate, pretrain
    from structxl_jax.config_files import load_pretrain_config

    overrides = {"train.steps": _STEPS} | arguments.overrides
    load_pretrain_config("structxl:tiny", overrides)  # a wrong key is refused before anything is written
    folder = Path(arguments.workdir)
    corpus, store, workdir = folder / "corpus.jsonl", str(folder / "store"), str(folder / "run")
    _write_corpus(corpus)

    _announce(
        "prepare",
        str(corpus),
        "--out",
        store,
        "--vocab-size",
        str(_VOCAB_SIZE),
        "--heldout-share",
        str(_HELDOUT_SHARE),
    )
    _prepare(corpus, store)
    flags = [f"--config.{key}={value}" for key, value in overrides.items()]
    _announce("pretrain", "--config", "structxl:tiny", "--data", store, "--workdir", workdir, *flags)
    pretrain.run(
        argparse.Namespace(config="structxl:tiny", overrides=overrides, data=[store], workdir=workdir)
    )
    _announce("evaluate", "--config", "heldout", "--data", store, "--model", workdir)
    return evaluate.run(argparse.Namespace(config="heldout", overrides={}, data=[store], model=workdir))
