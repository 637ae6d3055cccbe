"""`prepare`: turns documents into a token store, and shows its progress."""

import contextlib
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import rich.console
import rich.progress

from structxl_jax.data import prepare as stores
from structxl_jax.data.preparing.reading import Progress
from structxl_jax.errors import InputError
from structxl_jax.interop.load import tokenizer_of
from structxl_jax.jobs.arguments import Name, Result, as_name, as_names
from structxl_jax.jobs.messages import messages
from structxl_jax.jobs.progress import live_console
from structxl_jax.text.corpus.reader import ReadOptions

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
    heldout_share: float = stores.DEFAULT_HELDOUT_SHARE,
    shard: tuple[int, int] = (0, 1),
    workers: int | None = None,
) -> Result:
    """Turns documents into the token store `out`. Returns their counts.

    Args:
        inputs: files, folders, globs or `tfds:NAME`.
        texts: documents, in the place of `inputs`.
        vocab_size: of the vocabulary to train, unless `tokenizer` names a file or a model that has one.

    The others are the flags of `structxl prepare --help`.
    """
    if vocab_size is not None and tokenizer is not None:
        raise InputError("a tokenizer has its own size. Give either vocab_size or tokenizer.")
    if (inputs is None) == (texts is None):
        raise InputError("there is one source of documents. Give either inputs, which are paths, or texts.")
    out = as_name("out", out)
    fields = ("text",) if text_field is None else tuple(as_names("text_field", text_field))
    options = ReadOptions(format, encoding, fields, skip_bad_records)
    given = None if tokenizer is None else tokenizer_of(as_name("tokenizer", tokenizer))
    with progress_display() as progress, _as_files(inputs, texts) as names:
        return stores.prepare(
            names,
            out,
            vocab_size=stores.DEFAULT_VOCAB_SIZE if vocab_size is None else vocab_size,
            tokenizer=given,
            sample_size=sample_size,
            options=options,
            language=language,
            heldout_share=heldout_share,
            deduplicate=deduplicate,
            shard=shard,
            workers=workers,
            progress=progress,
        )


@contextlib.contextmanager
def _as_files(inputs: Name | Iterable[Name] | None, texts: Iterable[str] | None) -> Iterator[list[str]]:
    """Texts go through a file, since workers read them, and a vocabulary needs them twice."""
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
    """A callback for `prepare`: a bar on a terminal, and elsewhere a plain line now and then."""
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
