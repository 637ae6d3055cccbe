"""Turns batches of documents into tokens, in order, on as many processes as are wanted."""

import collections
import dataclasses
import hashlib
import itertools
import multiprocessing
import multiprocessing.connection
import os
import signal
import threading
import unicodedata
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

import numpy as np

from structxl_jax.data.preparing.reading import Batch
from structxl_jax.data.preparing.sketches import sketch
from structxl_jax.data.spawning import without_main_module
from structxl_jax.data.store_writer import TokenizedDocuments, token_dtype
from structxl_jax.errors import StructXLError
from structxl_jax.text.documents import Document, Lines
from structxl_jax.text.sentences import MAX_SENTENCE_CHARACTERS, split_sentences, with_gaps
from structxl_jax.text.tokenizer import Tokenizer

DIGEST_DTYPE = np.dtype("S16")
# Starting processes costs more than they save on a corpus this small.
MAX_BATCHES_WITHOUT_WORKERS = 8
_SENTENCES_AT_ONCE = 512
_QUEUED_PER_WORKER = 6  # enough to keep them busy while the parent waits for the disk


class EncodedBatch(NamedTuple):
    encoded: TokenizedDocuments
    digests_D: np.ndarray
    sketches_D: np.ndarray


@dataclasses.dataclass(frozen=True)
class Encoder:
    """Splits documents into sentences and tokenizes them. Each worker process has a copy."""

    tokenizer: Tokenizer
    language: str
    share: tuple[int, int] = (0, 1)  # (I, N): only documents whose digest is I modulo N are encoded

    def __call__(self, documents: Sequence[Document]) -> EncodedBatch:
        sentences: list[str] = []
        document_ends, digests, texts = [], [], []
        for document in documents:
            paragraphs = document.paragraphs()
            # Line ends, spacing and composed accents do not make it another document.
            text = unicodedata.normalize("NFC", " ".join(paragraphs))
            digest = hashlib.sha256(text.encode()).digest()[:16]
            if int.from_bytes(digest[8:]) % self.share[1] != self.share[0]:
                continue
            split = [self._sentences(paragraph, document.lines) for paragraph in paragraphs]
            is_running = self.tokenizer.reads_running_text
            sentences += with_gaps(paragraphs, split) if is_running else itertools.chain.from_iterable(split)
            document_ends.append(len(sentences))
            digests.append(digest)
            texts.append(text)
        digests_D = np.array(digests, DIGEST_DTYPE)
        return EncodedBatch(self._encode(sentences, document_ends), digests_D, sketch(texts, digests_D))

    def _sentences(self, paragraph: str, lines: Lines) -> list[str]:
        is_one = lines is Lines.SENTENCES and len(paragraph) <= MAX_SENTENCE_CHARACTERS
        return [paragraph] if is_one else split_sentences(paragraph, self.language)

    def _encode(self, sentences: list[str], document_ends: list[int]) -> TokenizedDocuments:
        dtype = token_dtype(self.tokenizer)
        parts = [np.empty(0, dtype)]
        lengths: list[int] = []
        encode, ends = self.tokenizer.encode_flat, [len(sentences)]
        if self.tokenizer.reads_running_text:
            encode, ends = self.tokenizer.encode_running, document_ends
        for first, end in itertools.pairwise([0, *ends]):
            # A few at a time, since one document may be huge.
            for start in range(first, end, _SENTENCES_AT_ONCE):
                ids, counts = encode(sentences[start : min(start + _SENTENCES_AT_ONCE, end)])
                parts.append(ids.astype(dtype))
                lengths += counts
        return TokenizedDocuments.join(
            np.concatenate(parts), lengths, document_ends, self.tokenizer.special.eod
        )


def encode_batches(
    encoder: Encoder, batches: Iterator[Batch], workers: int
) -> Generator[tuple[Batch, EncodedBatch], None, None]:
    """Each batch with its tokens. Only a few batches per worker are in memory at a time."""
    leading = collections.deque(
        itertools.islice(batches, MAX_BATCHES_WITHOUT_WORKERS + 1 if workers > 1 else 0)
    )
    is_small = len(leading) <= MAX_BATCHES_WITHOUT_WORKERS
    batches = itertools.chain((leading.popleft() for _ in range(len(leading))), batches)
    if is_small:
        yield from ((batch, encoder(batch.documents)) for batch in batches)
        return
    # Not fork: the caller may have JAX's threads running.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker, (encoder,))
    pending: collections.deque[tuple[Batch, Future[EncodedBatch]]] = collections.deque()
    try:
        for batch in batches:
            with without_main_module():  # the pool starts its workers here
                started = pool.submit(_encode_in_worker, batch.documents)
            pending.append((batch._replace(documents=[]), started))
            if len(pending) > _QUEUED_PER_WORKER * workers:
                done, future = pending.popleft()
                yield done, future.result()
        yield from ((done, future.result()) for done, future in pending)
    except BrokenProcessPool as error:
        raise StructXLError(
            "a worker process died, perhaps for lack of memory. Run the command again with fewer --workers: "
            "it continues where it stopped."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


_worker_encoder: Encoder


def _start_worker(encoder: Encoder) -> None:
    global _worker_encoder
    _worker_encoder = encoder
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # There is a process for each core already.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent reports Ctrl-C, once.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A pool's workers would wait for ever after their parent was killed."""
    if parent := multiprocessing.parent_process():
        multiprocessing.connection.wait([parent.sentinel])
        os._exit(1)


def _encode_in_worker(documents: Sequence[Document]) -> EncodedBatch:
    return _worker_encoder(documents)
