"""Tells from a file's first lines whether it holds JSON, a table or neither."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from structxl_jax.files.lines import Line
from structxl_jax.files.tables import Table

JSON_OBJECT = re.compile(r"""\{\s*(["'][^"']*["']\s*:|\}|$)""")
JSON_LIST = re.compile(r'\[\s*(\{\s*("|\}|$)|"(?:[^"\\]|\\.)*+"\s*[,\]]|\[\s*[\["{]|\]$|$)')
_HEAD_LINES = 1000
_HEAD_CHARACTERS = 1 << 18


def split_head(lines: Iterator[Line]) -> tuple[list[Line], Iterator[Line]]:
    """The first lines, with one blank line for each run of them; and all lines from the first with text."""
    taken: list[Line] = []
    head: list[Line] = []
    filled = size = 0
    for number, line in itertools.dropwhile(lambda own: not own[1].strip(), lines):
        taken.append((number, line))
        if line.strip() or head[-1][1]:
            head.append((number, line if line.strip() else ""))
        filled, size = filled + bool(line.strip()), size + len(line) + 1
        if filled == _HEAD_LINES or (size > _HEAD_CHARACTERS and (filled > 2 or not line.strip())):
            break
    return head, itertools.chain(taken, lines)


def detect_format(head: Sequence[Line], suffixes: Sequence[str], table: Callable[[], Table | None]) -> str:
    """Content decides. A suffix only tips a file that is too short or too broken to speak for itself."""
    filled = [line.strip() for _, line in head if line]
    first, is_named = filled[0], bool({".jsonl", ".ndjson"} & set(suffixes))
    objects = sum(bool(JSON_OBJECT.match(line)) and line.endswith("}") for line in filled)
    if JSON_LIST.match(first) and not (objects and first.endswith("]")):
        return "json"
    if first == "{":
        return "json"
    if is_named and (objects or first[0] in '"{'):
        return "jsonl"
    if JSON_OBJECT.match(first) and len(filled) > 1 and first.endswith("}"):
        return "jsonl"
    if objects > 1 and 2 * objects >= len(filled):
        return "jsonl"
    if JSON_OBJECT.match(first):
        return "json"
    found = table()
    return "text" if found is None else "tsv" if found.delimiter == "\t" else "csv"


def is_unlike_prose(table: Table, head: Sequence[Line]) -> bool:
    """Prose puts a space after its commas, and a tab only before a line."""
    line, is_tabbed = head[0][1], table.delimiter == "\t"
    is_tight = f"{table.delimiter} " not in line and not line.startswith("\t")
    has_rows = sum(bool(own) for _, own in head) > 2
    return (
        has_rows and table.evenness >= 0.95 and is_tight and (table.has_header or is_tabbed or line[0] == '"')
    )
