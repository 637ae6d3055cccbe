"""Recognizes examples by hashes of their texts, whatever their labels, order, spelling or file."""

import functools
import hashlib
import itertools
import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from structxl_jax.data.labelled.benchmarks import Benchmark
from structxl_jax.data.labelled.examples import Example, Examples
from structxl_jax.data.labelled.schema import Schema

logger = logging.getLogger(__name__)

KEEP_SEEN = "--config.data.keep_seen=true"
_STORED = np.dtype(">u8")
# A published set repeats a few of its training examples. One that repeats more is another set.
_MOST_SEEN_OF_PUBLISHED = 0.05
_BETWEEN_DIGITS = re.compile(r" (?<=\d ) *(?=\d)")


class _Separators(dict[int, str]):
    """For `str.translate`: punctuation and white space become a space, and what is invisible goes."""

    def __missing__(self, code: int) -> str:
        category = unicodedata.category(chr(code))
        is_separator = category[0] in "PZ" or category == "Cc"
        self[code] = " " if is_separator else "" if category == "Cf" else chr(code)
        return self[code]


_SEPARATORS = _Separators()


def normalized(text: str) -> str:
    """Without case, spacing and punctuation, but `1.5` is not `15`, nor `:)` nothing."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    words = _BETWEEN_DIGITS.sub("_", folded.translate(_SEPARATORS)).replace(" ", "")
    return words or "".join(folded.split())


@functools.lru_cache(maxsize=64)  # a passage's questions follow one another
def text_hash(text: str) -> bytes:
    """Empty for a blank text."""
    words = normalized(text).encode(errors="surrogatepass")
    return words and hashlib.sha256(words).digest()[: _STORED.itemsize]


def example_hashes(examples: Iterable[Sequence[str]]) -> np.ndarray:
    """One hash for each example's texts, whatever their order."""
    digests = (hashlib.sha256(b"".join(sorted(map(text_hash, texts)))).digest() for texts in examples)
    return np.frombuffer(b"".join(digest[: _STORED.itemsize] for digest in digests), _STORED).astype(
        np.uint64
    )


@dataclass(frozen=True, eq=False)
class SeenExamples:
    """The examples that a model was trained on, and those that picked its checkpoint (docs/run-format.md)."""

    hash_N: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))

    @classmethod
    def of(cls, schema: Schema, trained: Sequence[Example], dev: Sequence[Example] = ()) -> "SeenExamples":
        """A dev example's hashes are kept with their bits inverted."""
        return cls(np.union1d(_hashes_of(trained, schema), ~_hashes_of(dev, schema)))

    @classmethod
    def from_bytes(cls, content: bytes) -> "SeenExamples":
        return cls(np.frombuffer(content, _STORED, len(content) // _STORED.itemsize).astype(np.uint64))

    def to_bytes(self) -> bytes:
        return self.hash_N.astype(_STORED).tobytes()

    def __or__(self, other: "SeenExamples") -> "SeenExamples":
        return SeenExamples(np.union1d(self.hash_N, other.hash_N))

    def trained_on(self, examples: Sequence[Example], schema: Schema) -> np.ndarray:
        return _are_among(self.hash_N, examples, schema)

    def picked_by(self, examples: Sequence[Example], schema: Schema) -> np.ndarray:
        return _are_among(~self.hash_N, examples, schema)


def _hashes_of(examples: Sequence[Example], schema: Schema) -> np.ndarray:
    """Two hashes an example: of its identity, and of all its texts, by which another task recognizes it."""
    texts_N2 = example_hashes(
        texts for example in examples for texts in (schema.identity(example), example.texts)
    )
    return texts_N2.reshape(-1, 2)


def _are_among(hash_N: np.ndarray, examples: Sequence[Example], schema: Schema) -> np.ndarray:
    """A query is seen with all of its candidates, or with none."""
    if not len(hash_N):
        return np.zeros(len(examples), bool)
    hash_R2 = _hashes_of(examples, schema)
    return np.isin(hash_R2[:, 0], hash_R2[np.isin(hash_R2, hash_N).any(axis=1), 0])


class Unseen(NamedTuple):
    examples: Examples  # perhaps empty
    counts: dict[str, int]  # to report beside the scores


def without_seen(
    examples: Examples,
    is_seen_N: np.ndarray,
    benchmark: Benchmark,
    keep_seen: bool,
    seen_in: str = "training",
) -> Unseen:
    if not (count := int(is_seen_N.sum())):
        return Unseen(examples, {})
    found = f"{examples.name}: {count:,} of the {len(is_seen_N):,} examples are also in {seen_in}"
    if benchmark.is_published and is_seen_N.mean() <= _MOST_SEEN_OF_PUBLISHED:
        logger.info("%s. They are scored, as in the published figures.", found)
    elif keep_seen:
        logger.warning("%s. They are scored too, so the scores are too high.", found)
    else:
        logger.info("%s, and are left out of the scores.", found)
        return Unseen(where(examples, ~is_seen_N), {"left_out_examples": count})
    return Unseen(examples, {"seen_examples": count})


def where(examples: Examples, is_kept_N: np.ndarray) -> Examples:
    return examples._replace(rows=list(itertools.compress(examples.rows, is_kept_N)))
