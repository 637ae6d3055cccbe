"""Reads the documents of one source after another, and says how it reads them."""

import dataclasses
import io
import itertools
import logging
from collections.abc import Iterator
from pathlib import PurePath

from structxl_jax.errors import InputError, suggest
from structxl_jax.files import datasets, json_records
from structxl_jax.files.archives import open_bytes
from structxl_jax.files.faults import Faults
from structxl_jax.files.lines import Line, decode, is_encoding, read_lines
from structxl_jax.files.sources import TFDS_PREFIX, TextSource
from structxl_jax.paths import is_remote
from structxl_jax.text.corpus import plain, web_pages
from structxl_jax.text.corpus.fields import find_text_table, match_name, read_records, read_table
from structxl_jax.text.corpus.formats import FORMATS, detect_format, detect_plain_format, take_head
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
        if self.encoding and not is_encoding(self.encoding):
            raise InputError(
                f"--encoding {self.encoding}: no such encoding. Pass one such as cp1252 or utf-16-le."
            )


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
            records = datasets.tfds_records(source.path.removeprefix(TFDS_PREFIX), faults)
            yield from read_records(records, fields, faults)
            return
        with open_bytes(source, faults, self._count) as (stream, compressions):
            yield from self._read_stream(source, stream, compressions)

    def _count(self, size: int) -> None:
        self.bytes_read += size

    def _read_stream(
        self, source: TextSource, stream: io.BufferedReader, compressions: list[str]
    ) -> Iterator[Document]:
        options, faults = self._options, self.faults
        if options.format == "parquet" or (datasets.is_parquet(stream) and not options.format):
            self._announce(source, "parquet", compressions)
            file = stream if compressions or source.is_pipe or is_remote(source.path) else source.path
            records = datasets.parquet_records(file, options.text_fields, faults)
            return read_records(records, options.text_fields, faults)
        text = decode(stream, options.encoding, faults)
        lines = read_lines(text, faults)
        head = take_head(lines)
        if not head:
            return iter(())
        is_article = self._source_count >= _MANY_FILES and (source.size or 0) < _SMALL_FILE_BYTES
        suffixes = PurePath(source.name.lower()).suffixes
        chosen = options.format or detect_format(head, suffixes, options.text_fields)
        if chosen == "text":
            chosen = detect_plain_format(head, is_article)
        self._announce(source, chosen, [*compressions, text.encoding.upper()])
        return self._read_lines(head, itertools.chain(head, lines))

    def _read_lines(self, head: list[Line], lines: Iterator[Line]) -> Iterator[Document]:
        faults, fields = self.faults, self._options.text_fields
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
            case "jsonl":
                return read_records(json_records.json_lines(lines, faults), fields, faults)
            case "json":
                names = fields[0], fields[0].split(".")[0]
                records = json_records.json_file(
                    lines, lambda keys: any(match_name(name, keys) for name in names), faults
                )
                return read_records(records, fields, faults)
        table = find_text_table(
            head, fields[0], expected=True, delimiters="\t" if self.format == "tsv" else ",;|"
        )
        return read_table(lines, table, fields, faults)

    def _announce(self, source: TextSource, chosen: str, details: list[str]) -> None:
        """Once for each kind of file."""
        self.format = chosen
        decision = "; ".join([f"{chosen} ({FORMATS[chosen]})", *details])
        if decision not in self._announced:
            self._announced.add(decision)
            hint = "" if self._options.format else " --format overrules this."
            logger.info("Reading %s as %s.%s", source.name, decision, hint)
