"""One job's work: its share of the sources into its shard, with progress saved as it goes."""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from structxl_jax.data.preparing.duplicates import SeenDocuments
from structxl_jax.data.preparing.encoding import Encoder, encode_batches
from structxl_jax.data.preparing.heldout import is_heldout
from structxl_jax.data.preparing.reading import InputChanged, read_batches
from structxl_jax.data.preparing.sketches import SketchLog
from structxl_jax.data.preparing.workspace import JobState, Workspace
from structxl_jax.data.store import SPLITS
from structxl_jax.data.store_writer import ShardWriter
from structxl_jax.errors import InputError
from structxl_jax.files.sources import TextSource
from structxl_jax.text.corpus.reader import Reader

logger = logging.getLogger(__name__)

SAVE_SECONDS = 1.0
_WORK_FOR_EACH_SAVE = 30  # On a slow disk, saves grow rarer.


class Progress(NamedTuple):
    stage: str
    bytes_read: int = 0
    bytes_total: int | None = None
    """None for a pipe or a dataset, and while a vocabulary is trained."""
    documents: int = 0


def total_bytes(sources: Sequence[TextSource]) -> int | None:
    sizes = [source.size for source in sources if source.size is not None]
    return sum(sizes) if len(sizes) == len(sources) else None


class Job(NamedTuple):
    workspace: Workspace
    reader: Reader
    sources: Sequence[TextSource]
    encoder: Encoder
    workers: int
    progress: Callable[[Progress], None]

    def run(self) -> JobState:
        state, fresh = self.workspace.load(), JobState(self.encoder.tokenizer.fingerprint)
        if not state.counts:
            return self._continue(fresh)
        if state.tokenizer == fresh.tokenizer:
            logger.info("Continuing %s after %d documents.", self.workspace.shard, state.documents)
            with contextlib.suppress(InputChanged):
                return self._continue(state)
        self.workspace.forget()
        if any(source.is_pipe for source in self.sources):
            raise InputError(
                f"{self.workspace.path}: the input is not what the interrupted job had read, so its "
                "progress is dropped. Run the command again to start afresh."
            )
        logger.warning("The input has changed since the job was interrupted: starting again.")
        return self._continue(fresh)

    def _continue(self, state: JobState) -> JobState:
        workspace, plan, total = self.workspace, self.workspace.plan, total_bytes(self.sources)
        seen = SeenDocuments(workspace.scratch("digests"), state.documents) if plan.deduplicate else None
        logs = [
            SketchLog(workspace.sketches(name), state.counts[name]["documents"] if state.counts else 0)
            for name in SPLITS
        ]

        def sync_logs() -> None:
            for log in logs:
                log.sync()
            if seen:
                seen.sync()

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
                sides = keep_D & ~heldout_D, keep_D & heldout_D
                for split, log, side_D in zip((shard.train, shard.heldout), logs, sides, strict=True):
                    split.append(encoded.select(side_D))
                    log.append(sketches_D[side_D])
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
