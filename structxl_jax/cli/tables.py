"""Prints a table on standard error."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from structxl_jax.jobs.reports.numbers import shown


def print_table(records: Sequence[Mapping[str, Any]]) -> None:
    print_rows([list(records[0]), *([shown(record.get(name)) for name in records[0]] for record in records)])


def print_rows(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip(), file=sys.stderr)
