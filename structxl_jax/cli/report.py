"""`structxl report`"""

import argparse
import logging
from typing import Any

from structxl_jax.cli import flags
from structxl_jax.errors import InputError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdirs", nargs="+", metavar="WORKDIR", help="a run directory, or a folder of them")
    parser.add_argument("--out", required=True, metavar="FILE.html", help="the page to write")
    parser.add_argument(
        "--show-example", action="store_true", help="show a training example, which is a piece of your corpus"
    )
    flags.add_overwrite(parser)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from structxl_jax.files.outputs import output_file, require_replaceable
    from structxl_jax.paths import open_path
    from structxl_jax.report.page import render, warnings_of
    from structxl_jax.report.records import read_runs

    out = open_path(arguments.out)
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise InputError(f"--out {out}: the report is one page. Give a file that ends in .html.")
    require_replaceable(out, arguments.overwrite)
    runs = read_runs(arguments.workdirs)
    page = render(runs, show_example=arguments.show_example)
    with output_file(out) as file:
        file.write(page.encode())
    warnings = [f"{own.name}: {sentence}" for own in runs for sentence in warnings_of(own)]
    for warning in warnings:
        logger.warning("%s", warning)
    logger.info("Wrote %s.", out)
    return {"out": str(out), "runs": [own.name for own in runs], "warnings": warnings}
