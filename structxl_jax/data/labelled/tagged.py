"""Reads words with a tag each, or character spans as annotation tools save them.

An example's label is a tuple: of tags, one a word, or of entities in characters.
"""

import collections
import dataclasses
import functools
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from structxl_jax.config.schema import LabelledDataConfig
from structxl_jax.data.labelled.annotation_tools import is_accepted, listed_spans
from structxl_jax.data.labelled.cells import list_in
from structxl_jax.data.labelled.conll import conll_records
from structxl_jax.data.labelled.entities import (
    ENTITIES,
    PARTS_OF_SPEECH,
    SPAN_COLUMNS,
    TAG_COLUMNS,
    WORD_COLUMNS,
    Entity,
    PlainTags,
    entities_in,
    words_of,
)
from structxl_jax.data.labelled.examples import Example, Examples
from structxl_jax.data.labelled.records import Reading, Record, read_records
from structxl_jax.data.labelled.schema import SINGLE_TEXTS, as_label, as_text, field, leave_out
from structxl_jax.data.labelled.spans import has_spans, read_spans, with_settled_spans
from structxl_jax.data.labelled.tag_schemes import (
    label_names,
    marks_entities,
    usual_spellings,
    with_known_scheme,
)
from structxl_jax.data.labelled.word_rows import in_sentences
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name

TEXT_COLUMNS = tuple((name,) for name in (*WORD_COLUMNS, *SINGLE_TEXTS, "data", "word", "token"))
LABEL_COLUMNS = (*TAG_COLUMNS[: -len(PARTS_OF_SPEECH)], *SPAN_COLUMNS, *PARTS_OF_SPEECH, "tag")
_LIST_OF_WORDS = re.compile(r"""\s*\[\s*['"]""")
_FEWEST_FOR_A_GUESS = 20  # words


def tagged_records(
    name: str, reading: Reading, data: LabelledDataConfig, model_tags: Collection[str]
) -> Iterable[Record]:
    """A record a sentence. In a file that needs no labels, `model_tags` tell CoNLL columns from raw text."""
    known = None if reading.labelled else {*model_tags, *label_names(data)}
    custom_format = functools.partial(conll_records, known_tags=known)
    return in_sentences(read_records(name, dataclasses.replace(reading, custom_format=custom_format)), data)


def holds_unread_spans(name: str, cells: Sequence[Any]) -> bool:
    """Most sets have several layers of tags, but spans under an unusual name would be read as no entity."""
    return not find_name([name], (*LABEL_COLUMNS, "predictions")) and any(map(_marks_spans, cells))


def entities_outrank(cells: Sequence[Any], label_cells: Sequence[Any]) -> bool:
    """Whether an unread column marks entities, while the chosen one has parts of speech."""
    tags, chosen = (
        [tag for cell in map(list_in, column) if isinstance(cell, list) for tag in cell if type(tag) is str]
        for column in (cells, label_cells)
    )
    return bool(chosen) and marks_entities(tags) and not marks_entities(chosen)


def with_text(plain: Example, cells: Sequence[Any], record: Record) -> Example:
    if len(cells) > 1:
        raise InputError("config: data.text_columns must name one column for this task.")
    (cell,), names = cells, list(record.fields)
    is_listed = bool(name := find_name(WORD_COLUMNS, names)) and record.fields[name] is cell
    if isinstance(cell, str) and (_LIST_OF_WORDS.match(cell) or (is_listed and cell.strip() == "[]")):
        cell = list_in(cell)
    if isinstance(cell, list) or (is_listed and _is_missing(cell)):
        return _with_words(plain, cell, record)
    text, tags = as_text(cell, record), list_in(record.fields.get(find_name(LABEL_COLUMNS, names)))
    tags = tags.split() if isinstance(tags, str) else tags
    words = [word.span() for word in re.finditer(r"\S+", text)]
    # A text with a tag for each of its words is predicted as it is scored.
    is_split = isinstance(tags, list) and not has_spans(tags) and len(tags) == len(words) > 1
    return plain._replace(texts=(text,), word_W2=np.array(words, np.int32) if is_split else words_of(text))


def with_marks(plain: Example, record: Record, label_column: str, data: LabelledDataConfig) -> Example:
    if not label_column:
        return plain
    if not is_accepted(record.fields):
        raise InputError(f"{record.place}: it has no accepted annotation. Annotate it, or remove it.")
    # The tools leave out the spans of a text that has none.
    is_left_out = ENTITIES in record.fields and not find_name([label_column], list(record.fields))
    given = marks_in(field(record, ENTITIES if is_left_out else label_column), record)
    if given and not has_spans(given) and not plain.has_words:
        plain = _with_words(plain, plain.texts[0].split(), record)
    return marked(plain, given, record, data)


