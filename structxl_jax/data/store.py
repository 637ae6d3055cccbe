"""Reads a token store: memory-mapped tokens that know their sentence and document bounds.

A store knows nothing of batch size, length or objective. docs/store-format.md describes its files.
"""

import bisect
import functools
import itertools
import json
import mmap
import os
import resource
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from structxl_jax.errors import InputError
from structxl_jax.files.paths import raise_if_outage
from structxl_jax.text.find_tokenizer import load_tokenizer
from structxl_jax.text.tokenizer import Tokenizer

FORMAT_VERSION = 1
MANIFEST = "store.json"
TOKEN_COUNTS = "token_counts.npy"
TOKENIZER = "tokenizer"
UNFINISHED = "unfinished"
SPLITS = ("train", "heldout")
POSITION_DTYPE = np.dtype("<i8")


def file_sizes(tokens: int, documents: int, dtype: np.dtype) -> dict[str, int]:
    """The bytes in each file of one split of one shard, by suffix."""
    return {
        "tokens": tokens * dtype.itemsize,
        "sentences": (tokens + 7) // 8,
        "documents": (documents + 1) * POSITION_DTYPE.itemsize,
    }


class _ShardFiles:
    """The files of one split in one shard. They are mapped when they are first read."""

    def __init__(self, stem: Path, dtype: np.dtype, tokens: int, documents: int) -> None:
        self._stem, self._dtype = stem, dtype
        self.num_tokens, self.num_documents = tokens, documents
        for suffix, size in file_sizes(tokens, documents, dtype).items():
            file = Path(f"{stem}.{suffix}")
            if not file.is_file() or file.stat().st_size != size:
                raise InputError(
                    f"{file}: missing, or not the {size:,} bytes that the store lists. "
                    "Copy the store again, or prepare it again."
                )

    def _map(self, suffix: str, dtype: np.dtype) -> np.ndarray:
        with Path(f"{self._stem}.{suffix}").open("rb") as file:
            # A plain array over the map: slicing an np.memmap costs several times as much.
            return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), dtype)

    @functools.cached_property
    def tokens(self) -> np.ndarray:
        return self._map("tokens", self._dtype)

    @functools.cached_property
    def sentence_bits(self) -> np.ndarray:
        return self._map("sentences", np.dtype(np.uint8))

    @functools.cached_property
    def document_starts(self) -> np.ndarray:
        return self._map("documents", POSITION_DTYPE)


class Split:
    """One stream of tokens across all shards. An end-of-document token, eod, follows each document."""

    def __init__(self, path: Path, name: str, shards: Sequence[dict[str, Any]], dtype: np.dtype) -> None:
        self._arguments = (path, name, shards, dtype)
        self._dtype = dtype
        self._parts = [
            _ShardFiles(path / shard["folder"] / name, dtype, shard[name]["tokens"], shard[name]["documents"])
            for shard in shards
            if shard[name]["documents"]
        ]
        self._first_token = [0, *itertools.accumulate(part.num_tokens for part in self._parts)]
        self._first_document = [0, *itertools.accumulate(part.num_documents for part in self._parts)]
        self.num_tokens: int = self._first_token[-1]
        self.num_documents: int = self._first_document[-1]

    def tokens(self, start: int, stop: int) -> np.ndarray:
        """The ids at [start, stop), as unsigned integers of the stored width. Not to be written to."""
        slices = [part.tokens[low:high] for part, _, low, high in self._cover(start, stop)]
        return slices[0] if len(slices) == 1 else np.concatenate([np.empty(0, self._dtype), *slices])

    def sentence_starts(self, start: int, stop: int) -> np.ndarray:
        """The positions in [start, stop) at which a sentence starts. An eod is not one."""
        found = []
        for part, offset, low, high in self._cover(start, stop):
            bits = np.unpackbits(part.sentence_bits[low >> 3 : (high + 7) >> 3]).view(bool)
            found.append(bits[low & 7 : (low & 7) + high - low].nonzero()[0] + (offset + low))
        return found[0] if len(found) == 1 else np.concatenate([np.empty(0, np.int64), *found])

    def document_starts(self, indices: np.ndarray) -> np.ndarray:
        """Where these documents start. Index `num_documents` gives `num_tokens`."""
        indices = np.asarray(indices, np.int64)
        flat = indices.ravel()
        if flat.size and not 0 <= flat.min() <= flat.max() <= self.num_documents:
            raise IndexError(f"a document index is outside 0 to {self.num_documents}")
        order = np.argsort(flat, kind="stable")  # Linear when they are sorted already.
        ascending = flat[order]
        bounds = ascending.searchsorted(self._first_document)
        starts = np.full(flat.shape, self.num_tokens, np.int64)
        for index in np.flatnonzero(np.diff(bounds)):
            share = slice(bounds[index], bounds[index + 1])
            local = ascending[share] - self._first_document[index]
            starts[order[share]] = self._parts[index].document_starts[local] + self._first_token[index]
        return starts.reshape(indices.shape)

    def document_at(self, position: int) -> tuple[int, int]:
        """The start of the document that holds this position, and the position of its eod."""
        position = int(position)
        if not 0 <= position < self.num_tokens:
            raise IndexError(f"position {position} is outside a split of {self.num_tokens} tokens")
        index = bisect.bisect_right(self._first_token, position) - 1
        offset, starts = self._first_token[index], self._parts[index].document_starts
        following = starts.searchsorted(position - offset, "right")
        return offset + starts.item(following - 1), offset + starts.item(following) - 1

    def _cover(self, start: int, stop: int) -> list[tuple[_ShardFiles, int, int, int]]:
        """Each part that [start, stop) touches, with its first position and the range inside it."""
        start, stop = int(start), int(stop)
        if not 0 <= start <= stop <= self.num_tokens:
            raise IndexError(f"[{start}, {stop}) is outside a split of {self.num_tokens} tokens")
        index = bisect.bisect_right(self._first_token, start) - 1
        cover = []
        while start < stop:
            offset, end = self._first_token[index], min(stop, self._first_token[index + 1])
            cover.append((self._parts[index], offset, start - offset, end - offset))
            start, index = end, index + 1
        return cover

    def __reduce__(self) -> tuple[Any, ...]:
        return Split, self._arguments


