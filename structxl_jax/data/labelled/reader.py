"""Turns records into examples."""

import itertools
import logging
from collections.abc import Iterable, Iterator

from structxl_jax.data.labelled.columns import ColumnFinder, Columns
from structxl_jax.data.labelled.examples import Example, Examples
from structxl_jax.data.labelled.records import Reading, Record
from structxl_jax.data.labelled.schema import Schema, as_text, field
from structxl_jax.errors import InputError

logger = logging.getLogger(__name__)


def read_examples(name: str, finder: ColumnFinder, labelled: bool) -> Examples:
    (examples,) = read_blocks(name, finder, labelled, None)
    return finder.schema.checked(examples) if labelled else examples


def read_blocks(name: str, finder: ColumnFinder, labelled: bool, size: int | None) -> Iterator[Examples]:
    """So many examples at a time, or all at once."""
    benchmark = finder.benchmark
    reading = Reading(
        finder.known_cells,
        finder.data.encoding,
        benchmark.unquoted,
        finder.takes_numbers,
        class_names=not benchmark.labels,
        texts_in_files=benchmark.class_folders,
        skip=labelled and finder.data.skip_bad_records,
    )
    count, empty, first_empty = 0, 0, ""
    for block in _blocks(name, finder.schema.records(name, reading), finder, labelled, size):
        places = [row.place for row in block.rows if finder.schema.lacks_text(row)]
        count, empty = count + len(block.rows), empty + len(places)
        first_empty = first_empty or "".join(places[:1])
        yield block
    if not count:
        raise InputError(f"{name} holds no examples. Give a file with a row for each.")
    label = f"; label {', '.join(block.label_column.split(chr(9)))}" if block.label_column else ""
    logger.info(
        "Read %s examples from %s (text %s).", f"{count:,}", name, ", ".join(block.text_columns) + label
    )
    if empty:
        logger.warning("%s lacks a text, and is an example all the same (%d in all).", first_empty, empty)


def to_examples(name: str, records: Iterable[Record], finder: ColumnFinder, labelled: bool) -> Examples:
    return next(_blocks(name, records, finder, labelled, None), Examples(name, [], (), ""))


def _blocks(
    name: str, records: Iterable[Record], finder: ColumnFinder, labelled: bool, size: int | None
) -> Iterator[Examples]:
    flat = _flattened(records, finder.schema)
    for first in itertools.islice(flat, 1):
        columns = finder(list(first.fields), first.place, labelled)
        rows = _examples(name, itertools.chain([first], flat), columns, finder, labelled)
        while block := list(itertools.islice(rows, size)):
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
    if first_fault and not finder.data.skip_bad_records:
        raise InputError(
            f"{first_fault} To leave out such records ({faults:,} in all), pass --skip-bad-records."
        ) from first_fault
    if first_fault:
        logger.warning("%s Such records are skipped (%s in all).", first_fault, f"{faults:,}")
    if disputed:
        logger.info("%s: %d rows have no majority label, and are left out.", name, disputed)


def _flattened(records: Iterable[Record], schema: Schema) -> Iterator[Record]:
    for record in records:
        try:
            yield from schema.flattened(record)
        except (KeyError, IndexError, TypeError) as error:
            raise InputError(
                f"{record.place}: not in the set's layout ({type(error).__name__}: {error}). Correct it."
            ) from error


def _example(record: Record, columns: Columns, index: int, finder: ColumnFinder) -> Example:
    own_id = field(record, columns.id) if columns.id else index
    own_id = own_id if isinstance(own_id, int) else as_text(own_id, record).strip()
    group = as_text(field(record, columns.query_id), record).strip() if columns.query_id else ""
    plain = Example(
        record.place, own_id, (), None, group, cells=record.fields if finder.keeps_cells else None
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
