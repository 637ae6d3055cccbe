"""Writes a token store's files: a shard by appending to it, and last the manifest that makes it a store."""

import hashlib
import itertools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from structxl_jax.data import store
from structxl_jax.errors import InputError
from structxl_jax.files.paths import flush_tree, replacing, write_json
from structxl_jax.text.tokenizer import Tokenizer

_BLOCK_TOKENS = 1 << 20

Sentences = Sequence[Sequence[int]]


def token_dtype(tokenizer: Tokenizer) -> np.dtype:
    return np.dtype("<u2" if tokenizer.size <= 1 << 16 else "<u4")


class TokenizedDocuments(NamedTuple):
    """Concatenated documents, each followed by its eod. T counts tokens, and D documents."""

    tokens_T: np.ndarray
    starts_sentence_T: np.ndarray
    lengths_D: np.ndarray

    @classmethod
    def join(cls, ids: np.ndarray, sentence_lengths: ArrayLike, document_ends: ArrayLike, eod: int) -> Self:
        """`document_ends` counts sentences. A document without tokens gets length 0 and no eod."""
        bounds = np.concatenate([[0], np.cumsum(sentence_lengths, dtype=np.int64)])
        starts_sentence = np.zeros(len(ids), bool)
        starts_sentence[bounds[bounds < len(ids)]] = True
        ends_D = bounds[np.asarray(document_ends, np.int64)]
        lengths_D = np.diff(ends_D, prepend=0)
        eods = ends_D[lengths_D > 0]
        return cls(
            np.insert(ids, eods, eod), np.insert(starts_sentence, eods, False), lengths_D + (lengths_D > 0)
        )

    def select(self, keep_D: np.ndarray) -> "TokenizedDocuments":
        keep_T = np.repeat(keep_D, self.lengths_D)
        return TokenizedDocuments(
            self.tokens_T[keep_T], self.starts_sentence_T[keep_T], self.lengths_D[keep_D]
        )


