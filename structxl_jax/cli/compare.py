"""`structxl compare`"""

import argparse
import sys
from typing import Any

from structxl_jax.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_config(parser, "recipes, xlnet_ablations or structbert_ablations, with a size such as :tiny")
    flags.add_stores(parser)
    parser.add_argument("--workdir", required=True, metavar="DIR", help="a new folder, or one to resume")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from structxl_jax.analysis.comparison import Comparison
    from structxl_jax.cli.progress import training_progress
    from structxl_jax.cli.tables import print_table, shown
    from structxl_jax.experiment.sources import open_sources
    from structxl_jax.training import hosts

    comparison = Comparison.load(arguments.config, arguments.overrides)
    sources = open_sources(arguments.data)
    hosts.start_jax()
    result = comparison.run(sources, arguments.workdir, training_progress)

    def with_spreads(row: dict[str, Any]) -> dict[str, Any]:
        spreads = {key: row.get(f"{key}_spread") for key in row if not key.endswith("_spread")}
        return {k: row[k] if own is None else f"{shown(row[k])} ± {own:.2f}" for k, own in spreads.items()}

    if hosts.is_first_host():
        print_table([with_spreads(row | {"flops": f"{row['flops']:.3g}"}) for row in result["variants"]])
        print(f"The report is {result['report']}", file=sys.stderr)
    return result
