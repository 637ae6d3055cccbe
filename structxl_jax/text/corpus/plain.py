"""Reads plain text, and works out whether its lines are sentences, paragraphs or documents."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence

from structxl_jax.files.faults import Faults
from structxl_jax.files.lines import Line
from structxl_jax.text.documents import Document, Lines, collapse_spaces, ends_sentence, looks_wrapped
from structxl_jax.text.sentences import split_sentences

logger = logging.getLogger(__name__)

# A file that marks no documents may be the whole corpus, and must not be loaded whole.
MAX_DOCUMENT_CHARACTERS = 1 << 23
BOUNDARY = None  # stands between the lines of two documents

_JUDGED_CHARACTERS = 2000  # of one line
_LONG_SENTENCE_CHARACTERS = 300
_CHAPTER_OR_DIALOGUE = re.compile(r"#+ |(chapter|part|book) \w+\b|第.{1,5}[章回]|[\"“‘«—「]", re.IGNORECASE)


def join_lines(lines: Iterable[str | None], faults: Faults, kind: Lines) -> Iterator[Document]:
    """A document of the lines between each two boundaries."""
    pending: list[str] = []
    size, was_cut = 0, faults.quiet
    for line in itertools.chain(lines, [BOUNDARY]):
        if pending and (line is BOUNDARY or (size > MAX_DOCUMENT_CHARACTERS and line.strip())):
            if line is not BOUNDARY and not was_cut:
                was_cut = True
                logger.info(
                    "%s: a document has more than %s characters, so it is split into several.",
                    faults.source,
                    f"{MAX_DOCUMENT_CHARACTERS:,}",
                )
            yield Document("\n".join(pending), kind)
            pending, size = [], 0
        if line is BOUNDARY:
            continue
        if line and not line.isspace():
            pending.append(line)
            size += len(line)
        elif pending and pending[-1]:
            pending.append("")


def read_blocks(lines: Iterable[Line], faults: Faults, kind: Lines) -> Iterator[Document]:
    """Blank lines separate the documents."""
    return join_lines((line if line.strip() else BOUNDARY for _, line in lines), faults, kind)


def read_whole(lines: Iterable[Line], faults: Faults, kind: Lines) -> Iterator[Document]:
    return join_lines((line for _, line in lines), faults, kind)


def read_each_line(lines: Iterable[Line], faults: Faults) -> Iterator[Document]:
    return (Document(line, Lines.PARAGRAPHS) for _, line in lines if line.strip())


def detect_layout(head: Sequence[Line], is_article: bool) -> str:
    """`is_article` says that the file is one of many small ones, which tend to be a document each."""
    lines = [collapse_spaces(line.strip()[:_JUDGED_CHARACTERS]) for _, line in head]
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
