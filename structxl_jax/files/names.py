"""Finds a field by its name, however people spell it."""

import functools
import re
from collections.abc import Iterable, Sequence

_LONGEST_NAME = 1000  # Any row may be tried as a header, and a longer cell is a text.


@functools.lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """`Sentence 1`, `sentence_1` and `sentence1` are one name."""
    return re.sub(r"[\W_]", "", name).casefold() or name


def words_in(name: str) -> list[str]:
    """`email_subject`, `Email subject 2` and `emailSubject` have the same two."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def find_name(wanted: Iterable[str], names: Sequence[str]) -> str:
    """The first of the wanted names that is there, or an empty string."""
    spelled = _by_plain_name(tuple(names))
    found = ((name, spelled.get(plain_name(name))) for name in wanted if name)
    return next((name if name in own else own[0] for name, own in found if own), "")


@functools.lru_cache(maxsize=16)
def _by_plain_name(names: tuple[str, ...]) -> dict[str, list[str]]:
    spelled: dict[str, list[str]] = {}
    for name in names:
        if len(name) <= _LONGEST_NAME:
            spelled.setdefault(plain_name(name), []).append(name)
    return spelled
