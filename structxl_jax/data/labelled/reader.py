"""Turns a file's records into examples, or into plain documents."""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator

from structxl_jax.config.schema import LabelledDataConfig
from structxl_jax.data.labelled.benchmarks import benchmark_named
from structxl_jax.data.labelled.columns import ColumnFinder, Columns
from structxl_jax.data.labelled.examples import Example, Examples
from structxl_jax.data.labelled.field_names import surveyed
from structxl_jax.data.labelled.in_memory import InMemory, plain_fields
from structxl_jax.data.labelled.records import Reading, Record, ShardedFiles, config_flag
from structxl_jax.data.labelled.schema import SINGLE_TEXTS, TITLED, Schema, as_text, field, leave_out
from structxl_jax.errors import InputError, plural
from structxl_jax.files.faults import command_flag
from structxl_jax.files.names import plain_name

logger = logging.getLogger(__name__)

_BLOCK_CHARACTERS = 1 << 20
_IGNORED = "\0"  # the field that takes ignored columns to an output that keeps them; no file holds a NUL
_DOCUMENTS_AT_A_TIME = 1024


def read_examples(name: str, finder: ColumnFinder, labelled: bool) -> Examples:
    (examples,) = read_blocks(name, finder, labelled, None)
    return finder.schema.checked(examples) if labelled else examples


def read_blocks(name: str, finder: ColumnFinder, labelled: bool, size: int | None) -> Iterator[Examples]:
    """At most so many examples at a time, and fewer of long ones; or all at once."""
    benchmark = finder.benchmark
    reading = Reading(
        finder.header_score,
        finder.data.encoding,
        benchmark.unquoted,
        finder.takes_numbers,
        class_names=finder.wants_names,
        texts_in_files=benchmark.class_folders,
        skip=finder.data.skip_bad_records if labelled else None,
        labelled=labelled,
        format=finder.data.format,
        flag=finder.flag,
    )
    count, empty, first_empty = 0, 0, ""
    records = finder.schema.records(name, reading)
    for block in _blocks(name, records, finder, labelled, size, isinstance(name, InMemory)):
        places = [example.place for example in block.rows if finder.schema.lacks_text(example)]
        count, empty = count + len(block.rows), empty + len(places)
        first_empty = first_empty or "".join(places[:1])
        yield block
    if not count:
        raise InputError(f"{name} holds no examples. Give a file with a row for each.")
    texts = ", ".join(f'"{column}"' for column in block.text_columns)
    if labelled and empty == count and not any(any(example.texts) for example in block.rows):
        raise InputError(
            f"{name}: every cell of {texts} is empty. Name the text with {finder.flag('text_columns')}NAME."
        )
    labels = ", ".join(f'"{column}"' for column in block.label_column.split("\t"))
    labels = f", labels from {labels}" * bool(block.label_column)
    logger.info("Read %s from %s: texts from %s%s.", plural(count, "example"), name, texts, labels)
    if empty:
        logger.warning("%s lacks a text, and is an example all the same (%d in all).", first_empty, empty)


def to_examples(name: str, records: Iterable[Record], finder: ColumnFinder, labelled: bool) -> Examples:
    plain = (Record(place, plain_fields(fields)) for place, fields in records)
    return next(_blocks(name, plain, finder, labelled, None, True), Examples(name, [], (), ""))


def _blocks(
    name: str, records: Iterable[Record], finder: ColumnFinder, labelled: bool, size: int | None, held: bool
) -> Iterator[Examples]:
    ignored = {
        plain_name(column.strip()) for column in finder.data.ignore_columns.split(",") if column.strip()
    }
    flat = _flattened(records, finder, ignored)
    with surveyed(flat, isinstance(name, ShardedFiles), held) as survey:
        if not survey.sample:
            return
        columns = finder([column for column in survey.names if column != _IGNORED], survey.sample, labelled)
        block, characters = [], 0
        for example in _examples(name, survey.records, columns, finder, labelled):
            block.append(example)
            characters += sum(map(len, example.texts)) + len(str(example.cells or ""))
            if size and (len(block) == size or characters > _BLOCK_CHARACTERS):
                yield Examples(str(name), block, *columns)
                block, characters = [], 0
        if block:
            yield Examples(str(name), block, *columns)


