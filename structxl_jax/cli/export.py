"""`structxl export`"""

import argparse
import sys
from typing import Any

from structxl_jax.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help=flags.MODELS)
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from structxl_jax.interop.export import export, require_empty
    from structxl_jax.interop.load import load_model

    require_empty(arguments.out)  # before a download
    report = export(load_model(arguments.model), arguments.out)
    step = "" if report["step"] is None else f" at step {report['step']:,}"
    written = f"{report['architecture']}, {report['tensors']} tensors"
    print(f"Wrote {arguments.model}{step} to {arguments.out}: {written}.", file=sys.stderr)
    return report
