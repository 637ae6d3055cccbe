"""Reads the documents of one source after another, and says how it reads them."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from structxl_jax.errors import InputError, suggest
from structxl_jax.files.faults import Faults
from structxl_jax.files.lines import Line, require_encoding
from structxl_jax.files.records import TABLES, OpenFile, Request, open_file
from structxl_jax.files.sources import TFDS_PREFIX, TextSource
from structxl_jax.files.tfds import tfds_records
from structxl_jax.text.corpus import markup, plain
from structxl_jax.text.corpus.fields import header_score, read_records, read_table
from structxl_jax.text.documents import Document, Lines

logger = logging.getLogger(__name__)

_MANY_FILES = 10
_SMALL_FILE_BYTES = 1 << 16


class Format(NamedTuple):
    description: str
    read_lines: Callable[[Iterable[Line], Faults], Iterator[Document]] | None = None  # None: it has records


FORMATS = {
    "text": Format("whichever of the next five the lines look like"),
    "sentences": Format(
        "each line is a sentence, and blank lines separate documents",
        partial(plain.read_blocks, kind=Lines.SENTENCES),
    ),
    "paragraphs": Format(
        "each line is a paragraph, and blank lines separate documents",
        partial(plain.read_blocks, kind=Lines.PARAGRAPHS),
    ),
    "documents": Format("each line is a document", plain.read_each_line),
    "prose": Format(
        "each line is a paragraph, and the file is one document",
        partial(plain.read_whole, kind=Lines.PARAGRAPHS),
    ),
    "wrapped": Format(
        "hard-wrapped lines are joined, and the file is one document",
        partial(plain.read_whole, kind=Lines.WRAPPED),
    ),
    "jsonl": Format("each line of JSON is a document"),
    "json": Format("each record of the list is a document"),
    "wikiextractor": Format("each <doc> element is a document", markup.read_wikiextractor),
    "wikitext": Format("each ` = Title = ` line starts a document", markup.read_wikitext),
    "html": Format("each page is a document, without its tags and scripts", markup.read_pages),
    "csv": Format("each row is a document"),
    "tsv": Format("each row is a document"),
    "parquet": Format("each row is a document"),
}


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """What the user says about the input. A format or an encoding of None is detected for each file."""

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
        quiet = source in self._read_before  # training a vocabulary reads it once before
        self._read_before.add(source)
        self.faults = faults = Faults(source.name, self._options.skip_bad_records, quiet)
        self.format, self.bytes_read, fields = "", 0, self._options.text_fields
        if source.is_dataset:
            self.format = "tfds"
            records = tfds_records(source.path.removeprefix(TFDS_PREFIX), faults, lambda _: False)
            yield from read_records(records, fields, faults)
            return
        score, options = partial(header_score, fields[0]), self._options
        request = Request(
            score, options.format, options.encoding, fields, only_fields=True, detects_markup=True
        )
        with open_file(source, request, faults, self._count) as file:
            if not file.is_empty:
                self.format = self._format_of(source, file)
                self._announce(source, file)
                yield from self._documents(file)

    def _count(self, size: int) -> None:
        self.bytes_read += size

    def _format_of(self, source: TextSource, file: OpenFile) -> str:
        if file.format != "text":
            return file.format
        is_article = self._source_count >= _MANY_FILES and (source.size or 0) < _SMALL_FILE_BYTES
        return plain.detect_layout(file.head, is_article)

    def _documents(self, file: OpenFile) -> Iterator[Document]:
        if read_lines := FORMATS[self.format].read_lines:
            return read_lines(file.lines, self.faults)
        if self.format in TABLES:
            return read_table(file, self._options.text_fields, self.faults)
        return read_records(file.records(), self._options.text_fields, self.faults)

    def _announce(self, source: TextSource, file: OpenFile) -> None:
        """Logs how the file is read, once for each kind of file."""
        details = f" ({', '.join(file.details)})" if file.details else ""
        decision = f"{self.format}{details}: {FORMATS[self.format].description}"
        if decision not in self._announced:
            self._announced.add(decision)
            hint = "" if self._options.format else " If that is wrong, pass --format."
            logger.info("Reading %s as %s.%s", source.name, decision, hint)
