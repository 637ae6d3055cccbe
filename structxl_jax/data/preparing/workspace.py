"""A store while it is being made: each job's progress, the tokenizer that they share, and completing it.

Everything here lives in STORE/unfinished/. The store has no manifest until the last job ends.
"""

import contextlib
import dataclasses
import fcntl
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from structxl_jax.data import store
from structxl_jax.data.preparing.heldout import settle_splits
from structxl_jax.data.preparing.reading import Cursor
from structxl_jax.data.preparing.sketches import Sketches
from structxl_jax.data.store_writer import shard_folder, write_manifest
from structxl_jax.errors import InputError
from structxl_jax.files.paths import flush_tree, raise_if_outage, scratch_name, write_json
from structxl_jax.files.sources import TextSource
from structxl_jax.text.find_tokenizer import load_tokenizer
from structxl_jax.text.tokenizer import Tokenizer

_STORE_ENTRY = re.compile(
    rf"shard-(\d+(-settled)?|merged)|({store.TOKENIZER}|{store.TOKEN_COUNTS}|{store.MANIFEST})(\.\w+\.partial)?"
)


@dataclasses.dataclass(frozen=True)
class Plan:
    """What all the jobs of a store, and a job before and after an interruption, must agree on."""

    inputs: str  # a digest of the files' names
    shard: int  # the N of --shard I/N
    tokenizer: str | None
    vocab_size: int | None
    sample_size: int | None
    format: str | None
    encoding: str | None
    text_field: list[str]
    language: str
    heldout_share: float
    deduplicate: bool
    version: int = store.FORMAT_VERSION


@dataclasses.dataclass
class JobState:
    """What a job saves as it goes."""

    tokenizer: str = ""  # its fingerprint
    cursor: Cursor = dataclasses.field(default_factory=Cursor)
    counts: dict[str, Any] | None = None  # the tokens and documents in the shard's files at the cursor
    documents: int = 0
    empty_documents: int = 0
    duplicates: int = 0
    entry: dict[str, Any] | None = None  # the shard's entry in the manifest, once it is finished


