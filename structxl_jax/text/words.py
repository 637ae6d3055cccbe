"""Where words start in a row of token ids, by table look-ups."""

import functools
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# What a piece says about the word boundary before it and after it.
_OPENS, _CLOSES, _JOINS_PREVIOUS, _JOINS_NEXT, _SPECIAL = 1, 2, 4, 8, 16
_FLAG_VALUES = 32
_LEAD_BYTE = 0xC0

_UNSPACED_SCRIPTS = (
    (0x0E00, 0x109F),  # Thai, Lao, Tibetan, Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x1950, 0x19FF),  # Tai Le, New Tai Lue
    (0x1A20, 0x1AAF),  # Tai Tham
    (0x1B00, 0x1B7F),  # Balinese
    (0x2E80, 0x312F),  # radicals, CJK punctuation, kana, Bopomofo; Korean has spaces
    (0x3190, 0xA4CF),  # Han, Yi
    (0xA980, 0xA9FF),  # Javanese
    (0xF900, 0xFAFF),  # compatibility ideographs
    (0xFF61, 0xFF9F),  # half-width kana
    (0x20000, 0x3FFFF),  # rare Han
)


class Piece(NamedTuple):
    """A vocabulary entry without its tokenizer's markup."""

    text: str = ""
    after_space: bool = False
    special: bool = False
    byte: int | None = None


def is_unspaced(character: str) -> bool:
    """Whether the character's script is written without spaces between words."""
    point = ord(character)
    return point >= _UNSPACED_SCRIPTS[0][0] and any(low <= point <= high for low, high in _UNSPACED_SCRIPTS)


class WordStarts:
    """Marks the tokens that start a word. The first token of a row always does."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._flags_V = np.array([_flags(piece) for piece in pieces], np.uint8)
        self._byte_V = np.array([piece.byte or 0 for piece in pieces], np.uint8)
        self._has_bytes = bool(self._byte_V.any())

    def __call__(self, ids_L: np.ndarray) -> np.ndarray:
        flags_L = self._flags_V.take(ids_L)
        if self._has_bytes:
            self._mark_spelled_characters(flags_L, self._byte_V.take(ids_L))
        starts_L = np.ones(flags_L.shape, bool)
        starts_L[..., 1:] = _boundaries().take(flags_L[..., :-1] * np.uint16(_FLAG_VALUES) + flags_L[..., 1:])
        return starts_L

    @staticmethod
    def _mark_spelled_characters(flags_L: np.ndarray, byte_L: np.ndarray) -> None:
        """Gives a character that is spelled in bytes the flags that it would have as a piece."""
        *rows, first = np.nonzero(byte_L[..., :-1] >= _LEAD_BYTE)
        if len(first):
            lead, second = byte_L[*rows, first], byte_L[*rows, first + 1]
            flags = _flags_by_first_two_bytes()[lead - _LEAD_BYTE, second & 0x3F]
            last = np.minimum(first + 1 + (lead >= 0xE0) + (lead >= 0xF0), byte_L.shape[-1] - 1)
            flags_L[*rows, first] |= flags & (_OPENS | _JOINS_PREVIOUS)
            flags_L[*rows, last] |= flags & _CLOSES


@functools.cache
def _stands_alone(character: str) -> bool:
    return unicodedata.category(character)[0] in "PS" or is_unspaced(character)


def _flags(piece: Piece) -> int:
    if piece.special:
        return _SPECIAL
    if piece.byte is not None:
        if piece.byte < 0x80:
            return _flags(Piece(chr(piece.byte)))
        return _JOINS_PREVIOUS if piece.byte < _LEAD_BYTE else 0
    if not piece.text:
        return _OPENS | _JOINS_NEXT  # A bare space belongs to the word that follows it.
    flags = _CLOSES if _stands_alone(piece.text[-1]) else 0
    if piece.after_space:
        return flags | _OPENS
    if unicodedata.category(piece.text[0])[0] == "M":
        return flags | _JOINS_PREVIOUS
    return flags | (_OPENS if _stands_alone(piece.text[0]) else 0)


@functools.cache
def _boundaries() -> np.ndarray:
    """Whether a word boundary lies between two pieces, for each pair of flag values."""
    previous, current = np.divmod(np.arange(_FLAG_VALUES**2), _FLAG_VALUES)
    parted = ((previous & _CLOSES) | (current & _OPENS)) > 0
    joined = ((previous & _JOINS_NEXT) | (current & _JOINS_PREVIOUS)) > 0
    return (parted & ~joined) | ((previous | current) & _SPECIAL > 0)


@functools.cache
def _flags_by_first_two_bytes() -> np.ndarray:
    """Two bytes of UTF-8 settle a character's block, and one character of the block stands for the others."""
    table = np.zeros((64, 64), np.uint8)
    for lead, second in np.ndindex(table.shape):
        spelled = bytes([_LEAD_BYTE + lead, 0x80 + second, 0x99, 0x99])
        character = spelled.decode(errors="ignore")
        if character:
            flags = _flags(Piece(character))
            is_exact = len(character.encode()) == 2
            table[lead, second] = flags if is_exact else flags & ~_JOINS_PREVIOUS
    return table
