"""`structxl pretrain`"""

import argparse
import sys
from typing import Any

import structxl_jax
from structxl_jax.cli import flags
from structxl_jax.cli.hosts import is_first_host
from structxl_jax.cli.printing import print_scores, print_table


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
        "--new-vocabulary", action="store_true", help="move the model of --init to the store's tokenizer"
    )
    parser.add_argument(
        "--from",
        dest="from_run",
        metavar="RUN[/checkpoints/STEP]",
        help="go on from there, with its optimizer and its place in the data; train.steps counts its too",
    )
    flags.add_labelled(parser, "at step 0 and at each evaluation")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    scores = structxl_jax.pretrain(**flags.keywords(arguments))
    if is_first_host():
        print_scores(scores)
        if sets := scores.get("labelled"):
            print("With the encoder frozen:", file=sys.stderr)
            print_table([{"set": title, **both} for title, both in sets.items()])
    return scores
