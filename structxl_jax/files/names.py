"""Names in users' data: finds a field however it is spelled, and names the classes that are numbered."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

# Given a column's class names, whether they should replace its class numbers.
NameChoice = Callable[[Sequence[str]], bool]

_LONGEST_NAME = 1000  # Any row may be tried as a header, and a longer cell is not a name.


@functools.lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """`Sentence 1`, `sentence_1` and `sentence1` are one name."""
    return re.sub(r"[\W_]", "", name).casefold() or name


def words_in(name: str) -> list[str]:
    """`email_subject`, `Email subject 2` and `emailSubject` all give ["email", "subject"]."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def find_name(wanted: Iterable[str], names: Sequence[str]) -> str:
    """The first wanted name that is among `names`, as it is spelled there. Empty if there is none."""
    spelled = _by_plain_name(tuple(names))
    for name in filter(None, wanted):
        if spellings := spelled.get(plain_name(name)):
            return name if name in spellings else spellings[0]
    return ""


@functools.lru_cache(maxsize=16)
def _by_plain_name(names: tuple[str, ...]) -> dict[str, list[str]]:
    spelled: dict[str, list[str]] = {}
    for name in names:
        if len(name) <= _LONGEST_NAME:
            spelled.setdefault(plain_name(name), []).append(name)
    return spelled


def class_names(features: Mapping[str, Any], wanted: NameChoice) -> dict[str, Sequence[str]]:
    """The names of each ClassLabel column, from the features of Hugging Face or TFDS, or their JSON."""
    found = {column: _names(feature) for column, feature in features.items()}
    return {column: names for column, names in found.items() if names and wanted(names)}


def with_names(record: Mapping[str, Any], names: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """The record with class names in the place of class numbers."""
    return {key: _named(value, names[key]) if key in names else value for key, value in record.items()}


def _names(feature: Any) -> Sequence[str]:
    if isinstance(feature, list):
        return _names(feature[0]) if feature else ()
    names, inner = (
        feature.get(part) if isinstance(feature, dict) else getattr(feature, part, None)
        for part in ("names", "feature")
    )
    return names if isinstance(names, list | tuple) else () if inner is None else _names(inner)


def _named(value: Any, names: Sequence[str]) -> Any:
    """-1 stands for no label."""
    if isinstance(value, list):
        return [_named(item, names) for item in value]
    if not isinstance(value, int) or value >= len(names):
        return value
    return names[value] if value >= 0 else None
