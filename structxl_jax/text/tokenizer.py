"""What every tokenizer offers, and how one is saved and loaded."""

import abc
import dataclasses
import functools
import hashlib
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from etils import epath

from structxl_jax.errors import InputError
from structxl_jax.text.words import Piece, WordStarts

FORMAT_VERSION = 1
SETTINGS_FILE = "settings.json"


@dataclasses.dataclass(frozen=True)
class SpecialIds:
    """`eod` ends a document, and is `sep` where the vocabulary has no piece for it."""

    unk: int
    cls: int
    sep: int
    pad: int
    mask: int
    eod: int


class Tokenizer(abc.ABC):
    """Turns text into ids. Text never becomes a special token, whatever it spells."""

    kind: ClassVar[str]
    vocabulary_file: ClassVar[str]

    special: SpecialIds
    normalizer: Any  # A frozen dataclass of options, which each kind defines.
    vocabulary: list[str]

    @abc.abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's ids, with no special tokens added."""

    @abc.abstractmethod
    def vocabulary_bytes(self) -> bytes:
        """The content of `vocabulary_file`."""

    @classmethod
    @abc.abstractmethod
    def restore(cls, vocabulary: bytes, normalizer: dict[str, Any]) -> Self:
        """The tokenizer with these `vocabulary_bytes` and normalizer options."""

    @abc.abstractmethod
    def _describe_pieces(self) -> list[Piece]: ...

    @property
    def size(self) -> int:
        return len(self.vocabulary)

    def encode_flat(self, texts: Sequence[str]) -> tuple[np.ndarray, list[int]]:
        """The ids of all the texts in one array, and how many each text has."""
        encoded = self.encode(texts)
        return np.fromiter(itertools.chain.from_iterable(encoded), np.int32), list(map(len, encoded))

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return [self.vocabulary[index] for index in ids]

    @functools.cached_property
    def is_special(self) -> np.ndarray:
        """For each id, whether it is a control, reserved or unknown piece."""
        return np.array([piece.special for piece in self._describe_pieces()])

    @functools.cached_property
    def is_byte(self) -> np.ndarray:
        """For each id, whether it spells one byte of a character that has no piece."""
        return np.array([piece.byte is not None for piece in self._describe_pieces()])

    def word_starts(self, ids_L: np.ndarray) -> np.ndarray:
        """Which tokens start a word, along the last axis of ids in text order.

        A row's first token, a special token and the token after it do. Punctuation is a word of its own,
        and so is each piece of a script without spaces. A character's bytes and marks stay together.
        """
        return self._word_starts(ids_L)

    @functools.cached_property
    def _word_starts(self) -> WordStarts:
        return WordStarts(self._describe_pieces())

    @functools.cached_property
    def fingerprint(self) -> str:
        """Equal for tokenizers with the same vocabulary and normalizer."""
        options = json.dumps([self.kind, dataclasses.asdict(self.normalizer)], sort_keys=True)
        return hashlib.sha256(options.encode() + self.vocabulary_bytes()).hexdigest()[:32]

    def save(self, folder: epath.PathLike) -> None:
        folder = epath.Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / self.vocabulary_file).write_bytes(self.vocabulary_bytes())
        settings = {
            "version": FORMAT_VERSION,
            "kind": self.kind,
            "normalizer": dataclasses.asdict(self.normalizer),
            "fingerprint": self.fingerprint,
        }
        (folder / SETTINGS_FILE).write_text(json.dumps(settings, indent=2) + "\n")

    def __reduce__(self) -> tuple[Any, ...]:
        return self.restore, (self.vocabulary_bytes(), dataclasses.asdict(self.normalizer))


def load_tokenizer(folder: epath.PathLike) -> Tokenizer:
    """Reads what `Tokenizer.save` wrote."""
    # Imported here because both subclass Tokenizer.
    from structxl_jax.text.sentence_piece import SentencePieceTokenizer
    from structxl_jax.text.word_piece import WordPieceTokenizer

    kinds: dict[str, type[Tokenizer]] = {k.kind: k for k in (SentencePieceTokenizer, WordPieceTokenizer)}
    folder = epath.Path(folder)
    try:
        settings = json.loads((folder / SETTINGS_FILE).read_text())
        if settings["version"] == FORMAT_VERSION:
            kind = kinds[settings["kind"]]
            tokenizer = kind.restore((folder / kind.vocabulary_file).read_bytes(), settings["normalizer"])
            if tokenizer.fingerprint != settings["fingerprint"]:
                raise ValueError("its files were changed")
            return tokenizer
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder}: cannot read the saved tokenizer ({error}). Restore the folder from a copy."
        ) from error
    raise InputError(
        f"{folder}: the tokenizer has format version {settings['version']}, and this release reads "
        f"{FORMAT_VERSION}. Upgrade structxl-jax."
    )
