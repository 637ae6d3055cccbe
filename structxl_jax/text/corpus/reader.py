"""Reads the documents of one source after another, and says how it reads them."""

import dataclasses
import functools
import logging
from collections.abc import Iterator
from pathlib import PurePath

from structxl_jax.errors import InputError, suggest
from structxl_jax.files.faults import Faults
from structxl_jax.files.lines import require_encoding
from structxl_jax.files.records import TABLES, OpenFile, Request, open_file
from structxl_jax.files.sources import TFDS_PREFIX, TextSource
from structxl_jax.files.tfds import tfds_records
from structxl_jax.text.corpus import plain, web_pages
from structxl_jax.text.corpus.fields import header_certainty, read_records, read_table
from structxl_jax.text.corpus.formats import FORMATS, detect_markup, detect_plain_format
from structxl_jax.text.documents import Document, Lines

logger = logging.getLogger(__name__)

_MANY_FILES = 10
_SMALL_FILE_BYTES = 1 << 16


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """What the user says about the input. A format or an encoding of None is decided for each file."""

    format: str | None = None
    encoding: str | None = None
    text_fields: tuple[str, ...] = ("text",)
    skip_bad_records: bool = False

    def __post_init__(self) -> None:
        if self.format is not None and self.format not in FORMATS:
            raise InputError(f"--format {self.format}: no such format. {suggest(self.format, FORMATS)}")
        if not self.text_fields or not all(map(str.strip, self.text_fields)):
            raise InputError("--text-field is empty. Pass the name of a field or a column.")
        if self.encoding:
            require_encoding(self.encoding)


class Reader:
    """After each document, the attributes describe the source that it came from."""

    def __init__(self, options: ReadOptions, source_count: int) -> None:
        self._options, self._source_count = options, source_count
        self._read_before: set[TextSource] = set()
        self._announced: set[str] = set()
        self.faults = Faults("", options.skip_bad_records)
        self.format = ""
        self.bytes_read = 0

    def read(self, source: TextSource) -> Iterator[Document]:
        quiet = source in self._read_before  # For the vocabulary's sample.
        self._read_before.add(source)
        self.faults = faults = Faults(source.name, self._options.skip_bad_records, quiet)
        self.format, self.bytes_read, fields = "", 0, self._options.text_fields
        if source.is_dataset:
            self.format = "tfds"
            records = tfds_records(source.path.removeprefix(TFDS_PREFIX), faults, lambda _: False)
            yield from read_records(records, fields, faults)
            return
        certainty, options = functools.partial(header_certainty, fields[0]), self._options
        request = Request(certainty, options.format, options.encoding, fields, only_fields=True)
        with open_file(source, request, faults, self._count) as file:
            if not file.is_empty:
                self._announce(source, self._format_of(source, file), file.details)
                yield from self._documents(file)

    def _count(self, size: int) -> None:
        self.bytes_read += size

    def _format_of(self, source: TextSource, file: OpenFile) -> str:
        suffixes = PurePath(source.name.lower()).suffixes
        chosen = self._options.format or (file.head and detect_markup(file.head, suffixes)) or file.format
        is_article = self._source_count >= _MANY_FILES and (source.size or 0) < _SMALL_FILE_BYTES
        return detect_plain_format(file.head, is_article) if chosen == "text" else chosen

    def _documents(self, file: OpenFile) -> Iterator[Document]:
        lines, faults, fields = file.lines, self.faults, self._options.text_fields
        match self.format:
            case "sentences":
                return plain.read_blocks(lines, Lines.SENTENCES, faults)
            case "paragraphs":
                return plain.read_blocks(lines, Lines.PARAGRAPHS, faults)
            case "documents":
                return plain.read_each_line(lines)
            case "prose":
                return plain.read_whole(lines, Lines.PARAGRAPHS, faults)
            case "wrapped":
                return plain.read_whole(lines, Lines.WRAPPED, faults)
            case "wikiextractor":
                return plain.read_wikiextractor(lines, faults)
            case "wikitext":
                return plain.read_wikitext(lines, faults)
            case "html":
                return web_pages.read_pages(lines, faults)
        if self.format in TABLES:
            return read_table(file, fields, faults)
        return read_records(file.records(), fields, faults)

    def _announce(self, source: TextSource, chosen: str, details: list[str]) -> None:
        """Once for each kind of file."""
        self.format = chosen
        decision = "; ".join([f"{chosen} ({FORMATS[chosen]})", *details])
        if decision not in self._announced:
            self._announced.add(decision)
            hint = "" if self._options.format else " --format overrules this."
            logger.info("Reading %s as %s.%s", source.name, decision, hint)
