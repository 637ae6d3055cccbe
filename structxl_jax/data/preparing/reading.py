"""Reads a corpus in batches of documents: once to train a vocabulary, and once to tokenize it."""

import dataclasses
import itertools
import logging
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from structxl_jax.files.sources import TextSource, open_stored
from structxl_jax.text.corpus.reader import Reader
from structxl_jax.text.documents import Document
from structxl_jax.text.sentence_piece import sample_passages, train_tokenizer
from structxl_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

BATCH_CHARACTERS = 1 << 19
_DOCUMENT_OVERHEAD = 64  # So that a batch of tiny documents is bounded too.
# For a vocabulary, a corpus of many files is thinned to evenly spaced ones, down to both of these.
_READ_FOR_EACH_SAMPLED = 64  # bytes read for each character of the sample
_MIN_FILES_READ = 256


class Progress(NamedTuple):
    stage: str
    bytes_read: int = 0
    bytes_total: int | None = None  # None for a pipe or a TFDS data set, and while a vocabulary is trained
    documents: int = 0


def total_bytes(sources: Sequence[TextSource]) -> int | None:
    sizes = [source.size for source in sources if source.size is not None]
    return sum(sizes) if len(sizes) == len(sources) else None


class InputChanged(Exception):
    """What was read before the interruption is not what the sources hold now."""


@dataclasses.dataclass(frozen=True)
class Cursor:
    """The point from which an interrupted job continues, with checksums of what it had read."""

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
        # Compressed files and pipes cannot seek, so the finished documents are read again. That is cheap.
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
    """Finished sources are not read again, so their sizes and dates must not have changed."""
    checksum = 0
    for source in sources[: cursor.source]:
        checksum = _add_file(checksum, source)
    if checksum != cursor.files_checksum:
        raise InputChanged


def _add_file(checksum: int, source: TextSource) -> int:
    return zlib.crc32(f"{source.size} {source.modified};".encode(), checksum)


def copy_pipe(source: TextSource, file: Path) -> TextSource:
    """Training a vocabulary reads the text twice, which a pipe does not allow."""
    with open_stored(source) as pipe, file.open("wb") as copy:
        shutil.copyfileobj(pipe, copy)
    return dataclasses.replace(
        source, path=str(file), size=file.stat().st_size, modified=file.stat().st_mtime_ns
    )


def train_vocabulary(
    reader: Reader,
    sources: Sequence[TextSource],
    vocab_size: int,
    sample_size: int,
    progress: Callable[[Progress], None],
) -> Tokenizer:
    step = min(
        (total_bytes(sources) or 0) // (_READ_FOR_EACH_SAMPLED * sample_size), len(sources) // _MIN_FILES_READ
    )
    sources = sources[:: max(step, 1)]

    def paragraphs() -> Iterator[list[str]]:
        documents, total = 0, total_bytes(sources)
        for batch in read_batches(reader, sources, Cursor()):
            yield from (document.paragraphs() for document in batch.documents)
            documents += len(batch.documents)
            progress(Progress("Sampling", batch.bytes_read, total, documents))

    passages = sample_passages(itertools.chain.from_iterable(paragraphs()), sample_size)
    if passages:
        logger.info(
            "Training a SentencePiece vocabulary of %s pieces on a sample of %s characters.",
            f"{vocab_size:,}",
            f"{sum(map(len, passages)):,}",
        )
    progress(Progress("Training the vocabulary"))
    return train_tokenizer(passages, vocab_size)
