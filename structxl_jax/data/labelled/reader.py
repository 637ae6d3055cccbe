"""Turns records into examples."""

import itertools
import json
import logging
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from structxl_jax.data.labelled.benchmarks import BENCHMARKS
from structxl_jax.data.labelled.columns import ColumnFinder, Columns, find_name
from structxl_jax.data.labelled.examples import Answer, Example, Examples
from structxl_jax.data.labelled.records import Reading, Record, read_records
from structxl_jax.errors import InputError
from structxl_jax.text.corpus.fields import as_unicode

logger = logging.getLogger(__name__)

_LINE_BREAK = re.compile(r"<br ?/?>")


def read_examples(name: str, finder: ColumnFinder, labelled: bool) -> Examples:
    benchmark = finder.benchmark
    reading = Reading(
        finder.known_cells,
        finder.data.encoding,
        benchmark.unquoted,
        finder.takes_numbers,
        class_names=not benchmark.labels,
        texts_in_files=benchmark.kind == "classification",
    )
    examples = to_examples(name, read_records(name, reading), finder, labelled)
    if not examples.rows:
        raise InputError(f"{name} holds no examples. Give a file with a row for each.")
    columns = ", ".join(examples.text_columns) + (f"; label {examples.label_column}" if labelled else "")
    logger.info("Read %s examples from %s (text %s).", f"{len(examples.rows):,}", name, columns)
    if empty := [row for row in examples.rows if not any(row.texts)]:
        logger.warning(
            "%s has no text, and is an example all the same (%d in all).", empty[0].place, len(empty)
        )
    return examples


def to_examples(name: str, records: Iterable[Record], finder: ColumnFinder, labelled: bool) -> Examples:
    benchmark, columns = finder.benchmark, Columns((), "", "", "")
    rows: list[Example] = []
    queries: dict[str, str] = {}
    if benchmark.kind in ("span", "choice"):
        records = itertools.chain.from_iterable(map(_flattened, records))
    for record in records:
        if not rows:
            columns = finder(list(record.fields), record.place, labelled)
            if benchmark.kind in ("span", "choice", "ranking") and len(columns.texts) != 2:
                pair = "query,candidate" if benchmark.kind == "ranking" else "passage,question"
                raise InputError(f"config: data.text_columns must name two columns for this task: {pair}.")
        example = _example(record, columns, len(rows), finder)
        if benchmark.kind == "ranking" and not columns.query_id:
            example = example._replace(group=queries.setdefault(example.texts[0], str(len(queries))))
        rows.append(example)
    agreed = [row for row in rows if row.label not in benchmark.no_label]
    if len(agreed) < len(rows):
        logger.info("%s: %d rows have no majority label, and are left out.", name, len(rows) - len(agreed))
    return Examples(name, agreed, *columns)


def _flattened(record: Record) -> Iterator[Record]:
    """SQuAD and RACE hold many questions in one record."""
    fields = record.fields
    try:
        if "paragraphs" in fields:
            for paragraph in fields["paragraphs"]:
                for asked in paragraph["qas"]:
                    place = f"{record.place}, question {asked['id']}"
                    yield Record(place, {"context": paragraph["context"], **asked})
        elif "questions" in fields and "options" in fields:
            name = _text(fields.get("id") or fields.get("example_id") or PurePath(record.place).name, record)
            for index, question in enumerate(fields["questions"]):
                asked = {"id": f"{name}-{index}", "question": question, "options": fields["options"][index]}
                asked |= {"answer": fields["answers"][index]} if fields.get("answers") else {}
                yield Record(f"{record.place}, question {index + 1}", {"article": fields["article"], **asked})
        else:
            yield record
    except (KeyError, IndexError, TypeError) as error:
        raise InputError(
            f"{record.place}: not in SQuAD's or RACE's layout ({type(error).__name__}: {error}). Correct it."
        ) from error


def _example(record: Record, columns: Columns, index: int, finder: ColumnFinder) -> Example:
    kind = finder.benchmark.kind
    texts = tuple(_text(_field(record, column), record) for column in columns.texts)
    if kind != "span":  # an answer's place is counted in the passage as it stands
        texts = tuple(text.strip() for text in texts)
    if finder.benchmark is BENCHMARKS["imdb"]:
        texts = tuple(_LINE_BREAK.sub(" ", text) for text in texts)
    own_id = _field(record, columns.id) if columns.id else index
    own_id = own_id if isinstance(own_id, int) else _text(own_id, record).strip()
    group = _text(_field(record, columns.query_id), record).strip() if columns.query_id else ""
    if kind == "choice":
        texts += _options(record)
        group = next((level for level in ("middle", "high") if str(own_id).startswith(level)), "")
    label: Any = None
    if columns.label:
        value = _field(record, columns.label)
        label = _answers(value, texts[0], record) if kind == "span" else as_label(value, record)
    return Example(record.place, own_id, texts, label, group)


def _field(record: Record, name: str) -> Any:
    if name not in record.fields and not (name := find_name([wanted := name], list(record.fields))):
        raise InputError(f'{record.place}: "{wanted}" is missing. Fill it in, or remove the row.')
    return record.fields[name]


def _text(value: Any, record: Record) -> str:
    if isinstance(value, list | Mapping):
        raise InputError(f"{record.place}: {value!r:.40} stands where text belongs. Give a string.")
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    is_empty = value is None or (isinstance(value, float) and math.isnan(value))
    return "" if is_empty else as_unicode(str(value))


def as_label(value: Any, record: Record) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not (label := json.dumps(value) if isinstance(value, bool) else _text(value, record).strip()):
        raise InputError(f"{record.place}: the label is empty. Fill it in, or remove the row.")
    return unicodedata.normalize("NFC", label)


def _options(record: Record) -> tuple[str, ...]:
    options = _field(record, find_name(["options", "choices"], list(record.fields)) or "options")
    if not isinstance(options, list | tuple) or not 2 <= len(options) <= 26:
        raise InputError(f"{record.place}: the options are {options!r:.40}. Give a list of 2 to 26 strings.")
    return tuple(_text(option, record) for option in options)


def _answers(value: Any, passage: str, record: Record) -> tuple[Answer, ...]:
    """From SQuAD's list of answers, TFDS's lists of their fields, or one answer's text."""
    own_start = record.fields.get(find_name(["answer_start"], list(record.fields))) or 0
    listed: Sequence[Any] = value if isinstance(value, list) else [{"text": value, "answer_start": own_start}]
    try:
        if isinstance(value, Mapping):
            starts = value.get("answer_start") or [0] * len(value["text"])
            listed = [{"text": t, "answer_start": s} for t, s in zip(value["text"], starts, strict=True)]
        given = [
            (a["text"], int(float(a.get("answer_start", 0)))) if isinstance(a, Mapping) else (a, 0)
            for a in listed
        ]
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f'{record.place}: unreadable answers. Give a list of {{"text": ..., "answer_start": ...}}.'
        ) from error
    return tuple(
        _located(text, start, passage) for raw, start in given if (text := _text(raw, record)).strip()
    )


def _located(text: str, start: int, passage: str) -> Answer:
    """Annotation tools often count a character or two differently, so the nearest occurrence is taken."""
    found = (match.start() for match in re.finditer(f"(?={re.escape(text)})", passage))
    if start < 0 or not passage.startswith(text, start):
        start = min(found, key=lambda place: abs(place - start), default=-1)
    return Answer(text, start)
