"""Decides a file's format from its first lines."""

import itertools
import re
from collections.abc import Iterator, Sequence

from structxl_jax.files.lines import Line
from structxl_jax.files.tables import DELIMITERS, Table
from structxl_jax.text.corpus.fields import find_text_table
from structxl_jax.text.corpus.plain import DOC_TAG, WIKITEXT_TITLE
from structxl_jax.text.documents import collapse_spaces, ends_sentence, looks_wrapped
from structxl_jax.text.sentences import split_sentences

FORMATS = {
    "text": "whichever of the next five the lines look like",
    "sentences": "a sentence a line, blank lines between documents",
    "paragraphs": "a paragraph a line, blank lines between documents",
    "documents": "a document a line",
    "prose": "a paragraph a line, the file is one document",
    "wrapped": "hard-wrapped lines, the file is one document",
    "jsonl": "JSON lines, a document a line",
    "json": "JSON, a document a record",
    "wikiextractor": "a document between <doc> and </doc>",
    "wikitext": "a document after each ` = Title = `",
    "html": "a page is a document, without its tags and scripts",
    "csv": "a document a row",
    "tsv": "a document a row",
    "parquet": "a document a row",
}

_HEAD_LINES = 1000
_HEAD_CHARACTERS = 1 << 18
_JUDGED_CHARACTERS = 2000  # Of one line.
_LONG_SENTENCE_CHARACTERS = 300
JSON_OBJECT = re.compile(r"""\{\s*(["'][^"']*["']\s*:|\}|$)""")
JSON_LIST = re.compile(r'\[\s*(\{\s*("|\}|$)|"(?:[^"\\]|\\.)*+"\s*[,\]]|\[\s*[\["{]|\]$|$)')
_PAGE = re.compile(r"(<\?xml[^>]*>\s*)?(?><!--.*?-->\s*)*+<(!doctype html|html|head|body)\b", re.IGNORECASE)
_CHAPTER_OR_DIALOGUE = re.compile(r"#+ |(chapter|part|book) \w+\b|第.{1,5}[章回]|[\"“‘«—「]", re.IGNORECASE)


def take_head(lines: Iterator[Line]) -> list[Line]:
    """The first lines, with one blank line for each run of them and none before the first text."""
    head: list[Line] = []
    filled = size = 0
    for number, line in lines:
        if line.strip():
            head.append((number, line))
            filled, size = filled + 1, size + len(line)
            if filled == _HEAD_LINES or size > _HEAD_CHARACTERS:
                break
        elif head and head[-1][1]:
            head.append((number, ""))
    return head


def detect_format(head: Sequence[Line], suffixes: Sequence[str], fields: Sequence[str]) -> str:
    """Content decides. A suffix only tips a file that is too short or too broken to speak for itself."""
    lines = _judged_lines(head)
    filled = [line for line in lines if line]
    first, objects = filled[0], sum(bool(JSON_OBJECT.match(line)) for line in filled)
    if DOC_TAG.fullmatch(first):
        return "wikiextractor"
    if _PAGE.match(" ".join(filled)) or (first[0] == "<" and {".html", ".htm", ".xhtml"} & set(suffixes)):
        return "html"
    if WIKITEXT_TITLE.fullmatch(first) and not any(lines[1:2]):
        return "wikitext"
    if JSON_LIST.match(first) and not (objects and first.endswith("]")):
        return "json"
    if first == "{" or (objects and len(filled) == 1 and ".jsonl" not in suffixes):
        return "json"
    if JSON_OBJECT.match(first) or 2 * objects >= len(filled):
        return "jsonl"
    if {".jsonl", ".ndjson"} & set(suffixes) and (objects or first[0] in '"{'):
        return "jsonl"
    expected = bool({".csv", ".tsv"} & set(suffixes))
    table = find_text_table(head, fields[0], expected, DELIMITERS)
    if expected or table.is_named or (len(filled) > 2 and _is_unlike_prose(table, head[0][1])):
        return "tsv" if table.delimiter == "\t" else "csv"
    return "text"


def _is_unlike_prose(table: Table, line: str) -> bool:
    """Prose puts a space after its commas, and a tab only before a line."""
    is_tight = f"{table.delimiter} " not in line and not line.startswith("\t")
    return (
        table.evenness >= 0.95
        and is_tight
        and (table.has_header or table.delimiter == "\t" or line[0] == '"')
    )


def _judged_lines(head: Sequence[Line]) -> list[str]:
    return [collapse_spaces(line.strip()[:_JUDGED_CHARACTERS]) for _, line in head]


def detect_plain_format(head: Sequence[Line], is_article: bool) -> str:
    """`is_article` says that the file is one of many small ones, which tend to be a document each."""
    lines = _judged_lines(head)
    if looks_wrapped(lines):
        return "wrapped"
    blocks = [list(block) for is_filled, block in itertools.groupby(lines, bool) if is_filled]
    filled = [line for line in lines if line]
    if len(filled) == 1:
        return "documents"
    has_title = (
        len(filled[0]) < 80 and not ends_sentence(filled[0]) and _share(map(ends_sentence, filled)) >= 0.5
    )
    if _share(len(block) == 1 for block in blocks) >= 0.9:
        # Every line stands alone: they are the paragraphs of a book, or documents.
        is_book = has_title or 0.15 < _share(bool(_CHAPTER_OR_DIALOGUE.match(line)) for line in filled) < 0.9
        return "prose" if is_book or is_article else "paragraphs"
    are_short = _share(len(line) < _LONG_SENTENCE_CHARACTERS for line in filled) >= 0.5
    if are_short and _share(len(split_sentences(line)) == 1 for line in filled[:200]) >= 0.9:
        return "sentences"
    if is_article and has_title:
        return "prose"
    return "paragraphs" if len(blocks) > 1 else "documents"


def _share(flags: Iterator[bool]) -> float:
    counted = list(flags)
    return sum(counted) / len(counted)
