"""Reads the text of HTML and XHTML pages."""

from collections.abc import Iterable, Iterator
from html.parser import HTMLParser

from structxl_jax.files.faults import MAX_RECORD_CHARACTERS, Faults
from structxl_jax.files.lines import Line
from structxl_jax.text.corpus import plain
from structxl_jax.text.documents import Document, Lines

_UNSEEN = {"script", "style", "template", "title"}
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "br", "caption", "center", "dd", "div", "dt"),
    *("figcaption", "footer", "form", "h1", "h2", "h3", "h4", "h5", "h6", "header", "hr", "li", "main"),
    *("nav", "ol", "option", "p", "pre", "section", "summary", "table", "td", "th", "ul"),
}


class _Pages(HTMLParser):
    """Collects the text of each page, a paragraph a line."""

    def __init__(self) -> None:
        super().__init__()
        self.pages: list[list[str]] = [[]]
        self.unseen: str | None = None  # the open element whose content a browser does not show

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in _UNSEEN:
            self.unseen = self.unseen or tag
        elif tag in _BLOCKS:
            self.pages[-1].append("\n")
        elif tag == "html":  # Files may have been joined.
            self.pages.append([])

    def handle_endtag(self, tag: str) -> None:
        if tag == self.unseen:
            self.unseen = None
        elif tag in _BLOCKS:
            self.pages[-1].append("\n")

    def handle_data(self, data: str) -> None:
        if not self.unseen:
            self.pages[-1].append(data.replace("\n", " "))


def read_pages(lines: Iterable[Line], faults: Faults) -> Iterator[Document]:
    parser = _Pages()
    # In large parts, because the parser goes over an open script or comment again for each part.
    for part in plain.read_whole(lines, Lines.PARAGRAPHS, faults):
        try:
            parser.feed(part.text + "\n")
        except AssertionError as error:  # how it refuses a malformed <![
            raise faults.error(None, f"not valid HTML ({error})", "Correct it, or leave it out") from error
        texts, parser.pages = ["".join(page).strip() for page in parser.pages], [[]]
        yield from (Document(text, Lines.PARAGRAPHS) for text in texts if text)
        if len(parser.rawdata) > MAX_RECORD_CHARACTERS:
            break
    if parser.unseen or parser.rawdata.strip():
        faults.bad_record(parser.getpos()[0], "a tag, comment, title or script is never closed", "Close it")
