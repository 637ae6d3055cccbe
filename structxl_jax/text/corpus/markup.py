"""Reads text whose documents are marked up: HTML pages, WikiExtractor's <doc> form and WikiText."""

import itertools
from collections.abc import Iterable, Iterator
from html.parser import HTMLParser

from structxl_jax.files.faults import MAX_RECORD_CHARACTERS, TOO_LONG, Faults
from structxl_jax.files.formats import DOC_TAG, WIKITEXT_TITLE
from structxl_jax.files.lines import Line
from structxl_jax.text.corpus import plain
from structxl_jax.text.documents import Document, Lines

_HIDDEN = {"script", "style", "template", "title"}
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "br", "caption", "center", "dd", "div", "dt"),
    *("figcaption", "footer", "form", "h1", "h2", "h3", "h4", "h5", "h6", "header", "hr", "li", "main"),
    *("nav", "ol", "option", "p", "pre", "section", "summary", "table", "td", "th", "ul"),
}


class _PageParser(HTMLParser):
    """Collects the text of each page, with one paragraph on each line."""

    def __init__(self) -> None:
        super().__init__()
        self.pages: list[list[str]] = [[]]
        self.hidden: str | None = None  # the open element whose content a browser does not show

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in _HIDDEN:
            self.hidden = self.hidden or tag
        elif tag in _BLOCKS:
            self.pages[-1].append("\n")
        elif tag == "html":  # Files may have been joined.
            self.pages.append([])

    def handle_endtag(self, tag: str) -> None:
        if tag == self.hidden:
            self.hidden = None
        elif tag in _BLOCKS:
            self.pages[-1].append("\n")

    def handle_data(self, data: str) -> None:
        if not self.hidden:
            self.pages[-1].append(data.replace("\n", " "))


def read_pages(lines: Iterable[Line], faults: Faults) -> Iterator[Document]:
    parser = _PageParser()
    # In large parts, because the parser goes over an open script or comment again for each part.
    for part in plain.read_whole(lines, faults, Lines.PARAGRAPHS):
        try:
            parser.feed(part.text + "\n")
        except AssertionError as error:  # how it refuses a malformed <![
            raise faults.error(None, f"not valid HTML ({error})", "Correct it, or leave it out") from error
        texts, parser.pages = ["".join(page).strip() for page in parser.pages], [[]]
        yield from (Document(text, Lines.PARAGRAPHS) for text in texts if text)
        if len(parser.rawdata) > MAX_RECORD_CHARACTERS:
            break
    if parser.hidden or parser.rawdata.strip():
        faults.bad_record(parser.getpos()[0], "a tag, comment, title or script is never closed", "Close it")


def read_wikiextractor(lines: Iterable[Line], faults: Faults) -> Iterator[Document]:
    unclosed = ("this <doc> has no </doc>", "If the file was cut short, extract it again")
    paragraphs: list[str] = []
    opened, size = None, 0
    for number, line in lines:
        if "<doc" in line[:16] and DOC_TAG.fullmatch(line):
            if opened:
                faults.bad_record(opened, *unclosed)
            paragraphs, opened, size = [], number, 0
        elif not line or line.isspace():
            continue
        elif not opened:
            faults.bad_record(number, "text outside <doc> and </doc>", "Remove it, or pass another --format")
        elif "</doc>" in line[:16] and line.strip() == "</doc>":
            if size <= MAX_RECORD_CHARACTERS:
                yield Document("\n".join(paragraphs), Lines.PARAGRAPHS)
            opened = None
        elif size <= MAX_RECORD_CHARACTERS:
            paragraphs.append(line)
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
                    yield plain.BOUNDARY
                yield line.strip("= ")
            else:
                yield line
            previous = line

    return plain.join_lines(marked(), faults, Lines.PARAGRAPHS)