class SplitWriter:
    """Appends documents to one split of one shard, after cutting its files back to the given counts."""

    def __init__(self, stem: Path, dtype: np.dtype, tokens: int = 0, documents: int = 0) -> None:
        stem.parent.mkdir(parents=True, exist_ok=True)
        self._tokens, self._documents = tokens, documents
        self._files = {}
        for suffix, size in store.file_sizes(tokens, documents, dtype).items():
            self._files[suffix] = Path(f"{stem}.{suffix}").open("a+b")  # noqa: SIM115
            if documents and self._files[suffix].tell() < size:
                raise InputError(
                    f"{stem}.{suffix}: shorter than when the job was interrupted. "
                    "Delete the store and start again."
                )
            self._files[suffix].truncate(size if documents else 0)
            self._files[suffix].truncate(size)  # In a new file, this writes the first document's start: 0.
        self._files["sentences"].seek(tokens // 8)
        self._last_byte_bits = np.unpackbits(np.frombuffer(self._files["sentences"].read(), np.uint8))
        self._last_byte_bits = self._last_byte_bits[: tokens % 8]

    @property
    def counts(self) -> dict[str, int]:
        return {"tokens": self._tokens, "documents": self._documents}

    def append(self, encoded: TokenizedDocuments) -> None:
        ends_D = self._tokens + np.cumsum(encoded.lengths_D[encoded.lengths_D > 0])
        bits = np.concatenate([self._last_byte_bits, encoded.starts_sentence_T])
        self._files["tokens"].write(encoded.tokens_T.tobytes())
        self._files["documents"].write(ends_D.astype(store.POSITION_DTYPE).tobytes())
        # The last byte may be partly filled. It is overwritten in place, so that it is never missing.
        with Path(self._files["sentences"].name).open("r+b") as sentences:
            sentences.seek(self._tokens // 8)
            sentences.write(np.packbits(bits).tobytes())
        self._last_byte_bits = bits[len(bits) // 8 * 8 :]
        self._tokens += len(encoded.tokens_T)
        self._documents += len(ends_D)

    def sync(self) -> None:
        for file in self._files.values():
            file.flush()
            os.fsync(file.fileno())

    def close(self) -> None:
        for file in self._files.values():
            file.close()


class ShardWriter:
    """Both splits of one shard. With `counts` from an earlier writer, it continues from that point."""

    def __init__(self, folder: Path, tokenizer: Tokenizer, counts: dict[str, Any] | None = None) -> None:
        self._folder, self._tokenizer = folder, tokenizer
        self.train, self.heldout = (
            SplitWriter(folder / name, token_dtype(tokenizer), **(counts[name] if counts else {}))
            for name in store.SPLITS
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.train.close()
        self.heldout.close()

    def sync(self) -> dict[str, Any]:
        """Flushes both splits to disk, and returns their counts."""
        self.train.sync()
        self.heldout.sync()
        return {"train": self.train.counts, "heldout": self.heldout.counts}

    def finish(self) -> dict[str, Any]:
        """Returns the shard's entry in the manifest. It is measured from the files, as they will be read."""
        entry = {"folder": self._folder.name, **self.sync()}
        digest, dtype = hashlib.sha256(), token_dtype(self._tokenizer)
        for name in store.SPLITS:
            counts_V, sentences = np.zeros(self._tokenizer.size, np.int64), 0
            for suffix in ("tokens", "sentences", "documents"):
                with (self._folder / f"{name}.{suffix}").open("rb") as file:
                    while block := file.read(_BLOCK_TOKENS * dtype.itemsize):
                        digest.update(block)
                        if suffix == "tokens":
                            counts_V += np.bincount(np.frombuffer(block, dtype), minlength=len(counts_V))
                        elif suffix == "sentences":
                            sentences += int.from_bytes(block).bit_count()
            unknown, byte_tokens = (
                counts_V[self._tokenizer.special.unk],
                counts_V[self._tokenizer.is_byte].sum(),
            )
            entry[name] |= {"sentences": sentences, "unknown": int(unknown), "bytes": int(byte_tokens)}
            if name == "train":
                np.save(self._folder / store.TOKEN_COUNTS, counts_V)
        return entry | {"sha256": digest.hexdigest()}


def write_manifest(path: Path, tokenizer: Tokenizer, shards: Sequence[dict[str, Any]]) -> None:
    """Completes a store whose shards and tokenizer have been written."""
    for folder in (store.TOKENIZER, *(shard["folder"] for shard in shards)):
        flush_tree(path / folder)  # or a power cut could leave the manifest without them
    with replacing(path / store.TOKEN_COUNTS) as file:
        np.save(file, sum(np.load(path / shard["folder"] / store.TOKEN_COUNTS) for shard in shards))
    content = [
        tokenizer.fingerprint,
        *([shard["sha256"], *(shard[name]["tokens"] for name in store.SPLITS)] for shard in shards),
    ]
    manifest = {
        "version": store.FORMAT_VERSION,
        "fingerprint": hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32],
        "tokenizer": tokenizer.fingerprint,
        "token_dtype": token_dtype(tokenizer).str,
        "shards": list(shards),
    }
    write_json(path / store.MANIFEST, manifest)


def shard_folder(index: int) -> str:
    return f"shard-{index:05d}"


def write_store(
    path: str | os.PathLike[str],
    tokenizer: Tokenizer,
    train: Sequence[Sentences],
    heldout: Sequence[Sentences] = (),
    shards: int = 1,
) -> store.TokenStore:
    """Makes a store from documents that are token ids already, each a list of sentences."""
    path = Path(path)
    tokenizer.save(path / store.TOKENIZER)
    entries = []
    for index in range(shards):
        with ShardWriter(path / shard_folder(index), tokenizer) as shard:
            for split, documents in ((shard.train, train), (shard.heldout, heldout)):
                low, high = (len(documents) * edge // shards for edge in (index, index + 1))
                sentences = [sentence for document in documents[low:high] for sentence in document]
                ids = np.fromiter(itertools.chain.from_iterable(sentences), token_dtype(tokenizer))
                ends = np.cumsum([len(document) for document in documents[low:high]])
                split.append(
                    TokenizedDocuments.join(ids, list(map(len, sentences)), ends, tokenizer.special.eod)
                )
            entries.append(shard.finish())
    write_manifest(path, tokenizer, entries)
    return store.TokenStore.open(path)
