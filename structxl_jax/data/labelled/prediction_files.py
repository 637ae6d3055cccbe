"""Reads a file of predictions, whoever made it, and matches them to the examples."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from structxl_jax.data.labelled.benchmarks import Benchmark
from structxl_jax.data.labelled.class_names import with_label_names
from structxl_jax.data.labelled.examples import Example, Examples
from structxl_jax.data.labelled.records import Reading, Record, read_records
from structxl_jax.data.labelled.row_hashes import text_hash
from structxl_jax.data.labelled.schema import as_label, field
from structxl_jax.data.spreadsheets import unguarded
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name
from structxl_jax.files.sources import locate

logger = logging.getLogger(__name__)

TREC = (".trec", ".run")
OTHER_TEXT = (
    "its id or its place matches it to {}, but it is for another text. Predict the very file that is scored, "
    "or give both files the same ids."
)


def as_word(value: object) -> str:
    return re.sub(r"\s", "_", str(value)) or "_"


def read_predictions(name: str, examples: Examples, may_lack: bool = False) -> list[Record]:
    records = matched(_prediction_records(name, examples.text_columns), examples, name, may_lack)
    _require_own_texts(records, examples)
    return records


def _require_own_texts(records: Sequence[Record], examples: Examples) -> None:
    """A file may shorten or clean its texts, so only that of another example shows a wrong match."""
    for side in range(len(examples.text_columns)):
        given = [text_hash(own.fields["texts"][side]) if "texts" in own.fields else b"" for own in records]
        wanted = [text_hash("".join(row.texts[side:][:1])) for row in examples.rows] if any(given) else []
        known = set(wanted) - {b""}
        for record, row, own, right in zip(records, examples.rows, given, wanted, strict=False):
            if own != right and own in known:
                raise InputError(f"{record.place}: {OTHER_TEXT.format(row.place)}")


def matched(given: list[Record], examples: Examples, name: str, may_lack: bool = False) -> list[Record]:
    """One for each example: by id where the file has ids that tell examples apart, and otherwise in order.

    Where some may be lacking, those have no fields.
    """
    records = _matched(given, examples.rows, name, may_lack and bool(examples.id_column))
    if surplus := len(given) - sum(bool(record.fields) for record in records):
        # Row numbers match those of any longer file, so they do not show that the data is the same.
        if not examples.id_column and examples.rows[-1].id == len(examples.rows) - 1:
            raise InputError(
                f"{name} has {len(given):,} predictions, and {examples.name} has {len(records):,} examples "
                "and no ids. Predict the same data that is scored."
            )
        logger.warning(
            "%s: %d predictions are for ids that the data lacks. They are not scored.", name, surplus
        )
    return records


def read_predicted_labels(name: str, examples: Examples, benchmark: Benchmark) -> Sequence[Example]:
    rows = predicted_labels(read_predictions(name, examples), examples)
    return with_label_names(examples._replace(rows=rows), benchmark.labels).rows


def predicted_labels(records: Sequence[Record], examples: Examples) -> list[Example]:
    """The examples with each prediction for a label, and its line for a place."""
    pairs = zip(examples.rows, records, strict=True)
    return [
        row._replace(place=own.place, label=as_label(own.fields["prediction"], own)) for row, own in pairs
    ]


def _prediction_records(name: str, texts: Sequence[str]) -> list[Record]:
    if not (path := locate(name)).exists() or path.is_dir():
        raise InputError(f"--predictions {name}: no such file. Give one that `structxl predict` wrote.")
    if name.lower().endswith(TREC):
        return _trec_records(name)
    records = list(read_records(name, Reading(lambda cells: 2 * bool(find_name(["prediction"], cells)))))
    if len(records) == 1 and "prediction" not in records[0].fields:
        return [Record(name, {"id": key, "prediction": answer}) for key, answer in records[0].fields.items()]
    return [Record(record.place, _prediction_fields(record, texts)) for record in records]


def _prediction_fields(record: Record, texts: Sequence[str]) -> Mapping[str, Any]:
    names = {"prediction": ["prediction"], "id": ["id", "index", "idx"], "query_id": ["query_id"]}
    found = {key: find_name(wanted, list(record.fields)) for key, wanted in names.items()}
    if not found["prediction"]:
        raise InputError(f'{record.place}: no field "prediction". Give each record one, and an "id".')
    cells = (field(record, name, optional=True) for name in texts)
    fields = {"texts": [cell if isinstance(cell, str) else "" for cell in cells]}
    return fields | {key: unguarded(record.fields[name]) for key, name in found.items() if name}


def _trec_records(name: str) -> list[Record]:
    records = []
    for number, line in enumerate(locate(name).read_bytes().decode("utf-8-sig", "replace").split("\n"), 1):
        if len(words := line.split()) not in (0, 6):
            raise InputError(f"{name}, line {number}: {len(words)} words. Write QUERY Q0 ID RANK SCORE NAME.")
        if words:
            fields = {"query_id": words[0], "id": words[2], "prediction": words[4]}
            records.append(Record(f"{name}, line {number}", fields))
    return records


def _matched(records: list[Record], examples: Sequence[Example], name: str, may_lack: bool) -> list[Record]:
    by_query = bool(records and examples[0].group) and all("query_id" in record.fields for record in records)
    wanted = [(as_word(row.group) if by_query else "", as_word(row.id)) for row in examples]
    if all("id" in record.fields for record in records) and len(set(wanted)) == len(wanted):
        by_key: dict[tuple[str, str], Record] = {}
        for record in records:
            key = (as_word(record.fields["query_id"]) if by_query else "", as_word(record.fields["id"]))
            if by_key.setdefault(key, record) is not record:
                raise InputError(f"{record.place}: a second prediction for the id {key[1]}. Keep one.")
        if missing := [row for row, key in zip(examples, wanted, strict=True) if key not in by_key]:
            fault = (
                f"{name} has no prediction for {len(missing):,} examples, such as the id {missing[0].id} "
                f"({missing[0].place})."
            )
            if not may_lack or len(missing) == len(examples):
                raise InputError(f"{fault} Predict the same data that is scored.")
            logger.warning("%s They count as wrong.", fault)
        return [by_key.get(key, Record(name, {})) for key in wanted]
    if len(records) != len(examples) or name.lower().endswith(TREC):
        raise InputError(
            f"{name}: its {len(records):,} predictions cannot be matched to the {len(examples):,} examples. "
            "Give one for each in the data's order, or give both files ids that differ."
        )
    return records
