"""`structxl report`"""

import argparse
from typing import Any

import structxl_jax
from structxl_jax.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdirs", nargs="+", metavar="WORKDIR", help="a run directory, or a folder of them")
    parser.add_argument("--out", required=True, metavar="FILE.html", help="the page to write")
    parser.add_argument(
        "--show-example",
        action="store_true",
        help="show texts of your data: a pretraining example, and those that may be mislabelled",
    )
    flags.add_overwrite(parser)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    return structxl_jax.report(**flags.keywords(arguments, "overrides"))
