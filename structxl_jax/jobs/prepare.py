"""`prepare`: turns documents into a token store. It imports no JAX. docs/corpora.md says what it reads."""

import contextlib
import json
import logging
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import rich.progress

from structxl_jax.data.preparing.encoding import Encoder, available_cores
from structxl_jax.data.preparing.job import Job
from structxl_jax.data.preparing.reading import Progress, copy_pipe, train_vocabulary
from structxl_jax.data.preparing.workspace import JobState, Plan, Workspace, is_store_folder, names_digest
from structxl_jax.data.store import MANIFEST, SPLITS
from structxl_jax.errors import InputError
from structxl_jax.files.paths import is_remote
from structxl_jax.files.sources import TextSource, find_sources
from structxl_jax.files.staging import built_locally
from structxl_jax.interop.load import tokenizer_of
from structxl_jax.jobs.arguments import Name, Result, as_name, as_names
from structxl_jax.jobs.messages import messages
from structxl_jax.jobs.progress import live_console
from structxl_jax.text.corpus.reader import Reader, ReadOptions
from structxl_jax.text.sentence_piece import MAX_VOCAB_SIZE, MIN_VOCAB_SIZE, SAMPLE_CHARACTERS_PER_PIECE
from structxl_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

DEFAULT_VOCAB_SIZE = 32_000
DEFAULT_HELDOUT_SHARE = 0.02

_HIGH_UNKNOWN_RATE = 0.01
_HIGH_BYTE_RATE = 0.1
_FEW_SENTENCES = 1.5  # per document
_SECONDS_BETWEEN_LINES = 10


@messages()
def prepare(
    inputs: Name | Iterable[Name] | None = None,
    out: Name | None = None,
    *,
    texts: Iterable[str] | None = None,
    vocab_size: int | None = None,
    tokenizer: Name | None = None,
    sample_size: int | None = None,
    format: str | None = None,
    encoding: str | None = None,
    text_field: str | Iterable[str] | None = None,
    language: str = "en",
    skip_bad_records: bool = False,
    deduplicate: bool = False,
    heldout_share: float = DEFAULT_HELDOUT_SHARE,
    shard: tuple[int, int] = (0, 1),
    workers: int | None = None,
) -> Result:
    """Turns documents into the token store `out`, or continues an interrupted job. Returns their counts.

    Args:
        inputs: files, folders, globs or `tfds:NAME`.
        texts: documents, in the place of `inputs`.
        vocab_size: of the vocabulary to train, unless `tokenizer` names a file or a model that has one.

    The others are the flags of `structxl prepare --help`.
    """
    if vocab_size is not None and tokenizer is not None:
        raise InputError("an existing tokenizer has a fixed size. Give either vocab_size or tokenizer.")
    if (inputs is None) == (texts is None):
        raise InputError("give the documents either as inputs, which are paths, or as texts.")
    out = as_name("out", out)
    fields = ("text",) if text_field is None else tuple(as_names("text_field", text_field))
    options = ReadOptions(format, encoding, fields, skip_bad_records)
    existing = None if tokenizer is None else tokenizer_of(as_name("tokenizer", tokenizer))
    vocab_size = DEFAULT_VOCAB_SIZE if vocab_size is None else vocab_size
    sample_size = SAMPLE_CHARACTERS_PER_PIECE * vocab_size if sample_size is None else sample_size
    _check_numbers(vocab_size, sample_size, heldout_share, workers)
    _check_shard(shard, out)
    job_index, job_count = shard

    with _as_files(inputs, texts) as names, built_locally(out, MANIFEST) as path:
        sources = find_sources(
            names, lambda folder: folder.resolve() == path.resolve() or is_store_folder(folder)
        )
        plan = Plan(
            inputs=names_digest(sources),
            shard=job_count,
            tokenizer=existing.fingerprint if existing else None,
            vocab_size=None if existing else vocab_size,
            sample_size=None if existing else sample_size,
            format=format,
            encoding=encoding,
            text_field=list(fields),
            language=language,
            heldout_share=heldout_share,
            deduplicate=deduplicate,
        )
        workspace, reader = Workspace(path, plan, job_index), Reader(options, len(sources))
        with workspace.claim(), progress_display() as progress:
            vocabulary = existing
            if vocabulary is None:
                sources = [
                    copy_pipe(source, workspace.scratch(f"pipe{number}")) if source.is_pipe else source
                    for number, source in enumerate(sources)
                ]
                vocabulary = workspace.shared_tokenizer(
                    [source.size for source in sources],
                    lambda: train_vocabulary(reader, sources, vocab_size, sample_size, progress),
                )
            # Divided by document, all copies of one reach the same job, as --deduplicate needs.
            by_document = job_count > 1 and (deduplicate or len(sources) < job_count)
            encoder = Encoder(vocabulary, language, shard if by_document else (0, 1))
            job_sources = _sources_of_job(sources, shard, by_document)
            job = Job(workspace, reader, job_sources, encoder, workers or available_cores(), progress)
            state = job.write_shard()
            store_shards = workspace.finish(state, vocabulary, by_document)
            return _report(state, vocabulary, store_shards, job_count)


