"""`structxl sweep`"""

import argparse
import sys
from typing import Any

import structxl_jax
from structxl_jax.cli import flags
from structxl_jax.cli.hosts import is_first_host
from structxl_jax.cli.printing import print_table, print_test_scores
from structxl_jax.jobs.reports.tables import shown


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_finetuning(parser)
    parser.add_argument(
        "--every-checkpoint",
        action="store_true",
        help="sweep each kept checkpoint of the run that --init names",
    )


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    result = structxl_jax.sweep(**flags.keywords(arguments))
    if is_first_host():
        for swept in result.get("checkpoints", [result]):
            _print_sweep(swept)
        if checkpoints := result.get("checkpoints"):
            print_table(
                [{name: swept[name] for name in ["step", *swept["by_seed"]]} for swept in checkpoints]
            )
    return result


def _print_sweep(result: dict[str, Any]) -> None:
    print_table(result["trials"])
    for name, values in result["by_seed"].items():
        seeds = ", ".join(map(shown, values))
        print(f"Median {name} of the best settings: {shown(result[name])} (of {seeds})", file=sys.stderr)
    print("These scores are optimistic, since the dev set chose the settings and the steps.", file=sys.stderr)
    print(f"The best model is {result['model']}", file=sys.stderr)
    print_test_scores(result)