def marked(example: Example, given: list[Any], record: Record, data: LabelledDataConfig) -> Example:
    """With these spans, or with a tag for each of its words."""
    if has_spans(given) or not (given or example.has_words):
        return example._replace(label=read_spans(given, example, record, data))
    if not given and record.fields.get(find_name(SPAN_COLUMNS[:3], list(record.fields))) in ([], "[]"):
        return example._replace(label=())
    if len(given) != len(example.word_W2):
        raise InputError(
            f"{record.place}: {len(example.word_W2)} words and {len(given)} tags. Give each word one tag."
        )
    return example._replace(label=tuple(as_label(tag, record) for tag in given))


def checked_tags(examples: Examples, data: LabelledDataConfig) -> Examples:
    _require_sentences(examples, data.id_column)
    rows = settled(examples.rows, data)
    if any(example.label and isinstance(example.label[0], str) for example in rows):
        lacking = {
            id(example): example
            for example in rows
            if example.label == () and len(example.word_W2) and not example.has_words
        }
        if lacking:
            place = next(iter(lacking.values())).place
            leave_out(f"{place}: it has words and no tags. Give each word one.", len(lacking), data)
            rows = [row for row in rows if id(row) not in lacking]
    if data.tag_scheme == "auto":
        _require_more_words_than_tags(rows)
    if not any(map(entities_in, rows)):
        raise InputError(f"{examples.name}: no word has a tag. Name their column in data.label_column.")
    return examples._replace(rows=rows)


def settled(
    examples: Sequence[Example], data: LabelledDataConfig, gold: Sequence[Example] = ()
) -> list[Example]:
    """With spans in characters, tags in a known scheme, and one spelling for each type."""
    examples = with_known_scheme(with_settled_spans(examples, data), data, gold)
    counts = collections.Counter(
        entity.label for example in examples for entity in example.label if isinstance(entity, Entity)
    )
    names = label_names(data) if all(map(str.isdecimal, counts)) else {}
    types = {label: names.get(label, usual) for label, usual in usual_spellings(counts).items()}
    return [
        example._replace(
            label=tuple(dict.fromkeys(entity._replace(label=types[entity.label]) for entity in example.label))
        )
        if example.label and isinstance(example.label[0], Entity)
        else example
        for example in examples
    ]


def marks_in(cell: Any, record: Record) -> list[Any]:
    """A cell's spans or tags."""
    given = listed_spans(cell)
    return given if isinstance(given, list) else as_text(given, record).split()


def _marks_spans(cell: Any) -> bool:
    spans = list_in(cell)
    if not has_spans(spans):
        return False
    first = spans[0]
    if isinstance(first, dict):
        return "start" in first and ("label" in first or "labels" in first)
    return list(map(type, first)) == [int, int, str]


def _is_missing(cell: Any) -> bool:
    return cell is None or cell != cell


def _with_words(plain: Example, listed: Any, record: Record) -> Example:
    if not isinstance(listed, list) or any(map(_is_missing, listed)):
        raise InputError(f"{record.place}: its words, or one of them, are missing. Give a list of strings.")
    words = [as_text(word, record) for word in listed]
    ends = np.cumsum([len(word) + 1 for word in words], dtype=np.int32) - 1
    word_W2 = np.stack([ends - np.array([len(word) for word in words], np.int32), ends], axis=1)
    return plain._replace(texts=(" ".join(words),), word_W2=word_W2, has_words=True)


def _require_sentences(examples: Examples, id_column: str) -> None:
    rows = examples.rows
    if (
        len(rows) > 1
        and not id_column
        and all(example.has_words and len(example.word_W2) == 1 for example in rows)
    ):
        raise InputError(
            f"{rows[0].place}: each example is one word, and nothing shows where a sentence ends. Add a "
            "column sentence_id, or name the one that tells them apart with --config.data.id_column=NAME."
        )


def _require_more_words_than_tags(examples: Sequence[Example]) -> None:
    plain = [example for example in examples if isinstance(example.label, PlainTags)]
    words, tags = (
        [word for example in plain for word in example.word_texts],
        [tag for example in plain for tag in example.label],
    )
    if plain and (words == tags or (len(words) >= _FEWEST_FOR_A_GUESS and len(set(tags)) > len(set(words)))):
        raise InputError(
            f"{plain[0].place}: the tags ({', '.join(tags[:3]):.60}) look like words. Name the columns with "
            "--config.data.text_columns and --config.data.label_column, or pass "
            "--config.data.tag_scheme=plain if they are meant so."
        )