def _examples(
    name: str, records: Iterable[Record], columns: Columns, finder: ColumnFinder, labelled: bool
) -> Iterator[Example]:
    queries: dict[str, str] = {}
    first_fault, faults, disputed = None, 0, 0
    for index, record in enumerate(records):
        try:
            example = _example(record, columns, index, finder)
        except InputError as fault:
            if not labelled:  # every row gets a prediction, so none can be left out
                raise
            first_fault, faults = first_fault or fault, faults + 1
            continue
        if finder.schema.usual_query_ids and not columns.query_id:
            example = example._replace(group=queries.setdefault(example.texts[0], str(len(queries))))
        if example.label in finder.benchmark.no_label:
            disputed += 1
        else:
            yield example
    if first_fault:
        leave_out(first_fault, faults, finder.data)
    if disputed:
        logger.info("%s: %d rows have no majority label, and are left out.", name, disputed)


def _flattened(records: Iterable[Record], finder: ColumnFinder, ignored: set[str]) -> Iterator[Record]:
    def without_ignored(record: Record) -> Record:
        if not ignored:
            return record
        fields = {name: cell for name, cell in record.fields.items() if plain_name(name) not in ignored}
        kept = {_IGNORED: {k: v for k, v in record.fields.items() if k not in fields}}
        return Record(record.place, (fields | kept) if finder.keeps_cells and kept[_IGNORED] else fields)

    for record in records:
        try:
            yield from map(without_ignored, finder.schema.flattened(without_ignored(record)))
        except (KeyError, IndexError, TypeError) as error:
            raise InputError(
                f"{record.place}: not in the set's layout ({type(error).__name__}: {error}). Correct it."
            ) from error


def _example(record: Record, columns: Columns, index: int, finder: ColumnFinder) -> Example:
    example_id = field(record, columns.id, optional=True) if columns.id else index
    example_id = example_id if isinstance(example_id, int) else as_text(example_id, record).strip()
    group = as_text(field(record, columns.query_id), record).strip() if columns.query_id else ""
    kept = (
        {name: cell for name, cell in record.fields.items() if name != _IGNORED}
        if finder.keeps_cells
        else None
    )
    plain = Example(
        record.place, example_id, (), None, group, kept and kept | record.fields.get(_IGNORED, {})
    )
    cells = [
        field(record, column, finder.schema.is_optional(columns.texts, position))
        for position, column in enumerate(columns.texts)
    ]
    plain = finder.schema.with_texts(plain, cells, record)
    example = finder.schema.example(plain, record, columns.label)
    if markup := finder.benchmark.markup:
        return example._replace(texts=tuple(markup.sub(" ", text) for text in example.texts))
    return example


class Unlabelled(Schema):
    """A title goes before its text, as it does in a corpus that is searched."""

    usual_texts = (*TITLED, *((name,) for name in (*SINGLE_TEXTS, "passage", "query", "question")))

    def records(self, name: str, reading: Reading) -> Iterable[Record]:
        """A .npy file has no ids, so a blank row needs a vector too, or the later ones would shift."""
        return super().records(name, dataclasses.replace(reading, keeps_blanks=True))

    def lacks_text(self, example: Example) -> bool:
        return not any(example.texts)


def read_unlabelled(
    name: str,
    data: LabelledDataConfig,
    flag: Callable[[str], str] = config_flag,
    schema: Schema | None = None,
) -> Iterator[Example]:
    finder = ColumnFinder(benchmark_named("classify"), data, None, schema or Unlabelled(), flag=flag)
    return (
        example for block in read_blocks(name, finder, False, _DOCUMENTS_AT_A_TIME) for example in block.rows
    )


def read_documents(name: str, data: LabelledDataConfig) -> Iterator[tuple[str | int, str]]:
    """Each id and text. The first block is read at once, to refuse a wrong file before a model is loaded."""
    examples = read_unlabelled(name, data, command_flag)
    documents = ((example.id, " ".join(example.texts).strip()) for example in examples)
    return itertools.chain([next(documents)], documents)
