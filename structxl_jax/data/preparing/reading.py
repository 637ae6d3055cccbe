"""Reads a job's sources in batches, each with the point from which an interrupted job would continue."""

import dataclasses
import itertools
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from structxl_jax.files.sources import TextSource
from structxl_jax.text.corpus.reader import Reader
from structxl_jax.text.documents import Document

BATCH_CHARACTERS = 1 << 19
_DOCUMENT_OVERHEAD = 64  # So that a batch of tiny documents is bounded too.


class InputChanged(Exception):
    """What was read before the interruption is not what the sources hold now."""


@dataclasses.dataclass(frozen=True)
class Cursor:
    source: int = 0
    # Of the sources before that one:
    files_checksum: int = 0
    text_checksum: int = 0
    skipped_records: int = 0
    formats: dict[str, int] = dataclasses.field(default_factory=dict)
    # Of what has been read in it:
    documents: int = 0
    documents_checksum: int = 0


class Batch(NamedTuple):
    documents: list[Document]
    cursor: Cursor
    bytes_read: int


def read_batches(reader: Reader, sources: Sequence[TextSource], cursor: Cursor) -> Iterator[Batch]:
    """The batches after `cursor`. The last one, which may be empty, has a cursor past every source."""
    _check_files(sources, cursor)
    batch: list[Document] = []
    size, bytes_before = 0, sum(source.size or 0 for source in sources[: cursor.source])
    for source in sources[cursor.source :]:
        documents = reader.read(source)
        count, checksum = 0, cursor.text_checksum
        # An archive or a pipe cannot be sought, but reading is a small part of the work.
        for document in itertools.islice(documents, cursor.documents):
            count, checksum = count + 1, zlib.crc32(document.text.encode(), checksum)
        if count != cursor.documents or (count and checksum != cursor.documents_checksum):
            raise InputChanged
        for document in documents:
            count, checksum = count + 1, zlib.crc32(document.text.encode(), checksum)
            batch.append(document)
            size += len(document.text) + _DOCUMENT_OVERHEAD
            if size >= BATCH_CHARACTERS:
                reached = dataclasses.replace(cursor, documents=count, documents_checksum=checksum)
                yield Batch(batch, reached, bytes_before + reader.bytes_read)
                batch, size = [], 0
        formats = {reader.format: cursor.formats.get(reader.format, 0) + 1} if reader.format else {}
        cursor = Cursor(
            source=cursor.source + 1,
            files_checksum=_add_file(cursor.files_checksum, source),
            text_checksum=checksum,
            skipped_records=cursor.skipped_records + reader.faults.skipped,
            formats=cursor.formats | formats,
        )
        bytes_before += reader.bytes_read
    yield Batch(batch, cursor, bytes_before)


def _check_files(sources: Sequence[TextSource], cursor: Cursor) -> None:
    """Finished sources are not read again, so their sizes and dates must not have moved."""
    checksum = 0
    for source in sources[: cursor.source]:
        checksum = _add_file(checksum, source)
    if checksum != cursor.files_checksum:
        raise InputChanged


def _add_file(checksum: int, source: TextSource) -> int:
    return zlib.crc32(f"{source.size} {source.modified};".encode(), checksum)
