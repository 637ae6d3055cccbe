"""The documents of a search. Their texts wait in a temporary file, so that memory does not hold them."""

import array
import functools
import hashlib
import json
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from structxl_jax.data.labelled.examples import Document
from structxl_jax.errors import InputError, StructXLError, first_line
from structxl_jax.tasks.search import tie_order

MAX_DOCUMENTS, MAX_BYTES = 1_000_000, 1 << 30
_KEY_BYTES = 16


class TooLarge(InputError):
    def __init__(self, name: str) -> None:
        self.cause = (
            f"{name} is more than an exact search holds, which is {MAX_DOCUMENTS:,} documents and "
            f"{MAX_BYTES >> 20:,} MiB of text."
        )
        cure = "Write the vectors with `structxl embed`, and search them in a vector database."
        super().__init__(f"{self.cause} {cure}")


class Corpus:
    def __init__(self, name: str, documents: Iterable[Document]) -> None:
        self.name, self.ids = name, list[Any]()
        self.blank_places: list[int] = []
        self._ends, self._keys = array.array("q", [0]), bytearray()
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            for document in documents:
                self._add(document)
            self._file.flush()
        except OSError as error:
            raise StructXLError(
                f"could not copy {name} to {tempfile.gettempdir()}: {first_line(error)}. "
                "Free some space there, or set TMPDIR to a larger disk."
            ) from error

    def _add(self, document: Document) -> None:
        content = json.dumps([document.title, document.text], ensure_ascii=False).encode(errors="replace")
        if len(self) == MAX_DOCUMENTS or self._ends[-1] + len(content) > MAX_BYTES:
            raise TooLarge(self.name)
        if not document.text:
            self.blank_places.append(len(self))
        self.ids.append(document.id)
        self._ends.append(self._ends[-1] + self._file.write(content))
        self._keys += hashlib.blake2b(content, digest_size=_KEY_BYTES).digest()

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, place: int) -> Document:
        start, stop = self._ends[place : place + 2]
        return Document(self.ids[place], *json.loads(os.pread(self._file.fileno(), stop - start, start)))

    def __iter__(self) -> Iterator[Document]:
        return map(self.__getitem__, range(len(self)))

    def key(self, place: int) -> bytes:
        """Of a document's content, whatever its id."""
        return bytes(self._keys[_KEY_BYTES * place : _KEY_BYTES * (place + 1)])

    @functools.cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self._keys).hexdigest()[:32]

    @functools.cached_property
    def order_N(self) -> np.ndarray:
        """Which of two documents with one score comes first: the higher."""
        return tie_order(self.ids)
