"""Readers for text that has no fields: plain text, WikiExtractor's <doc> form and WikiText."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator

from structxl_jax.files.faults import MAX_RECORD_CHARACTERS, TOO_LONG, Faults
from structxl_jax.files.lines import Line
from structxl_jax.text.documents import Document, Lines

logger = logging.getLogger(__name__)

# A file that marks no documents may be the whole corpus, and must not be held whole.
MAX_DOCUMENT_CHARACTERS = 1 << 23
DOC_TAG = re.compile(r"\s*<doc(\s[^\n]*)?>\s*")
WIKITEXT_TITLE = re.compile(r"\s*=\s+[^=\s].*\s=\s*")

_BOUNDARY = None  # Between the lines of two documents.


def _gather(lines: Iterable[str | None], kind: Lines, faults: Faults) -> Iterator[Document]:
    held: list[str] = []
    size, was_cut = 0, faults.quiet
    for line in itertools.chain(lines, [_BOUNDARY]):
        if held and (line is _BOUNDARY or (size > MAX_DOCUMENT_CHARACTERS and line.strip())):
            if line is not _BOUNDARY and not was_cut:
                was_cut = True
                logger.info("%s: cutting documents at %d characters.", faults.source, MAX_DOCUMENT_CHARACTERS)
            yield Document("\n".join(held), kind)
            held, size = [], 0
        if line is _BOUNDARY:
            continue
        if line and not line.isspace():
            held.append(line)
            size += len(line)
        elif held and held[-1]:
            held.append("")


def read_blocks(lines: Iterable[Line], kind: Lines, faults: Faults) -> Iterator[Document]:
    """Blank lines part the documents."""
    return _gather((line if line.strip() else _BOUNDARY for _, line in lines), kind, faults)


def read_whole(lines: Iterable[Line], kind: Lines, faults: Faults) -> Iterator[Document]:
    return _gather((line for _, line in lines), kind, faults)


def read_each_line(lines: Iterable[Line]) -> Iterator[Document]:
    return (Document(line, Lines.PARAGRAPHS) for _, line in lines if line.strip())


def read_wikiextractor(lines: Iterable[Line], faults: Faults) -> Iterator[Document]:
    unclosed = ("this <doc> has no </doc>", "If the file was cut short, extract it again")
    held: list[str] = []
    opened, size = None, 0
    for number, line in lines:
        if "<doc" in line[:16] and DOC_TAG.fullmatch(line):
            if opened:
                faults.bad_record(opened, *unclosed)
            held, opened, size = [], number, 0
        elif not line or line.isspace():
            continue
        elif not opened:
            faults.bad_record(number, "text outside <doc> and </doc>", "Remove it, or pass another --format")
        elif "</doc>" in line[:16] and line.strip() == "</doc>":
            if size <= MAX_RECORD_CHARACTERS:
                yield Document("\n".join(held), Lines.PARAGRAPHS)
            opened = None
        elif size <= MAX_RECORD_CHARACTERS:
            held.append(line)
            size += len(line)
            if size > MAX_RECORD_CHARACTERS:
                faults.bad_record(opened, f"this <doc> is {TOO_LONG}", "Split it")
    if opened:
        faults.bad_record(opened, *unclosed)


def read_wikitext(lines: Iterable[Line], faults: Faults) -> Iterator[Document]:
    """A title is ` = X = ` between blank lines; with text next to it, that is part of a formula."""

    def marked() -> Iterator[str | None]:
        previous = ""
        texts = itertools.chain((line.strip() for _, line in lines), [""])
        for line, following in itertools.pairwise(texts):
            if line.startswith("= ") and line.endswith(" =") and not previous and not following:
                if WIKITEXT_TITLE.fullmatch(line):
                    yield _BOUNDARY
                yield line.strip("= ")
            else:
                yield line
            previous = line

    return _gather(marked(), Lines.PARAGRAPHS, faults)
