"""`structxl pretrain`"""

import argparse
from typing import Any

import structxl_jax
from structxl_jax.cli import flags
from structxl_jax.cli.hosts import is_first_host
from structxl_jax.cli.printing import print_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_config(parser)
    flags.add_stores(parser)
    parser.add_argument(
        "--workdir", required=True, metavar="DIR", help="a new run directory, or one to resume"
    )
    parser.add_argument(
        "--init",
        metavar="MODEL",
        help=f"continue {flags.MODELS}; it gives the architecture, so --config needs no size",
    )
    parser.add_argument(
        "--from",
        dest="from_run",
        metavar="RUN[/checkpoints/STEP]",
        help="go on from there, with its optimizer and its place in the data; train.steps counts its too",
    )


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    scores = structxl_jax.pretrain(**flags.keywords(arguments))
    if is_first_host():
        print_scores(scores)
    return scores
