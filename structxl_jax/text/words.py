"""Where words start in a row of token ids, by table look-ups."""

import codecs
import functools
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

SPACE = "▁"  # as SentencePiece writes it

# What a piece says about the word boundary before it and after it.
_OPENS, _CLOSES, _JOINS_PREVIOUS, _JOINS_NEXT, _SPECIAL = 1, 2, 4, 8, 16
_FLAG_VALUES = 32
_LEAD_BYTE = 0xC0
_LATER_BYTES = bytes(range(0x80, _LEAD_BYTE))
# A piece's part in a UTF-8 character whose bytes are spread over several pieces.
_SPELLING = np.dtype(
    [
        ("lead", np.uint8),  # the first byte of the character that the piece begins
        ("second", np.uint8),  # the second byte, if the piece holds that too
        ("missing", np.int8),  # how many bytes that character still lacks
        ("first", np.uint8),  # the piece's first byte, where it continues a character
        ("supplies", np.int8),  # how many bytes of that character it holds
        ("inherits", np.uint8),  # the flags that the piece inherits from a character at its edge
    ]
)

UNSPACED_SCRIPTS = (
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
    """A vocabulary entry without markers such as `##` or `▁`."""

    text: str = ""
    after_space: bool = False
    special: bool = False
    byte: int | None = None  # where it is one byte of a character that has no piece
    before_space: bool = False
    head: bytes = b""  # before its text: the rest of a character that an earlier piece began
    tail: bytes = b""  # after its text: the start of a character that a later piece ends

    @property
    def content(self) -> bytes:
        return self.head + self.text.encode() + self.tail


def fallback_piece(name: str) -> Piece:
    """A byte-fallback piece, such as `<0xE4>`."""
    byte = int(name[1:-1], 16)
    if byte < 0x80:
        return Piece(chr(byte), byte=byte)
    return Piece(byte=byte, head=bytes([byte])) if byte < _LEAD_BYTE else Piece(byte=byte, tail=bytes([byte]))


def piece_of_bytes(spelled: bytes) -> Piece:
    """A piece that need not begin or end where a character of UTF-8 does."""
    rest, decoder = spelled.lstrip(_LATER_BYTES), codecs.getincrementaldecoder("utf-8")("ignore")
    text, head = decoder.decode(rest), spelled[: len(spelled) - len(rest)]
    byte = spelled[0] if len(spelled) == 1 and not spelled.isascii() else None
    return Piece(text.strip(), text[:1].isspace(), byte=byte, head=head, tail=decoder.getstate()[0])


def is_unspaced(character: str) -> bool:
    """Whether the character's script is written without spaces between words."""
    point = ord(character)
    return point >= UNSPACED_SCRIPTS[0][0] and any(low <= point <= high for low, high in UNSPACED_SCRIPTS)


class WordStarts:
    """Marks the tokens that start a word. The first token of a row always does."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._flags_V = np.array([_flags(piece) for piece in pieces], np.uint8)
        self._spelling_V = np.array([_spelling(piece) for piece in pieces], _SPELLING)
        self._begins_V = self._spelling_V["lead"] > 0
        self._has_bytes = bool(self._begins_V.any())

    def __call__(self, ids_L: np.ndarray) -> np.ndarray:
        flags_L = self._flags_V.take(ids_L)
        if self._has_bytes:
            self._mark_spelled_characters(flags_L, ids_L)
        starts_L = np.ones(flags_L.shape, bool)
        starts_L[..., 1:] = _boundaries().take(flags_L[..., :-1] * np.uint16(_FLAG_VALUES) + flags_L[..., 1:])
        return starts_L

    def _mark_spelled_characters(self, flags_L: np.ndarray, ids_L: np.ndarray) -> None:
        """Gives a character that is spread over pieces the flags that it would have as one piece."""
        *rows, first = np.nonzero(self._begins_V.take(ids_L[..., :-1]))
        if not len(first):
            return
        begun, following = (self._spelling_V[ids_L[*rows, at]] for at in (first, first + 1))
        second = np.where(begun["second"], begun["second"], following["first"])
        flags = _flags_by_first_two_bytes()[begun["lead"] - _LEAD_BYTE, second & 0x3F]
        last, missing = first, begun["missing"]
        while (missing > 0).any():
            last = np.minimum(last + (missing > 0), ids_L.shape[-1] - 1)
            ended = self._spelling_V[ids_L[*rows, last]]
            missing = missing - ended["supplies"]
        flags_L[*rows, first] |= flags & begun["inherits"] & (_OPENS | _JOINS_PREVIOUS)
        flags_L[*rows, last] |= flags & ended["inherits"] & _CLOSES


def _spelling(piece: Piece) -> tuple[int, ...]:
    lead, second = piece.tail.ljust(2, b"\0")[:2]
    missing = 2 + (lead >= 0xE0) + (lead >= 0xF0) - len(piece.tail)
    inherits = 0 if piece.head or piece.text or piece.after_space else _OPENS | _JOINS_PREVIOUS
    inherits |= 0 if piece.head and (piece.text or piece.tail) else _CLOSES
    first = piece.head[0] if piece.head else piece.byte or 0
    return lead, second, missing, first, len(piece.head) or 1, inherits


@functools.cache
def _stands_alone(character: str) -> bool:
    return unicodedata.category(character)[0] in "PS" or is_unspaced(character)


def _flags(piece: Piece) -> int:
    if piece.special:
        return _SPECIAL
    closes = piece.before_space or (piece.text and not piece.tail and _stands_alone(piece.text[-1]))
    flags = _CLOSES if closes else 0
    if piece.head:
        return flags | _JOINS_PREVIOUS
    if not piece.text:
        if piece.tail:
            return _OPENS if piece.after_space else 0
        return flags or _OPENS | _JOINS_NEXT  # A bare space belongs to the word that follows it.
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
