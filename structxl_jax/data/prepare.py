"""Turns a corpus into a token store. docs/corpora.md describes what it reads."""

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from structxl_jax.data.preparing.encoding import Encoder, available_cores
from structxl_jax.data.preparing.job import Job
from structxl_jax.data.preparing.reading import Progress, copy_pipe, train_vocabulary
from structxl_jax.data.preparing.report import build_report
from structxl_jax.data.preparing.workspace import Plan, Workspace, is_store_folder
from structxl_jax.data.staging import built_locally
from structxl_jax.data.store import MANIFEST
from structxl_jax.errors import InputError
from structxl_jax.files.paths import is_remote, raise_if_outage
from structxl_jax.files.sources import TextSource, find_sources
from structxl_jax.text.corpus.reader import Reader, ReadOptions
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.text.train_tokenizer import MAX_VOCAB_SIZE, MIN_VOCAB_SIZE, SAMPLE_CHARACTERS_PER_PIECE

logger = logging.getLogger(__name__)

DEFAULT_VOCAB_SIZE = 32_000
DEFAULT_HELDOUT_SHARE = 0.02


def prepare(
    inputs: Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    vocab_size: int = DEFAULT_VOCAB_SIZE,
    tokenizer: Tokenizer | None = None,
    sample_size: int | None = None,
    options: ReadOptions | None = None,
    language: str = "en",
    heldout_share: float = DEFAULT_HELDOUT_SHARE,
    deduplicate: bool = False,
    shard: tuple[int, int] = (0, 1),
    workers: int | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> dict[str, Any]:
    """Writes shard `shard[0]` of `shard[1]`, or continues it, and returns the report on its text.

    Without a `tokenizer`, one of `vocab_size` pieces is trained on `sample_size` characters.
    """
    options, progress = options or ReadOptions(), progress or (lambda _: None)
    index, shard_count = shard
    if sample_size is None:
        sample_size = SAMPLE_CHARACTERS_PER_PIECE * vocab_size
    _check_numbers(vocab_size, sample_size, heldout_share, shard, workers)
    if shard_count > 1 and is_remote(out):
        raise InputError(
            f"--out {out}: the jobs of --shard need a folder that they share. "
            "Write the store there, and copy it to the bucket."
        )
    with built_locally(out, MANIFEST) as path:
        sources = find_sources(
            inputs, lambda folder: folder.resolve() == path.resolve() or is_store_folder(folder)
        )
        plan = Plan(
            inputs=_names_digest(sources),
            shard=shard_count,
            tokenizer=tokenizer.fingerprint if tokenizer else None,
            vocab_size=None if tokenizer else vocab_size,
            sample_size=None if tokenizer else sample_size,
            format=options.format,
            encoding=options.encoding,
            text_field=list(options.text_fields),
            language=language,
            heldout_share=heldout_share,
            deduplicate=deduplicate,
        )
        workspace = Workspace(path, plan, index)
        # Shared by document, all copies of one reach the same job, which is what de-duplication needs.
        by_document = shard_count > 1 and (deduplicate or len(sources) < shard_count)
        try:
            with workspace.claim():
                reader = Reader(options, len(sources))
                if tokenizer is None:
                    sources = [
                        copy_pipe(source, workspace.scratch(f"pipe{number}")) if source.is_pipe else source
                        for number, source in enumerate(sources)
                    ]
                    tokenizer = workspace.shared_tokenizer(
                        [source.size for source in sources],
                        lambda: train_vocabulary(reader, sources, vocab_size, sample_size, progress),
                    )
                first, last = (len(sources) * edge // shard_count for edge in (index, index + 1))
                own = sources if by_document else sources[first:last]
                if shard_count > 1:
                    share = (
                        "its share of the documents" if by_document else f"{len(own)} of {len(sources)} files"
                    )
                    logger.info("Shard %d of %d takes %s.", index, shard_count, share)
                encoder = Encoder(tokenizer, language, shard if by_document else (0, 1))
                state = Job(
                    workspace, reader, own, encoder, workers or available_cores(), progress
                ).write_shard()
                return build_report(
                    state, tokenizer, workspace.finish(state, tokenizer, by_document), shard_count
                )
        except OSError as error:
            raise_if_outage(error, error.filename or path)
            raise InputError(
                f"{error.filename or path}: cannot write the store ({error.strerror or error}). "
                "Fix that and run the command again, or choose another --out."
            ) from error


def _check_numbers(
    vocab_size: int, sample_size: int, heldout_share: float, shard: tuple[int, int], workers: int | None
) -> None:
    if not MIN_VOCAB_SIZE <= vocab_size <= MAX_VOCAB_SIZE:
        raise InputError(
            f"--vocab-size {vocab_size}: pass {MIN_VOCAB_SIZE} to {MAX_VOCAB_SIZE}. "
            "The special pieces and one for each byte take 264."
        )
    if sample_size < 1:
        raise InputError(f"--sample-size {sample_size}: pass a positive number of characters.")
    if not 0 <= heldout_share <= 0.5:
        raise InputError(f"--heldout-share {heldout_share}: pass a share from 0 to 0.5, such as 0.02.")
    if not 0 <= shard[0] < shard[1]:
        raise InputError(f"--shard {shard[0]}/{shard[1]}: no such shard. Number N jobs 0/N to N-1/N.")
    if workers is not None and workers < 1:
        raise InputError(f"--workers {workers}: pass 1 or more.")


def _names_digest(sources: Sequence[TextSource]) -> str:
    """The same for jobs that see the corpus at other mount points, or a pipe under another number."""
    names = [
        "-" if source.is_pipe else source.path if source.is_dataset else Path(source.path).name
        for source in sources
    ]
    return hashlib.sha256(os.fsencode("/".join(names))).hexdigest()[:16]
