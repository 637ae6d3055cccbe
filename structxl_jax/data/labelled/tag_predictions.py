"""Reads a file of predicted tags or spans, in any form that a tagged set may have."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from structxl_jax.config.schema import LabelledDataConfig
from structxl_jax.data.labelled.annotation_tools import annotated_texts
from structxl_jax.data.labelled.cells import list_in
from structxl_jax.data.labelled.conll import as_cell, conll_records
from structxl_jax.data.labelled.entities import (
    ENTITIES,
    SPAN_COLUMNS,
    TAG_HEADERS,
    TAGS,
    WORD_COLUMNS,
    WORD_HEADERS,
    WORDS,
)
from structxl_jax.data.labelled.examples import Example, Examples
from structxl_jax.data.labelled.prediction_files import OTHER_TEXT, matched
from structxl_jax.data.labelled.records import Reading, Record, read_records
from structxl_jax.data.labelled.schema import as_text
from structxl_jax.data.labelled.spans import has_spans
from structxl_jax.data.labelled.tag_schemes import marks_entities
from structxl_jax.data.labelled.tagged import LABEL_COLUMNS, marked, marks_in, settled
from structxl_jax.data.labelled.word_rows import in_sentences
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name, plain_name
from structxl_jax.files.spreadsheets import unguarded

_PREDICTED = re.compile(r"y?pred(s|iction.*|icted.*|.*(tag|label|ner|ent).*)?|guess.*")
_USUAL = (ENTITIES, *LABEL_COLUMNS)
_SAME_DATA = "Predict the same data that is scored, in its order"


def read_tagged_predictions(name: str, examples: Examples, data: LabelledDataConfig) -> list[Example]:
    """The examples with their predictions for labels."""
    rows, records = list(examples.rows), list(_records(name))
    worded = [example for example in rows if len(example.word_W2)]
    if records and len(records) == len(worded) and "id" not in records[0].fields:
        rows = worded  # Columns cannot show a text that has no words.
    keyed = [Record(record.place, _id_of(record) | {"record": record}) for record in records]
    found = matched(keyed, examples._replace(rows=rows), name)
    predicted = {
        id(row): _predicted(row, record.fields["record"], data)
        for row, record in zip(rows, found, strict=True)
    }
    said_rows = [predicted.get(id(example), example._replace(label=())) for example in examples.rows]
    if len(kept := settled(said_rows, data, examples.rows)) < len(said_rows):
        raise InputError(f"{name}: a prediction cannot be left out. Correct its spans.")
    return kept


def _records(name: str) -> Iterator[Record]:
    reading = Reading(lambda cells: 2 * bool(_marks_column(cells)), custom_format=conll_records)
    for record in in_sentences(read_records(name, reading), LabelledDataConfig()):
        each = [record.fields] if _is_ours(record) else annotated_texts(record.fields, is_predicted=True)
        yield from (Record(record.place, fields) for fields in each)


def _is_ours(record: Record) -> bool:
    """Its other fields are the input's, whatever they are called."""
    return list(record.fields)[:3] == ["id", ENTITIES, TAGS]


def _id_of(record: Record) -> dict[str, Any]:
    return {"id": unguarded(record.fields["id"])} if "id" in record.fields else {}


def _marks_column(names: Sequence[str]) -> str:
    """A file may have the right tags beside the predicted ones."""
    predicted = (name for name in names if _PREDICTED.fullmatch(plain_name(name)))
    return next(predicted, "") or find_name(_USUAL, names)


def _predicted(example: Example, record: Record, data: LabelledDataConfig) -> Example:
    fields, names, place = record.fields, list(record.fields), example.place
    words = list_in(fields.get(find_name(WORD_COLUMNS, names)))
    words = [as_text(word, record) for word in words] if isinstance(words, list) else None
    if _is_ours(record):
        column = TAGS if example.has_words and words and WORDS in fields else ENTITIES
    elif "1" in fields and "2" not in fields and words:  # one column, of tags
        column, words = "1", None
    else:
        column = _marks_column(names)
        _require_no_rival(record, column)
    given, example = marks_in(fields[column], record), example._replace(place=record.place)
    if has_spans(given) or not given:
        text = fields.get("text")
        if not _is_ours(record) and isinstance(text, str) and text.rstrip() != example.texts[0].rstrip():
            raise InputError(f'{record.place}: its text is not "{example.texts[0]:.40}". {_SAME_DATA}.')
        spans = [item for item in given if isinstance(item, dict)] if _is_ours(record) else []
        if any(span.get("text", "") not in example.texts[0] for span in spans):
            raise InputError(f"{record.place}: {OTHER_TEXT.format(place)}")
        if not given and find_name([column], (*SPAN_COLUMNS[:3], "prediction")):
            return example._replace(label=())
    elif words:
        example = _with_their_words(example, words)
    elif len(given) != len(example.word_W2) and not example.has_words:
        example = _with_their_words(example, example.texts[0].split())
    return marked(example, given, record, data)


def _require_no_rival(record: Record, column: str) -> None:
    """Tags under a usual name may be the right ones, with the predicted ones under an unknown name."""

    def is_rival(name: str, cell: Any) -> bool:
        is_other = not name.isdecimal() and not find_name([name], (*_USUAL, *TAG_HEADERS, "chunk_tags"))
        tags = list_in(cell) if is_other else None
        if not (isinstance(tags, list) and all(isinstance(tag, str) for tag in tags)):
            return False
        return marks_entities(tags) and tags != list_in(record.fields[column])

    if not column:
        raise InputError(
            f'{record.place}: no column is known to hold the predictions. Name it "prediction", or keep only '
            "the words and their predicted tags."
        )
    others = {name: cell for name, cell in record.fields.items() if not find_name([name], WORD_HEADERS)}
    if not _PREDICTED.fullmatch(plain_name(column)) and any(itertools.starmap(is_rival, others.items())):
        rival = next(name for name, cell in others.items() if is_rival(name, cell))
        raise InputError(
            f'{record.place}: "{column}" and "{rival:.40}" both hold tags. Name one "prediction".'
        )


def _with_their_words(example: Example, words: Sequence[str]) -> Example:
    """A tagger may cut the text otherwise. Or it may respell a few words, as `<unk>` or `-LRB-`."""
    text, places, end = example.texts[0], [], 0
    ours = [as_cell(word) for word in example.word_texts]
    if ours == [as_cell(word) for word in words]:
        return example
    written = re.sub(r"\S+", lambda word: as_cell(word[0])[-len(word[0]) :], text)
    for word in map(as_cell, words):
        start = written.find(word, end)
        if start < 0 or text[end:start].strip():
            break
        places.append((start, end := start + len(word)))
    if len(places) == len(words) and not text[end:].strip():
        return example._replace(word_W2=np.array(places, np.int32))
    other = sum(spelled.lower() != word.lower() for spelled, word in zip(ours, words, strict=False))
    if len(ours) != len(words) or other > max(1, len(words) // 2):
        raise InputError(
            f'{example.place}: its {len(words)} words ("{" ".join(words):.40}") are not the data\'s '
            f'{len(ours)} ("{text:.40}"). {_SAME_DATA}, or leave the words out.'
        )
    return example
