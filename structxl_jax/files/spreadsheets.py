"""Writes CSV in which a spreadsheet takes no text for a formula."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

_FORMULA = re.compile(r"'*\s*[=+@-]|'*[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")


def spreadsheet_text(rows: Sequence[Sequence[Any]], delimiter: str = ",", continued: bool = False) -> str:
    """With a byte-order mark, for Excel, and an apostrophe before text that would pass for a formula."""
    text = io.StringIO()
    # All text is quoted, so that a spreadsheet that splits at semicolons finds no cell inside it.
    writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_guarded, row) for row in rows)
    return "\ufeff" * (not continued) + text.getvalue()


def _guarded(cell: Any) -> Any:
    is_risky = isinstance(cell, str) and _FORMULA.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell)
    return f"'{cell}" if is_risky else cell


def unguarded(cell: Any) -> Any:
    """A cell without the apostrophe that `spreadsheet_text` gave it."""
    return cell[1:] if isinstance(cell, str) and cell[:1] == "'" and _FORMULA.match(cell) else cell
