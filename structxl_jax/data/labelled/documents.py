"""A file's texts with their ids, one after another."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator

from structxl_jax.config.schema import LabelledDataConfig
from structxl_jax.data.labelled.benchmarks import benchmark_named
from structxl_jax.data.labelled.columns import ColumnFinder
from structxl_jax.data.labelled.examples import Example
from structxl_jax.data.labelled.reader import read_blocks
from structxl_jax.data.labelled.records import Reading, Record
from structxl_jax.data.labelled.schema import SINGLE_TEXTS, TITLED, Schema
from structxl_jax.files.faults import command_flag

_ROWS_AT_A_TIME = 1024


class _Documents(Schema):
    """A title goes before its text, as it does in a corpus that is searched."""

    usual_texts = (*TITLED, *((name,) for name in (*SINGLE_TEXTS, "passage", "query", "question")))

    def records(self, name: str, reading: Reading) -> Iterable[Record]:
        """A .npy file has no ids, so a blank row needs a vector too, or the later ones would shift."""
        return super().records(name, dataclasses.replace(reading, keeps_blanks=True))

    def lacks_text(self, example: Example) -> bool:
        return not any(example.texts)


def read_documents(name: str, data: LabelledDataConfig) -> Iterator[tuple[str | int, str]]:
    """The first rows are read at once, so that a wrong file is refused before a model is loaded."""
    finder = ColumnFinder(benchmark_named("classify"), data, None, _Documents(), flag=command_flag)
    blocks = read_blocks(name, finder, False, _ROWS_AT_A_TIME)
    documents = ((row.id, " ".join(row.texts).strip()) for block in blocks for row in block.rows)
    return itertools.chain([next(documents)], documents)
