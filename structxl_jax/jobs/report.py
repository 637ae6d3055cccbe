"""`report`: an HTML page that shows one run, or several side by side."""

import logging
from collections.abc import Iterable

from structxl_jax.errors import InputError
from structxl_jax.files.outputs import output_file, require_replaceable
from structxl_jax.files.paths import open_path
from structxl_jax.jobs.arguments import (
    Name,
    Result,
    as_name,
    as_names,
)
from structxl_jax.jobs.messages import messages
from structxl_jax.jobs.reports.page import render, warnings_of
from structxl_jax.jobs.reports.records import read_runs

logger = logging.getLogger(__name__)


@messages()
def report(
    workdirs: Name | Iterable[Name], out: Name, *, show_example: bool = False, overwrite: bool = False
) -> Result:
    """Writes the page `out`. Returns the runs' names, and any warnings about them.

    Args:
        workdirs: run directories, or folders of them.
        show_example: shows texts of the data: a pretraining example, and those that may be mislabelled.
    """
    path = open_path(as_name("out", out))
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"--out {path}: the report is one page. Give a file that ends in .html.")
    require_replaceable(path, overwrite)
    runs = read_runs(as_names("workdirs", workdirs))
    page = render(runs, show_example=show_example)
    with output_file(path) as file:
        file.write(page.encode())
    warnings = [f"{run.name}: {sentence}" for run in runs for sentence in warnings_of(run)]
    for warning in warnings:
        logger.warning("%s", warning)
    logger.info("Wrote %s.", path)
    return {"out": str(path), "runs": [run.name for run in runs], "warnings": warnings}
