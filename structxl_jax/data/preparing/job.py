"""Tokenizes one job's sources into its shard, and saves its progress so that it can resume."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from structxl_jax.data.preparing.encoding import DIGEST_DTYPE, Encoder, encode_batches
from structxl_jax.data.preparing.heldout import is_heldout
from structxl_jax.data.preparing.reading import InputChanged, Progress, read_batches, total_bytes
from structxl_jax.data.preparing.sketches import SKETCH_DTYPE
from structxl_jax.data.preparing.workspace import JobState, Workspace
from structxl_jax.data.store import SPLITS
from structxl_jax.data.store_writer import ShardWriter
from structxl_jax.errors import InputError
from structxl_jax.files.sources import TextSource
from structxl_jax.text.corpus.reader import Reader

logger = logging.getLogger(__name__)

SAVE_SECONDS = 1.0
_WORK_FOR_EACH_SAVE = 30  # seconds of work for each second of saving, so a slow disk gets fewer saves


class _ArrayLog:
    """A file that arrays are appended to. Opening it drops all but the first `count` items."""

    def __init__(self, file: Path, dtype: np.dtype, count: int) -> None:
        self._file = file
        with file.open("ab") as log:
            log.truncate(count * dtype.itemsize)

    def append(self, items: np.ndarray) -> None:
        with self._file.open("ab") as log:
            log.write(items.tobytes())

    def sync(self) -> None:
        with self._file.open("ab") as log:
            os.fsync(log.fileno())


class SeenDocuments:
    """The digests of the documents so far, for --deduplicate. An interrupted job reloads them from `file`.

    They are kept in a few sorted arrays that are merged as they grow, at 16 bytes a document.
    """

    def __init__(self, file: Path, count: int) -> None:
        self.log = _ArrayLog(file, DIGEST_DTYPE, count)
        self._sorted = [np.sort(np.fromfile(file, DIGEST_DTYPE))] if count else []

    def add(self, digests_D: np.ndarray) -> np.ndarray:
        """Which of these are new. Of copies among them, the first is."""
        distinct, first = np.unique(digests_D, return_index=True)
        for known in self._sorted:
            is_new = known.take(known.searchsorted(distinct), mode="clip") != distinct
            distinct, first = distinct[is_new], first[is_new]
        self.log.append(distinct)
        if len(distinct):
            self._sorted.append(distinct)
        while len(self._sorted) > 1 and len(self._sorted[-2]) < 2 * len(self._sorted[-1]):
            self._sorted[-2:] = [np.concatenate(self._sorted[-2:])]
            self._sorted[-1].sort(kind="stable")
        is_new_D = np.zeros(len(digests_D), bool)
        is_new_D[first] = True
        return is_new_D


class Job(NamedTuple):
    workspace: Workspace
    reader: Reader
    sources: Sequence[TextSource]
    encoder: Encoder
    workers: int
    progress: Callable[[Progress], None]

    def write_shard(self) -> JobState:
        """Continues from the saved progress, unless the input or the tokenizer has changed since."""
        state, fresh = self.workspace.load(), JobState(self.encoder.tokenizer.fingerprint)
        if not state.counts:
            return self._continue(fresh)
        if state.tokenizer == fresh.tokenizer:
            logger.info(
                "Continuing the interrupted %s after %s documents.",
                self.workspace.shard,
                f"{state.documents:,}",
            )
            with contextlib.suppress(InputChanged):
                return self._continue(state)
        self.workspace.forget()
        if any(source.is_pipe for source in self.sources):
            raise InputError(
                f"{self.workspace.path}: the input differs from what the interrupted job had read, so its "
                "progress was discarded. Run the command again to start from the beginning."
            )
        logger.warning(
            "The input has changed since the job was interrupted, so it starts from the beginning."
        )
        return self._continue(fresh)

    def _continue(self, state: JobState) -> JobState:
        workspace, plan, total = self.workspace, self.workspace.plan, total_bytes(self.sources)
        seen = SeenDocuments(workspace.scratch("digests"), state.documents) if plan.deduplicate else None
        logs = [
            _ArrayLog(
                workspace.sketches(name), SKETCH_DTYPE, state.counts[name]["documents"] if state.counts else 0
            )
            for name in SPLITS
        ]

        def sync_logs() -> None:
            for log in logs:
                log.sync()
            if seen:
                seen.log.sync()

        batches = encode_batches(
            self.encoder, read_batches(self.reader, self.sources, state.cursor), self.workers
        )
        next_save = time.monotonic() + SAVE_SECONDS
        with (
            ShardWriter(workspace.shard, self.encoder.tokenizer, state.counts) as shard,
            contextlib.closing(batches),
        ):
            for batch, (encoded, digests_D, sketches_D) in batches:
                keep_D = encoded.lengths_D > 0
                filled = int(keep_D.sum())
                if seen:
                    keep_D[keep_D.copy()] = seen.add(digests_D[keep_D])
                heldout_D = is_heldout(digests_D, plan.heldout_share)
                is_in_split = keep_D & ~heldout_D, keep_D & heldout_D
                for split, log, is_in_D in zip((shard.train, shard.heldout), logs, is_in_split, strict=True):
                    split.append(encoded.select(is_in_D))
                    log.append(sketches_D[is_in_D])
                state.cursor = batch.cursor
                state.documents += int(keep_D.sum())
                state.empty_documents += len(keep_D) - filled
                state.duplicates += filled - int(keep_D.sum())
                # Not after the last batch: a pipe that was read to its end could not be checked again.
                if (began := time.monotonic()) >= next_save and batch.cursor.source < len(self.sources):
                    sync_logs()
                    state.counts = shard.sync()
                    workspace.save(state)
                    next_save = began + max(SAVE_SECONDS, _WORK_FOR_EACH_SAVE * (time.monotonic() - began))
                self.progress(Progress("Tokenizing", batch.bytes_read, total, state.documents))
            sync_logs()
            state.counts, state.entry = shard.sync(), shard.finish()
        return state