class TokenStore:
    """A prepared corpus. It pickles as its path, so each worker process maps the files again."""

    def __init__(self, path: Path, manifest: dict[str, Any]) -> None:
        self.path = path
        self.fingerprint: str = manifest["fingerprint"]
        self._tokenizer_fingerprint: str = manifest["tokenizer"]
        shards, dtype = manifest["shards"], np.dtype(manifest["token_dtype"])
        _allow_open_files(6 * len(shards))
        self.train, self.heldout = (Split(path, name, shards, dtype) for name in SPLITS)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        require_local(path)
        folder = Path(path)
        if not (folder / MANIFEST).is_file():
            raise InputError(f"{folder}: {_why_no_store(folder)}")
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["version"] == FORMAT_VERSION:
                return cls(folder.absolute(), manifest)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise_if_outage(error, folder)
            raise _damaged(folder / MANIFEST, error) from error
        raise InputError(
            f"{folder}: the store has format version {manifest['version']}, and this release reads "
            f"{FORMAT_VERSION}. Upgrade structxl-jax."
        )

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = load_tokenizer(self.path / TOKENIZER)
        if tokenizer.fingerprint != self._tokenizer_fingerprint:
            raise _damaged(self.path / TOKENIZER, "not the tokenizer that the store was written with")
        return tokenizer

    @functools.cached_property
    def token_counts(self) -> np.ndarray:
        """How often each id occurs in the training split, eod included."""
        try:
            return np.load(self.path / TOKEN_COUNTS)
        except (OSError, ValueError, EOFError) as error:
            raise_if_outage(error, self.path)
            raise _damaged(self.path / TOKEN_COUNTS, error) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return TokenStore.open, (self.path,)


def require_local(path: str | os.PathLike[str]) -> None:
    if "://" in os.fspath(path):
        raise InputError(
            f"{path}: a token store is memory-mapped, so it must be on a file system. "
            "Use a disk, or mount the bucket (for example with gcsfuse)."
        )


def _damaged(path: Path, cause: object) -> InputError:
    return InputError(f"{path}: damaged ({cause}). Copy the store again, or prepare it again.")


def _why_no_store(folder: Path) -> str:
    if (folder / UNFINISHED).is_dir():
        return (
            "`structxl prepare` has not finished this store. Run the same command again to continue; "
            "with --shard I/N, every one of the N jobs must finish."
        )
    cause = "not a token store" if folder.exists() else "no such token store"
    return f"{cause}. Make one with `structxl prepare INPUT... --out STORE`."


def _allow_open_files(count: int) -> None:
    """Each map holds a file descriptor, and the usual soft limit of 1,024 would stop at 170 shards."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if count > 64 and soft != resource.RLIM_INFINITY:
        wanted = soft + count
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard)
        )
