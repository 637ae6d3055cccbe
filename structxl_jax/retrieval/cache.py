"""Keeps vectors and BM25 indexes between searches. Whatever is deleted from here is only computed again."""

import contextlib
import hashlib
import logging
import os
import sqlite3
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from structxl_jax.errors import StructXLError, first_line
from structxl_jax.files.paths import cache_folder, replacing

logger = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]
Passages = tuple[np.ndarray, np.ndarray]  # of one document: [P, 2] characters and [P, D] vectors

_VERSION = 1  # raise it when passages, vectors or terms would come out differently
_WAIT_SECONDS = 600.0  # for another process that writes


def _folder() -> Path:
    folder = cache_folder() / "search" / str(_VERSION)
    folder.mkdir(0o700, parents=True, exist_ok=True)  # it holds the documents' words
    return folder


class KeptVectors:
    """One model's vectors, by the key of a document's content."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def passages_of(self, key: bytes) -> int:
        """0 for a document that is not kept."""
        query = "SELECT length(spans) / 8 FROM documents WHERE key = ?"
        return (self._connection.execute(query, [key]).fetchone() or [0])[0]

    def __getitem__(self, key: bytes) -> Passages:
        query = "SELECT spans, vectors FROM documents WHERE key = ?"
        spans, vectors = self._connection.execute(query, [key]).fetchone()
        span_P2 = np.frombuffer(spans, "<i4").reshape(-1, 2)
        return span_P2, np.frombuffer(vectors, "<f4").reshape(len(span_P2), -1)

    def add(self, documents: Iterable[tuple[bytes, Passages]]) -> None:
        rows = [
            (key, span_P2.astype("<i4").tobytes(), vector_PD.astype("<f4").tobytes())
            for key, (span_P2, vector_PD) in documents
        ]
        with self._connection:
            self._connection.executemany("INSERT OR IGNORE INTO documents VALUES (?, ?, ?)", rows)


def _connect(file: str) -> sqlite3.Connection:
    connection = sqlite3.connect(file, _WAIT_SECONDS)
    connection.executescript(
        "PRAGMA page_size = 16384; CREATE TABLE IF NOT EXISTS documents (key PRIMARY KEY, spans, vectors);"
    )
    return connection


@contextlib.contextmanager
def kept_vectors(model_key: str | None) -> Iterator[KeptVectors]:
    """Without a key they last only as long as the context."""
    file = ""  # SQLite's name for a temporary one
    try:
        file = os.fspath(_folder() / f"{model_key}.sqlite") if model_key else file
    except OSError as error:
        logger.warning("the vectors are not kept: %s. Set XDG_CACHE_HOME to a folder of yours.", error)
    try:
        with contextlib.closing(_connect(file)) as connection:
            yield KeptVectors(connection)
    except sqlite3.Error as error:
        raise StructXLError(
            f"{file or tempfile.gettempdir()} cannot keep the vectors: {first_line(error)}. Free some space, "
            "delete that file, or set XDG_CACHE_HOME to another folder."
        ) from error


def kept_arrays(source: str, version: str, make: Callable[[], Arrays]) -> Arrays:
    """A source has one file, which its next version replaces."""
    name = f"{hashlib.sha256(os.fsencode(os.path.realpath(source))).hexdigest()[:32]}.npz"
    unreadable = OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile
    with contextlib.suppress(*unreadable), np.load(_folder() / name) as kept:
        if kept["version"] == version:
            return dict(kept)
    arrays = make()
    with contextlib.suppress(OSError), replacing(_folder() / name) as file:
        np.savez(file, version=version, allow_pickle=False, **arrays)
    return arrays
