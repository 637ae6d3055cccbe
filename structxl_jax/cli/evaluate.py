"""`structxl evaluate`"""

import argparse
from typing import Any

from structxl_jax.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_config(parser, "heldout")
    flags.add_stores(parser)
    parser.add_argument("--model", required=True, help="a run directory, a Hugging Face folder or a hub id")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from structxl_jax.cli.scores import print_scores
    from structxl_jax.config import PretrainConfig
    from structxl_jax.config_files import load_values
    from structxl_jax.experiment.evaluation import evaluate_heldout
    from structxl_jax.experiment.sources import open_sources
    from structxl_jax.training import hosts

    settings = load_values(PretrainConfig, "eval", arguments.config, arguments.overrides)
    sources = open_sources(arguments.data)
    hosts.start_jax()
    scores = evaluate_heldout(arguments.model, sources, settings)
    if hosts.is_first_host():
        print_scores(scores)
    return scores