class Workspace:
    def __init__(self, path: Path, plan: Plan, index: int) -> None:
        self.path, self.plan = path, plan
        self._unfinished = path / store.UNFINISHED
        self.shard = path / shard_folder(index)

    def scratch(self, suffix: str) -> Path:
        """A file of this job, which is deleted when the store is finished."""
        return self._unfinished / f"{self.shard.name}.{suffix}"

    def sketches(self, split: str, shard: str | None = None) -> Path:
        """The file of sketches for a split of this job's shard, or of the named shard."""
        return self._unfinished / f"{shard or self.shard.name}.{split}.sketches"

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Locks this job's shard. If the input is refused before any progress, nothing is left behind."""
        try:
            with self._locked():
                yield
        except OSError as error:
            raise_if_outage(error, error.filename or self.path)
            raise InputError(
                f"{error.filename or self.path}: cannot write the store ({error.strerror or error}). "
                "Fix that and run the command again, or choose another --out."
            ) from error

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        existed = self.path.exists()
        self._refuse_other_content()
        self._unfinished.mkdir(parents=True, exist_ok=True)
        with self.scratch("lock").open("a") as lock:
            if not _lock(lock.fileno(), wait=False):
                raise InputError(
                    f"{self.path}: another job is writing {self.shard.name}. Wait for it, or end it."
                )
            self._states()  # refuses jobs that were begun with another plan
            try:
                yield
            except InputError:
                state = self.load()
                if self.plan.shard == 1 and (state.entry or not state.counts):
                    for folder in (self.shard, self._unfinished):
                        shutil.rmtree(folder, ignore_errors=True)
                    if not existed and not any(self.path.iterdir()):
                        self.path.rmdir()
                raise

    def _refuse_other_content(self) -> None:
        cure = "Choose another --out, or delete it first"
        if (self.path / store.MANIFEST).exists():
            raise InputError(f"{self.path}: already holds a token store, which is never overwritten. {cure}.")
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path}: is a file, and a store is a folder. {cure}.")
        names = {entry.name for entry in self.path.iterdir()} if self.path.exists() else set()
        if store.UNFINISHED in names:
            names = {name for name in names - {store.UNFINISHED} if not _STORE_ENTRY.fullmatch(name)}
            kept = (entry.name for entry in self._unfinished.iterdir())
            names |= {
                store.UNFINISHED for name in kept if not name.startswith(("shard-", "tokenizer-", "lock"))
            }
        if others := sorted(name for name in names if not name.startswith(".") and name != "lost+found"):
            raise InputError(f"{self.path}: is not empty (it holds {others[0]}). Choose another --out.")

    def shared_tokenizer(self, input_sizes: list[int | None], train: Callable[[], Tokenizer]) -> Tokenizer:
        """The vocabulary of whichever job trained one first."""
        key = hashlib.sha256(json.dumps([dataclasses.asdict(self.plan), input_sizes]).encode())
        folder = self._unfinished / f"tokenizer-{key.hexdigest()[:16]}"
        if not folder.exists():
            scratch = scratch_name(folder)
            train().save(scratch)
            flush_tree(scratch)
            with contextlib.suppress(OSError):  # Another job was quicker.
                scratch.rename(folder)
        return load_tokenizer(folder)

    def load(self) -> JobState:
        file = self.scratch("json")
        return self._read_state(file) if file.exists() else JobState()

    def save(self, state: JobState) -> None:
        content = {"plan": dataclasses.asdict(self.plan), "state": dataclasses.asdict(state)}
        write_json(self.scratch("json"), content)

    def forget(self) -> None:
        self.scratch("json").unlink(missing_ok=True)

    def finish(
        self, state: JobState, tokenizer: Tokenizer, jobs_read_all: bool
    ) -> list[dict[str, Any]] | None:
        """Records this job's end. The last job to end makes the store, and gets the manifest's shards."""
        with (self._unfinished / "lock").open("a") as lock:
            _lock(lock.fileno(), wait=True)
            self.save(state)
            states = self._states()
            entries = [each.entry for each in states if each.entry]
            if len(entries) < self.plan.shard:
                return None
            if len({(each.tokenizer, jobs_read_all and each.cursor.text_checksum) for each in states}) > 1:
                raise InputError(
                    f"{self.path}: its jobs were given different text, so documents may be missing. "
                    "Delete the folder, and give every job the whole input."
                )
            if not any(each.documents for each in states):
                raise InputError("the corpus is empty: no document has any text. Check the inputs.")
            logs = [self.sketches(split, entry["folder"]) for split in store.SPLITS for entry in entries]
            shards = list(
                settle_splits(self.path, tokenizer, entries, Sketches(logs), self.plan.heldout_share)
            )
            tokenizer.save(self.path / store.TOKENIZER)
            write_manifest(self.path, tokenizer, shards)
        replaced = {entry["folder"] for entry in entries} - {shard["folder"] for shard in shards}
        for name in (*replaced, store.UNFINISHED):
            shutil.rmtree(self.path / name, ignore_errors=True)
        return shards

    def _states(self) -> list[JobState]:
        return [self._read_state(file) for file in sorted(self._unfinished.glob("shard-*.json"))]

    def _read_state(self, file: Path) -> JobState:
        try:
            content = json.loads(file.read_bytes())
            plan = dataclasses.asdict(self.plan)
            differing = [name for name in plan if content["plan"].get(name) != plan[name]]
            if not differing:
                if not all(self.sketches(split, file.stem).exists() for split in store.SPLITS):
                    return JobState()  # near copies cannot be found without them, so that job starts again
                return JobState(**content["state"] | {"cursor": Cursor(**content["state"]["cursor"])})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{file}: damaged ({error}). Delete it, and that shard starts again.") from error
        flags = (
            name if name in ("inputs", "version") else "--" + name.replace("_", "-") for name in differing
        )
        raise InputError(
            f"{self.path}: holds an unfinished store that was begun with other {', '.join(flags)}. "
            "Run that command again to finish it, choose another --out, or delete the folder."
        )


def is_store_folder(path: Path) -> bool:
    """Finished or not."""
    return (path / store.TOKEN_COUNTS).is_file() or any((path / store.UNFINISHED).glob("shard-*.lock"))


def _lock(descriptor: int, wait: bool) -> bool:
    """False if another process holds it. A file system without locks is trusted."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def names_digest(sources: Sequence[TextSource]) -> str:
    """The same for jobs that see the corpus at other mount points, or a pipe under another number."""
    names = [
        "-" if source.is_pipe else source.path if source.is_dataset else Path(source.path).name
        for source in sources
    ]
    return hashlib.sha256(os.fsencode("/".join(names))).hexdigest()[:16]
