"""Detects a file's format from its first lines, for corpora and labelled data alike."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from structxl_jax.files.lines import Line
from structxl_jax.files.tables import Table

DOC_TAG = re.compile(r"\s*<doc(\s[^\n]*)?>\s*")
WIKITEXT_TITLE = re.compile(r"\s*=\s+[^=\s].*\s=\s*")

_PAGE = re.compile(r"(<\?xml[^>]*>\s*)?(?><!--.*?-->\s*)*+<(!doctype html|html|head|body)\b", re.IGNORECASE)
_JSON_OBJECT = re.compile(r"""\{\s*(["'][^"']*["']\s*:|\}|$)""")
_JSON_LIST = re.compile(r'\[\s*(\{\s*("|\}|$)|"(?:[^"\\]|\\.)*+"\s*[,\]]|\[\s*[\["{]|\]$|$)')
_MARKUP_CHARACTERS = 2000  # of one line
_HEAD_LINES = 1000
_HEAD_CHARACTERS = 1 << 18


def split_head(lines: Iterator[Line]) -> tuple[list[Line], Iterator[Line]]:
    """The head, in which consecutive blank lines count as one, and all lines. Both start with text."""
    taken: list[Line] = []
    head: list[Line] = []
    filled = size = 0
    for number, line in itertools.dropwhile(lambda numbered: not numbered[1].strip(), lines):
        taken.append((number, line))
        if line.strip() or head[-1][1]:
            head.append((number, line if line.strip() else ""))
        filled, size = filled + bool(line.strip()), size + len(line) + 1
        if filled == _HEAD_LINES or (size > _HEAD_CHARACTERS and (filled > 2 or not line.strip())):
            break
    return head, itertools.chain(taken, lines)


def detect_markup(head: Sequence[Line], suffixes: Sequence[str]) -> str | None:
    """`wikiextractor`, `html` or `wikitext`, if the file is one of these."""
    lines = (" ".join(line.strip()[:_MARKUP_CHARACTERS].split()) for _, line in head)
    first = next(lines)
    if DOC_TAG.fullmatch(first):
        return "wikiextractor"
    if first.startswith("<"):
        is_page = {".html", ".htm", ".xhtml"} & set(suffixes) or _PAGE.match(" ".join([first, *lines]))
        return "html" if is_page else None
    return "wikitext" if WIKITEXT_TITLE.fullmatch(first) and not next(lines, "") else None


def detect_format(head: Sequence[Line], suffixes: Sequence[str], table: Callable[[], Table | None]) -> str:
    """`json`, `jsonl`, `csv`, `tsv` or `text`. The suffix decides only where the content leaves doubt."""
    filled = [line.strip() for _, line in head if line]
    first, is_named = filled[0], bool({".jsonl", ".ndjson"} & set(suffixes))
    objects = sum(bool(_JSON_OBJECT.match(line)) and line.endswith("}") for line in filled)
    if _JSON_LIST.match(first) and not (objects and first.endswith("]")):
        return "json"
    if first == "{":
        return "json"
    if is_named and (objects or first[0] in '"{'):
        return "jsonl"
    if _JSON_OBJECT.match(first) and len(filled) > 1 and first.endswith("}"):
        return "jsonl"
    if objects > 1 and 2 * objects >= len(filled):
        return "jsonl"
    if _JSON_OBJECT.match(first):
        return "json"
    found = table()
    return "text" if found is None else "tsv" if found.delimiter == "\t" else "csv"
