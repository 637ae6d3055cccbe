"""The interface that all tokenizers share, and how one is saved.

There are two implementations. `FastTokenizer` runs a tokenizer.json in Hugging Face's `tokenizers`, and
`SentencePieceTokenizer` runs a .model file in `sentencepiece`.
"""

import abc
import bisect
import dataclasses
import functools
import hashlib
import itertools
import json
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import tokenizers
from etils import epath

from structxl_jax.config.schema import ModelConfig
from structxl_jax.text.templates import CLS_FIRST, CLS_LAST, SpecialIds, Template
from structxl_jax.text.words import Piece, WordStarts

FORMAT_VERSION = 1
SETTINGS_FILE = "settings.json"
# Normalizers differ in what they do to case, accents, compatibility forms, quotes and Chinese.
_PROBE = "The Café's ``ﬁne'' Ｘ, (naïve) 中国 한국."

TokenizerJson = dict[str, Any]  # the parsed content of a tokenizer.json, or one object inside it


class Tokenizer(abc.ABC):
    """Turns text into ids. Text that spells a special token, such as `[SEP]`, stays ordinary text."""

    # How it is stored: see docs/store-format.md.
    kind: ClassVar[str]
    vocabulary_file: ClassVar[str]
    options_key: ClassVar[str] = "normalizer"
    # Whether `prepare` encodes a document whole, since a sentence's ids may depend on the text before it.
    reads_running_text: ClassVar[bool] = False

    special: SpecialIds
    normalizer: Any  # a frozen dataclass of options, which has at least `lowercase`
    vocabulary: list[str]
    template: Template | None = None  # only a tokenizer.json has one

    @abc.abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's ids, with no special tokens added."""

    @abc.abstractmethod
    def vocabulary_bytes(self) -> bytes:
        """The content of `vocabulary_file`."""

    @classmethod
    @abc.abstractmethod
    def restore(cls, vocabulary: bytes, options: dict[str, Any]) -> Self:
        """The tokenizer with these `vocabulary_bytes` and `options`."""

    @abc.abstractmethod
    def new_backend(self) -> tokenizers.Tokenizer:
        """This tokenizer in Hugging Face's `tokenizers`, as a copy that the caller may change."""

    @abc.abstractmethod
    def with_pieces(self, kept: Sequence[int]) -> "Tokenizer":
        """With only these ids, numbered anew. They rise, and include all special and added tokens."""

    @abc.abstractmethod
    def _describe_pieces(self) -> list[Piece]: ...

    def to_json(self) -> TokenizerJson:
        """This tokenizer as a tokenizer.json that the caller may change."""
        file: TokenizerJson = json.loads(self.new_backend().to_str())
        return file

    @property
    def size(self) -> int:
        return len(self.vocabulary)

    @property
    def options(self) -> dict[str, Any]:
        """What is stored in the settings file, since the vocabulary file does not say it."""
        return dataclasses.asdict(self.normalizer)

    @functools.cached_property
    def backend(self) -> tokenizers.Tokenizer:
        """Gives the ids of `encode` with their offsets. It neither adds nor matches special tokens."""
        return self.new_backend()

    def gives_same_ids(self, other: "Tokenizer") -> bool:
        """Also true where transformers has saved one of the two again, in another file format."""
        if (self.vocabulary, self.special) != (other.vocabulary, other.special):
            return False
        if self.kind == other.kind:
            return bool(self.normalizer == other.normalizer)
        return self._probe() == other._probe()

    def _probe(self) -> tuple[list[str], list[list[int]]]:
        return self.backend.normalizer.normalize_str(_PROBE).split(), self.encode([_PROBE])

    def template_for(self, model: ModelConfig) -> Template:
        """The tokenizer's template if it has CLS where the model pools; otherwise BERT's or XLNet's."""
        default = CLS_LAST if model.traits.pools_last else CLS_FIRST
        template = self.template if self.template and self.template.cls_last == default.cls_last else default
        has_one_segment = model.traits.embeds_segments and model.segment_types < 2
        return dataclasses.replace(template, numbers_segments=False) if has_one_segment else template

    def encode_flat(self, texts: Sequence[str]) -> tuple[np.ndarray, list[int]]:
        """The ids of all the texts in one array, and how many each text has."""
        encoded = self.encode(texts)
        return np.fromiter(itertools.chain.from_iterable(encoded), np.int32), list(map(len, encoded))

    def encode_running(self, texts: Sequence[str]) -> tuple[np.ndarray, list[int]]:
        """Like `encode_flat`, but joins the texts and encodes them as one."""
        encoded = self.backend.encode("".join(texts))
        offsets, starts = encoded.offsets, itertools.accumulate(map(len, texts[:-1]))
        cuts = [0, *(bisect.bisect_left(offsets, (start,)) for start in starts), len(offsets)]
        return np.array(encoded.ids, np.int32), np.diff(cuts).tolist()

    def encode_with_offsets(self, text: str) -> tuple[list[int], np.ndarray]:
        """The text's ids, and as [L, 2] the characters where each starts and stops, without spaces."""
        encoded, offsets = self.backend.encode(text), []
        for start, stop in self._character_offsets(encoded, text):
            while start < stop and text[start].isspace():
                start += 1
            while start < stop and text[stop - 1].isspace():
                stop -= 1
            # An accent that the normalizer dropped or composed still belongs to its letter.
            while start < stop < len(text) and unicodedata.combining(text[stop]):
                stop += 1
            offsets.append((start, stop))
        return encoded.ids, np.array(offsets, np.int32).reshape(-1, 2)

    def _character_offsets(self, encoded: tokenizers.Encoding, text: str) -> Iterator[tuple[int, int]]:
        """Gives a byte-fallback token its character's offsets. `tokenizers` gives the whole span."""
        for (start, stop), tokens in itertools.groupby(encoded.offsets):
            count, spans = len(list(tokens)), []
            if count > 1:
                edges = [at for at in range(start + 1, stop) if not unicodedata.combining(text[at])]
                for first, last in itertools.pairwise([start, *edges, stop]):
                    character = self.backend.normalizer.normalize_str(text[first:last])
                    spans += [(first, last)] * len(character.encode())
            yield from spans if len(spans) == count else [(start, stop)] * count

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return [self.vocabulary[index] for index in ids]

    def spelled(self, ids: Iterable[int]) -> str:
        """A text that has these ids, but for the special ones."""
        pieces = (self.descriptions[index] for index in ids)
        parts = (b" " * each.after_space + each.content + b" " * each.before_space for each in pieces)
        return b"".join(parts).decode(errors="ignore").strip()

    @functools.cached_property
    def descriptions(self) -> list[Piece]:
        """For each id, what it spells, in terms that all kinds of tokenizer share."""
        return self._describe_pieces()

    @functools.cached_property
    def is_special(self) -> np.ndarray:
        """For each id, whether it is a control, reserved or unknown piece."""
        return np.array([piece.special for piece in self.descriptions])

    @functools.cached_property
    def is_byte(self) -> np.ndarray:
        """For each id, whether it spells one byte of a character that has no piece."""
        return np.array([piece.byte is not None for piece in self.descriptions])

    def word_starts(self, ids_L: np.ndarray) -> np.ndarray:
        """Which tokens start a word, along the last axis of ids in text order.

        A row's first token, a special token and the token after it do. A punctuation mark is a word, and so
        is each piece of a script without spaces. A character's bytes and accents stay together.
        """
        return self._word_starts(ids_L)

    @functools.cached_property
    def _word_starts(self) -> WordStarts:
        return WordStarts(self.descriptions)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Equal for tokenizers with the same vocabulary and normalizer. Stores and runs record it."""
        return self._hash_stored_files()

    def _hash_stored_files(self) -> str:
        options = json.dumps([self.kind, self.options], sort_keys=True)
        return hashlib.sha256(options.encode() + self.vocabulary_bytes()).hexdigest()[:32]

    def save(self, folder: epath.PathLike) -> None:
        folder = epath.Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / self.vocabulary_file).write_bytes(self.vocabulary_bytes())
        settings = {
            "version": FORMAT_VERSION,
            "kind": self.kind,
            self.options_key: self.options,
            "fingerprint": self.fingerprint,
        }
        (folder / SETTINGS_FILE).write_text(json.dumps(settings, indent=2) + "\n")

    def __reduce__(self) -> tuple[Any, ...]:
        return self.restore, (self.vocabulary_bytes(), self.options)
