"""`structxl compare`"""

import argparse
import sys
from typing import Any

import structxl_jax
from structxl_jax.cli import flags
from structxl_jax.cli.hosts import is_first_host
from structxl_jax.cli.printing import print_table
from structxl_jax.jobs.reports.tables import variant_tables


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_config(
        parser, "recipes, or structxl2_, xlnet_ or structbert_ablations, with a size such as :tiny"
    )
    flags.add_stores(parser)
    parser.add_argument("--workdir", required=True, metavar="DIR", help="a new folder, or one to resume")
    flags.add_labelled(parser, "after each trial")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    result = structxl_jax.compare(**flags.keywords(arguments))
    if is_first_host():
        for caption, table in variant_tables(result).items():
            print(f"\n{caption}:", file=sys.stderr)
            print_table(table)
        print("", *result["verdicts"], sep="\n", file=sys.stderr)
        print(f"\nThe report is {result['report']}", file=sys.stderr)
    return result
