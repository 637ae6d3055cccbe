"""The columns of a record that hold right and wrong passages, and the passages in their cells."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from structxl_jax.data.labelled.cells import group_in
from structxl_jax.data.labelled.records import Record
from structxl_jax.data.labelled.schema import Names, as_text, field
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name, plain_name, words_in

_BODIES = ("text", "passage", "content", "contents", "body", "document", "doc", "passage_text")
_NOUN = "(?:(?:passage|ctx|context|doc|document|text|sentence|answer|example|sample)s?)"
_POSITIVE = re.compile(rf"pos(?:itives?)?{_NOUN}?(\d{{0,9}})")
_NEGATIVE = re.compile(
    rf"(?:{_NOUN}?(?:hard|easy|random|mined|bm25)?neg(?:s|atives?)?{_NOUN}?"
    rf"|(?:wrong|incorrect|irrelevant){_NOUN})(\d{{0,9}})"
)
_SOUNDS_NEGATIVE = re.compile(
    r"neg(s|atives?)?\b|wrong|incorrect|(ir|non ?|not )relevant|distractor|rejected|\bbad\b|contradiction"
)
_ABOUT_PASSAGES = re.compile(r"(ids?|idx|index|indices|scores?|ranks?|sources?|types?)\d*$")
_PRINTED_LIST = re.compile(r"""\s*\[\s*((['"{]|np\.).*(['"})]|None|null|nan)\s*,?\s*)?\]\s*""", re.DOTALL)
_PRINTED_GROUP = re.compile(r"""\s*[({]\s*['"].*['"]\s*,?\s*[)}]\s*""", re.DOTALL)
_NO_PASSAGE = ("", "nan", "NaN", "NULL", "null", "None", "N/A")  # as programs write an empty cell


@functools.lru_cache(256)
def positive_columns(names: Names) -> Names:
    return _columns(_POSITIVE, names)


@functools.lru_cache(256)
def negative_columns(names: Names) -> Names:
    return _columns(_NEGATIVE, names)


def _columns(pattern: re.Pattern[str], names: Names) -> Names:
    """Hard ones first and then by number, in whatever order the file has them."""
    found = {name: match for name in names if (match := pattern.fullmatch(plain_name(name)))}
    order = {name: ("hard" not in own[0], int(own[1] or -1), own[0]) for name, own in found.items()}
    return tuple(sorted(order, key=order.__getitem__))


def has_negatives(name: str, cells: Sequence[Any]) -> bool:
    """Whether a column seems to, by a word of its name and by holding words."""
    is_named = _SOUNDS_NEGATIVE.search(" ".join(words_in(name))) and not _ABOUT_PASSAGES.search(
        plain_name(name)
    )
    return bool(is_named) and any(re.search(r"[^\W\d]", str(cell)) for cell in cells)


def passages_in(cell: Any, record: Record) -> list[str]:
    """A text, an object with a text and perhaps a title, or a list of these, which a table may spell out."""
    if isinstance(cell, str) and _PRINTED_LIST.fullmatch(cell) and isinstance(cell := group_in(cell), str):
        raise InputError(f"{record.place}: {cell!r:.40} is a list that cannot be read. Write it as JSON.")
    if isinstance(cell, str) and _PRINTED_GROUP.fullmatch(cell) and isinstance(group_in(cell), list):
        cell = group_in(cell)
    if isinstance(cell, list):
        texts = [own for item in cell for own in _passages_of_item(item, record)]
    else:
        texts = _passages_of_item(cell, record)
    return [text for text in texts if text.strip() not in _NO_PASSAGE]


def _passages_of_item(item: Any, record: Record) -> list[str]:
    if isinstance(item, list):
        return passages_in(item, record)
    if not isinstance(item, Mapping):
        return [as_text(item, record)]
    if not (body := find_name(_BODIES, list(item))):
        raise InputError(f'{record.place}: the passage {item!r:.40} has no "text". Give it one.')
    title = field(Record(record.place, item), "title", optional=True)
    return [" ".join(as_text(part, record) for part in (title, item[body])).strip()]


def titled(passage: str, cells: Sequence[Any], record: Record) -> str:
    """In a record of query, title and text, the title goes before the text, as it does in a corpus."""
    title, body = _title_and_body(tuple(record.fields))
    if title and body and record.fields[body] is cells[1] and record.fields[title] is not cells[0]:
        return f"{as_text(record.fields[title], record)} {passage}".strip()
    return passage


@functools.lru_cache(256)
def _title_and_body(names: Names) -> tuple[str, str]:
    return find_name(["title"], names), find_name(_BODIES, names)