def _check_numbers(vocab_size: int, sample_size: int, heldout_share: float, workers: int | None) -> None:
    if not MIN_VOCAB_SIZE <= vocab_size <= MAX_VOCAB_SIZE:
        raise InputError(
            f"--vocab-size {vocab_size}: pass {MIN_VOCAB_SIZE} to {MAX_VOCAB_SIZE}. "
            "The special tokens and the 256 byte pieces alone take 264."
        )
    if sample_size < 1:
        raise InputError(f"--sample-size {sample_size}: pass a positive number of characters.")
    if not 0 <= heldout_share <= 0.5:
        raise InputError(f"--heldout-share {heldout_share}: pass a share from 0 to 0.5, such as 0.02.")
    if workers is not None and workers < 1:
        raise InputError(f"--workers {workers}: pass 1 or more.")


def _check_shard(shard: tuple[int, int], out: str) -> None:
    index, count = shard
    if not 0 <= index < count:
        raise InputError(f"--shard {index}/{count}: no such shard. Number N jobs 0/N to N-1/N.")
    if count > 1 and is_remote(out):
        raise InputError(
            f"--out {out}: the jobs of --shard need a shared file system, and not a bucket. "
            "Write the store there, and copy it to the bucket."
        )


def _sources_of_job(sources: list[TextSource], shard: tuple[int, int], by_document: bool) -> list[TextSource]:
    index, count = shard
    if by_document:
        logger.info("Job %d/%d reads all the input, and keeps one document in %d.", index, count, count)
        return sources
    share = sources[len(sources) * index // count : len(sources) * (index + 1) // count]
    if count > 1:
        logger.info("Job %d/%d reads %d of the %d files.", index, count, len(share), len(sources))
    return share


def _report(
    state: JobState, tokenizer: Tokenizer, store_shards: Sequence[dict[str, Any]] | None, job_count: int
) -> Result:
    """Counts only this job's documents, so the jobs' reports add up. `tokens` leaves out the eods."""
    assert state.entry is not None
    shards = store_shards if store_shards and job_count == 1 else [state.entry]

    def total(key: str, splits: Sequence[str] = SPLITS) -> int:
        return sum(shard[split][key] for shard in shards for split in splits)

    tokens = total("tokens") - total("documents")
    report = {
        "documents": state.documents,
        "sentences": total("sentences"),
        "tokens": tokens,
        "unknown_rate": total("unknown") / max(tokens, 1),
        "byte_rate": total("bytes") / max(tokens, 1),
        "vocab_size": tokenizer.size,
        "heldout_documents": total("documents", ["heldout"]),
        "heldout_tokens": total("tokens", ["heldout"]) - total("documents", ["heldout"]),
        "skipped_records": state.cursor.skipped_records,
        "empty_documents": state.empty_documents,
        "duplicates": state.duplicates,
        "formats": state.cursor.formats,
        "complete": store_shards is not None,
    }
    _warn_of_poor_corpus(report)
    return report


def _warn_of_poor_corpus(report: Result) -> None:
    if report["unknown_rate"] > _HIGH_UNKNOWN_RATE:
        logger.warning(
            "%.1f%% of the tokens are unknown: the tokenizer does not fit this text. "
            "Train one with --vocab-size.",
            100 * report["unknown_rate"],
        )
    if report["byte_rate"] > _HIGH_BYTE_RATE:
        logger.warning(
            "%.1f%% of the tokens are bytes of characters that the vocabulary lacks. Nothing is "
            "lost, but one trained on this text with a larger --vocab-size would need fewer tokens.",
            100 * report["byte_rate"],
        )
    if report["sentences"] < _FEW_SENTENCES * report["documents"]:
        logger.warning(
            "Most documents are one sentence, and give no pair for the sentence objective. If consecutive "
            "lines belong to one document, pass --format sentences."
        )


@contextlib.contextmanager
def _as_files(inputs: Name | Iterable[Name] | None, texts: Iterable[str] | None) -> Iterator[list[str]]:
    """Texts go through a temporary file, since training a vocabulary reads them twice."""
    if texts is None:
        yield as_names("inputs", inputs)
        return
    if isinstance(texts, str | bytes):
        raise InputError("texts is one string. Give a list of them, as [text].")
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "texts.jsonl")).open("w") as file:
            for index, text in enumerate(texts):
                if not isinstance(text, str):
                    raise InputError(
                        f"texts[{index}] is {text!r:.40}, a {type(text).__name__}. Give a string."
                    )
                print(json.dumps({"text": text}), file=file)
        yield [str(path)]


@contextlib.contextmanager
def progress_display() -> Iterator[Callable[[Progress], None]]:
    """A callback that shows a bar on a terminal, and elsewhere a plain line every few seconds."""
    if not (console := live_console()):
        yield _PlainLines()
        return
    bar = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}"),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TextColumn("{task.fields[documents]:,} documents"),
        rich.progress.TransferSpeedColumn(),
        rich.progress.TimeRemainingColumn(),
        console=console,
        transient=True,
    )

    def show(progress: Progress) -> None:
        if not bar.tasks or bar.tasks[0].description != progress.stage:
            for task in bar.task_ids:
                bar.remove_task(task)
            bar.add_task(
                progress.stage, total=progress.bytes_total, completed=progress.bytes_read, documents=0
            )
        bar.update(bar.task_ids[0], completed=progress.bytes_read, documents=progress.documents)

    with bar:
        yield show


class _PlainLines:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, progress: Progress) -> None:
        if progress.documents and time.monotonic() - self._last >= _SECONDS_BETWEEN_LINES:
            self._last = time.monotonic()
            share = f"{progress.bytes_read / progress.bytes_total:.0%}, " if progress.bytes_total else ""
            print(f"{progress.stage}: {share}{progress.documents:,} documents", file=sys.stderr, flush=True)
