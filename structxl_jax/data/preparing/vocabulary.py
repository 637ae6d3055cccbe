"""Trains a store's vocabulary on a sample of its sources."""

import dataclasses
import itertools
import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from structxl_jax.data.preparing.job import Progress, total_bytes
from structxl_jax.data.preparing.reading import Cursor, read_batches
from structxl_jax.files.sources import TextSource, open_stored
from structxl_jax.text.corpus.reader import Reader
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.text.train_tokenizer import sample_passages, train_tokenizer

logger = logging.getLogger(__name__)

# Of a corpus with many files that is this many times the sample, only evenly spaced files are read.
_READ_FOR_EACH_SAMPLED = 64
_MIN_FILES_READ = 256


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
        logger.info("Training %d pieces on %s characters.", vocab_size, f"{sum(map(len, passages)):,}")
    progress(Progress("Training the vocabulary"))
    return train_tokenizer(passages, vocab_size)
