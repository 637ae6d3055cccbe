"""A table with a word a row, whose sentences are told apart by an id."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from structxl_jax.config.schema import LabelledDataConfig
from structxl_jax.data.labelled.entities import (
    DOCUMENT_HEADERS,
    SENTENCE_HEADERS,
    SENTENCE_ID,
    TAG_HEADERS,
    TAGS,
    WORD_HEADERS,
    WORDS,
)
from structxl_jax.data.labelled.records import Record
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name
from structxl_jax.files.records import TableRow

MAX_SENTENCE_WORDS = 100_000
MAX_SENTENCE_CHARACTERS = 1 << 23
TOO_LONG = (
    f"the sentence that starts here is longer than the limit of {MAX_SENTENCE_WORDS:,} words or "
    f"{MAX_SENTENCE_CHARACTERS:,} characters"
)
_SAMPLE_ROWS = 200
_LIST = re.compile(r"\s*\[.+\]\s*", re.DOTALL)


def in_sentences(records: Iterable[Record], data: LabelledDataConfig) -> Iterator[Record]:
    """Joins each sentence's rows into one record. Records of any other layout pass as they are."""
    rest, sample = iter(records), []
    for record in itertools.islice(rest, _SAMPLE_ROWS):
        sample.append(record)
        if sum(len(str(cell)) for cell in record.fields.values()) > 10_000:  # which is no word's row
            break
    names = list(dict.fromkeys(name for record in sample for name in record.fields))
    word = find_name([data.text_columns] if data.text_columns else (*WORD_HEADERS, "text"), names)
    ids = _id_columns(sample, names, word, data) if word and _has_a_word_each(sample, word) else []
    yield from _sentences(itertools.chain(sample, rest), word, ids) if ids else itertools.chain(sample, rest)


def _has_a_word_each(sample: Sequence[Record], word: str) -> bool:
    """A few words may have a space in them, as `New York` does."""
    cells = [record.fields.get(word) for record in sample]
    if any(isinstance(cell, list | dict) or re.match(r"""\s*\[['"].+\]""", str(cell)) for cell in cells):
        return False
    marks = [
        record.fields.get(find_name((*TAG_HEADERS, "entities", "spans"), list(record.fields)))
        for record in sample
    ]
    if any(isinstance(cell, list) or _LIST.fullmatch(str(cell)) for cell in marks):
        return False
    several = [len(str(cell).split()) > 1 for cell in cells]
    has_several_tags = any(
        is_phrase and len(str(mark).split()) > 1 for is_phrase, mark in zip(several, marks, strict=True)
    )
    return 3 * sum(several) <= len(cells) and not has_several_tags


def _id_columns(
    sample: Sequence[Record], names: Sequence[str], word: str, data: LabelledDataConfig
) -> list[str]:
    """Sentences may be numbered anew in each document. A column `id` may as well number the words."""
    names = [name for name in names if name != word]
    named_as_words = bool(find_name([word], WORD_HEADERS))
    sentence = find_name([data.id_column] if data.id_column else SENTENCE_HEADERS, names)
    document = find_name(DOCUMENT_HEADERS, names)

    def repeats(name: str) -> bool:
        cells = [_id(record.fields.get(name)) for record in sample]
        return bool(name) and any(later in ("", first) for first, later in itertools.pairwise(cells))

    if sentence and (named_as_words or repeats(sentence)):
        return [name for name in dict.fromkeys([document, sentence]) if name]
    others = [document, find_name(["id"], names)] if named_as_words else []
    return [name for name in others if repeats(name)]


def _id(cell: Any) -> str:
    """pandas makes floats of a column of numbers that has gaps."""
    return "" if cell is None or cell != cell else re.sub(r"^(\d+)\.0$", r"\1", str(cell).strip())


def _trimmed(cell: Any) -> Any:
    return cell.strip(" ") if isinstance(cell, str) else cell


def _sentences(records: Iterable[Record], word: str, ids: Sequence[str]) -> Iterator[Record]:
    key, seen = ("",) * len(ids), set()

    def key_of(record: Record) -> tuple[str, ...]:
        """An empty id is that of the row above."""
        nonlocal key
        key = tuple(_id(record.fields.get(name)) or above for name, above in zip(ids, key, strict=True))
        return key

    for sentence, group in itertools.groupby(records, key_of):
        rows = list(itertools.islice(group, MAX_SENTENCE_WORDS + 1))
        if len(rows) > MAX_SENTENCE_WORDS:
            raise InputError(f'{rows[0].place}: {TOO_LONG}. Give each sentence its own "{ids[-1]}".')
        if sentence in seen:
            raise InputError(
                f'{rows[0].place}: the sentence "{sentence[-1]:.40}" goes on after another. Keep its words '
                "together under an id of its own, or name that column with --config.data.id_column=NAME."
            )
        seen.add(sentence)
        names = [
            name for name in dict.fromkeys(name for row in rows for name in row.fields) if name not in ids
        ]
        columns = {name: [_trimmed(row.fields.get(name)) for row in rows] for name in names}
        usual = {WORDS: columns.get(word, [None]), SENTENCE_ID: "/".join(sentence)}
        if tag := find_name(TAG_HEADERS, names):
            usual[TAGS] = columns[tag]
            if types := find_name(["ent_type"], names):  # spaCy has a column for each half of a tag
                halves = zip(columns[tag], columns[types], strict=True)
                usual[TAGS] = [
                    f"{place}-{label}" if place in ("B", "I") and label else place for place, label in halves
                ]
        columns.pop("id", None)  # the words' own numbers
        yield Record(rows[0].place, TableRow(dict.fromkeys(ids, usual[SENTENCE_ID]) | columns | usual))
