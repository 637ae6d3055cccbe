"""The formats of a corpus, and how to tell those that are documents and not records."""

import itertools
import re
from collections.abc import Iterator, Sequence

from structxl_jax.files.lines import Line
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

_JUDGED_CHARACTERS = 2000  # Of one line.
_LONG_SENTENCE_CHARACTERS = 300
_PAGE = re.compile(r"(<\?xml[^>]*>\s*)?(?><!--.*?-->\s*)*+<(!doctype html|html|head|body)\b", re.IGNORECASE)
_CHAPTER_OR_DIALOGUE = re.compile(r"#+ |(chapter|part|book) \w+\b|第.{1,5}[章回]|[\"“‘«—「]", re.IGNORECASE)


def detect_markup(head: Sequence[Line], suffixes: Sequence[str]) -> str | None:
    lines = _judged_lines(head)
    filled = [line for line in lines if line]
    first = filled[0]
    if DOC_TAG.fullmatch(first):
        return "wikiextractor"
    if _PAGE.match(" ".join(filled)) or (first[0] == "<" and {".html", ".htm", ".xhtml"} & set(suffixes)):
        return "html"
    return "wikitext" if WIKITEXT_TITLE.fullmatch(first) and not any(lines[1:2]) else None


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
