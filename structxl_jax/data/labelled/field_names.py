"""Collects the field names of all of a data set's records, since a field may first appear in the last."""

import contextlib
import itertools
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from structxl_jax.data.labelled.records import Record
from structxl_jax.files.paths import writing
from structxl_jax.files.records import TableRow

_SAMPLE_RECORDS = 200
_SAMPLE_CHARACTERS = 1 << 20
_MAX_BYTES_IN_MEMORY = 1 << 22


class Survey(NamedTuple):
    names: list[str]
    sample: list[Record]  # the first records, and the first that has or fills each later field
    records: Iterator[Record]  # all of them


def _filled(record: Record) -> Iterator[str]:
    return (name for name, cell in record.fields.items() if cell is not None and cell != "")


@contextlib.contextmanager
def surveyed(records: Iterable[Record], reads_ahead: bool, is_in_memory: bool) -> Iterator[Survey]:
    """Reads ahead to the end, keeping the records in a temporary file.

    A table whose first rows fill every column is streamed instead, unless `reads_ahead` is set.
    """
    rest, sample, size = iter(records), list[Record](), 0
    while len(sample) < _SAMPLE_RECORDS and size < _SAMPLE_CHARACTERS and (record := next(rest, None)):
        sample.append(record)
        size += len(str(record.fields))
    first = list(sample)
    names = dict.fromkeys(name for record in sample for name in record.fields)

    filled = {name for record in sample for name in _filled(record)}

    def noted(record: Record) -> Record:
        fills_more = len(filled) < len(names) and not filled.issuperset(_filled(record))
        if fills_more or not record.fields.keys() <= names.keys():
            names.update(dict.fromkeys(record.fields))
            filled.update(_filled(record))
            sample.extend([record] * (len(sample) < 2 * _SAMPLE_RECORDS))
        return record

    with contextlib.ExitStack() as stack:
        if is_in_memory:
            rest = iter(list(map(noted, rest)))
        elif (
            reads_ahead
            or len(filled) < len(names)
            or not all(isinstance(record.fields, TableRow) for record in first)
        ):
            spool = stack.enter_context(tempfile.SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY))
            with writing(f"a copy of the data to {tempfile.gettempdir()}"):
                count = sum(bool(spool.write(pickle.dumps(tuple(noted(record))))) for record in rest)
            spool.seek(0)
            rest = (Record(*pickle.load(spool)) for _ in range(count))
        yield Survey(list(names), sample, itertools.chain(first, rest))
