"""What every tokenizer offers, and how one is saved."""

import abc
import bisect
import dataclasses
import functools
import hashlib
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import tokenizers
from etils import epath

from structxl_jax.config.schema import ModelConfig
from structxl_jax.text.offsets import tokens_with_offsets
from structxl_jax.text.templates import CLS_FIRST, CLS_LAST, SpecialIds, Template
from structxl_jax.text.words import Piece, WordStarts

FORMAT_VERSION = 1
SETTINGS_FILE = "settings.json"
# Normalizers differ in what they do to case, accents, compatibility forms, quotes and Chinese.
_PROBE = "The Café's ``ﬁne'' Ｘ, (naïve) 中国 한국."


class Tokenizer(abc.ABC):
    """Turns text into ids. Text never becomes a token of the layout, whatever it spells."""

    kind: ClassVar[str]
    vocabulary_file: ClassVar[str]
    options_key: ClassVar[str] = "normalizer"  # in the settings file
    reads_running_text: ClassVar[bool] = False  # so a sentence's ids may depend on what stands before it

    special: SpecialIds
    normalizer: Any  # A frozen dataclass of options, which each kind defines.
    vocabulary: list[str]
    template: Template | None = None  # a bare vocabulary has none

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
        """The same in Hugging Face's `tokenizers`, for an export to complete."""

    @abc.abstractmethod
    def _describe_pieces(self) -> list[Piece]: ...

    @property
    def size(self) -> int:
        return len(self.vocabulary)

    @property
    def options(self) -> dict[str, Any]:
        """What the vocabulary file does not say."""
        return dataclasses.asdict(self.normalizer)

    @functools.cached_property
    def backend(self) -> tokenizers.Tokenizer:
        """Gives our ids with their offsets. It adds no token of the layout, and finds none in the text."""
        return self.new_backend()

    def gives_same_ids(self, other: "Tokenizer") -> bool:
        """Also where one is the other as transformers saves it, in other bytes or as another kind."""
        if (self.vocabulary, self.special) != (other.vocabulary, other.special):
            return False
        if self.kind == other.kind:
            return bool(self.normalizer == other.normalizer)
        return self._probe() == other._probe()

    def _probe(self) -> tuple[list[str], list[list[int]]]:
        return self.backend.normalizer.normalize_str(_PROBE).split(), self.encode([_PROBE])

    def template_for(self, model: ModelConfig) -> Template:
        """Its own, if that has CLS where the model's heads read; and otherwise BERT's or XLNet's."""
        usual = CLS_LAST if model.traits.pools_last else CLS_FIRST
        template = self.template if self.template and self.template.cls_last == usual.cls_last else usual
        has_one_segment = model.traits.embeds_segments and model.segment_types < 2
        return dataclasses.replace(template, numbers_segments=False) if has_one_segment else template

    def encode_flat(self, texts: Sequence[str]) -> tuple[np.ndarray, list[int]]:
        """The ids of all the texts in one array, and how many each text has."""
        encoded = self.encode(texts)
        return np.fromiter(itertools.chain.from_iterable(encoded), np.int32), list(map(len, encoded))

    def encode_running(self, texts: Sequence[str]) -> tuple[np.ndarray, list[int]]:
        """As `encode_flat`, of parts that add up to one text, with the ids that the whole has."""
        encoded = self.backend.encode("".join(texts))
        offsets, starts = encoded.offsets, itertools.accumulate(map(len, texts[:-1]))
        cuts = [0, *(bisect.bisect_left(offsets, (start,)) for start in starts), len(offsets)]
        return np.array(encoded.ids, np.int32), np.diff(cuts).tolist()

    def encode_with_offsets(self, text: str) -> tuple[list[int], np.ndarray]:
        """The text's ids, and as [L, 2] where each starts and stops in it, without the spaces around."""
        return tokens_with_offsets(text, self.backend)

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
