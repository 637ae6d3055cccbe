"""Reads predictions or a search's hits from a file, whoever wrote it, and matches them to the examples."""

import itertools
import logging
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from structxl_jax.data.labelled.beir import PASSAGE_IDS, QUERY_IDS, as_id
from structxl_jax.data.labelled.benchmarks import Benchmark
from structxl_jax.data.labelled.class_names import with_label_names
from structxl_jax.data.labelled.examples import Example, Examples, Prediction
from structxl_jax.data.labelled.numbers import numbers
from structxl_jax.data.labelled.records import Reading, Record, read_records
from structxl_jax.data.labelled.schema import as_label, as_text, field
from structxl_jax.data.labelled.seen import text_hash
from structxl_jax.errors import InputError
from structxl_jax.files.faults import Faults
from structxl_jax.files.lines import Line
from structxl_jax.files.names import find_name
from structxl_jax.files.sources import locate
from structxl_jax.files.spreadsheets import unguarded

logger = logging.getLogger(__name__)

TREC = (".trec", ".run")
OTHER_TEXT = (
    "its id or its place matches it to {}, but it is for another text. Predict the very file that is scored, "
    "or give both files the same ids."
)
_HIT_FIELDS = {
    "query_id": QUERY_IDS[:-1],
    "rank": ("rank",),
    "score": ("prediction", "score"),
}
_HIT_IDS = (*PASSAGE_IDS[:-2], "id", *PASSAGE_IDS[-2:])  # beside a doc_id, an id numbers the rows


def as_word(value: object) -> str:
    return re.sub(r"\s", "_", str(value)) or "_"


def read_predictions(name: str, examples: Examples, may_lack: bool = False) -> list[Record]:
    records = matched(_prediction_records(name, examples.text_columns), examples, name, may_lack)
    _require_same_texts(records, examples)
    return records


def _require_same_texts(records: Sequence[Record], examples: Examples) -> None:
    """A file may shorten or clean its texts, so only that of another example shows a wrong match."""
    for side in range(len(examples.text_columns)):
        given = [
            text_hash(record.fields["texts"][side]) if "texts" in record.fields else b"" for record in records
        ]
        wanted = (
            [text_hash("".join(example.texts[side:][:1])) for example in examples.rows] if any(given) else []
        )
        known = set(wanted) - {b""}
        for record, example, stated, right in zip(records, examples.rows, given, wanted, strict=False):
            if stated != right and stated in known:
                raise InputError(f"{record.place}: {OTHER_TEXT.format(example.place)}")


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


def read_predicted_numbers(name: str, examples: Examples) -> list[Prediction]:
    values = numbers(predicted_labels(read_predictions(name, examples), examples))
    return [{"prediction": value} for value in values]


def predicted_labels(records: Sequence[Record], examples: Examples) -> list[Example]:
    """The examples with each prediction for a label, and its line for a place."""
    pairs = zip(examples.rows, records, strict=True)
    return [
        example._replace(place=record.place, label=as_label(record.fields["prediction"], record))
        for example, record in pairs
    ]


def _prediction_records(name: str, texts: Sequence[str]) -> list[Record]:
    if not (path := locate(name)).exists() or path.is_dir():
        raise InputError(f"--predictions {name}: no such file. Give one that `structxl predict` wrote.")
    if name.lower().endswith(TREC):
        hits = read_records(name, Reading(lambda _: 0, custom_format=_trec_lines))
        return [Record(place, {**fields, "prediction": fields["score"]}) for place, fields in hits]
    records = list(read_records(name, Reading(lambda cells: 2 * bool(find_name(["prediction"], cells)))))
    if len(records) == 1 and "prediction" not in records[0].fields:
        return [Record(name, {"id": key, "prediction": answer}) for key, answer in records[0].fields.items()]
    return [Record(record.place, _prediction_fields(record, texts)) for record in records]


def _prediction_fields(record: Record, texts: Sequence[str]) -> Mapping[str, Any]:
    names = {"prediction": ["prediction"], "id": ["id", "index", "idx"], "query_id": ["query_id"]}
    names["confidence"] = ["confidence"]
    found = {key: find_name(wanted, list(record.fields)) for key, wanted in names.items()}
    if not found["prediction"]:
        raise InputError(f'{record.place}: no field "prediction". Give each record one, and an "id".')
    cells = (field(record, name, optional=True) for name in texts)
    fields = {"texts": [cell if isinstance(cell, str) else "" for cell in cells]}
    return fields | {key: unguarded(record.fields[name]) for key, name in found.items() if name}


def _matched(records: list[Record], examples: Sequence[Example], name: str, may_lack: bool) -> list[Record]:
    by_query = bool(records and examples[0].group) and all("query_id" in record.fields for record in records)
    wanted = [(as_word(example.group) if by_query else "", as_word(example.id)) for example in examples]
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


def hit_records(name: str, ids: Sequence[str] = ("id", *PASSAGE_IDS)) -> Iterator[Record]:
    """Each has those of the fields query_id, id, rank and score that the file gives."""
    if not (path := locate(name)).exists() or path.is_dir():
        raise InputError(f"--predictions {name}: no such file. Give a TREC run, or one that `predict` wrote.")
    reading = Reading(
        lambda cells: 2 * bool(find_name(["rank", *_HIT_FIELDS["score"]], cells)),
        custom_format=_lines_if_trec,
    )
    names = {**_HIT_FIELDS, "id": ids}
    for record in read_records(name, reading):
        found = {key: find_name(wanted, list(record.fields)) for key, wanted in names.items()}
        yield Record(
            record.place, {key: unguarded(record.fields[column]) for key, column in found.items() if column}
        )


def rank_in(record: Record) -> int:
    if not re.fullmatch(r"[1-9]\d{0,11}", rank := as_id(record.fields.get("rank"), record)):
        raise InputError(
            f'{record.place}: no "rank" from 1 up. Give a file that `predict` wrote with a model for search. '
            "A TREC run is scored on a BEIR folder, or with --config rank."
        )
    return int(rank)


def require_untied(hits: Iterable[tuple[Any, Any, Record]]) -> None:
    """Refuses equal ranks, since both passages would score. A hit is a query, a passage and a record."""
    found: dict[tuple[Any, int], Any] = {}
    for query, passage, record in hits:
        if found.setdefault((query, rank := rank_in(record)), passage) != passage:
            raise InputError(
                f"{record.place}: a second passage of this query has rank {rank}. Give each its own rank."
            )


def read_hits(name: str, depth: int) -> dict[str, dict[str, float]]:
    """For each query, the ranks of the passages found. As in trec_eval, a tie goes to the later id."""
    hits: dict[str, dict[str, Record]] = {}
    for record in hit_records(name, _HIT_IDS):
        query, passage = (as_id(record.fields.get(key), record) for key in ("query_id", "id"))
        if not (query and passage):
            raise InputError(
                f"{record.place}: no hit of a search. Write QUERY Q0 PASSAGE RANK SCORE NAME, or give each "
                'record a "query_id", an "id" and a "score".'
            )
        first = hits.setdefault(query, {}).setdefault(passage, record)
        if first is not record and ("rank" not in first.fields or first.fields != record.fields):
            raise InputError(f"{record.place}: a second hit of the passage {passage} for {query}. Keep one.")
    return {query: _ranks(of_query, depth) for query, of_query in hits.items()}


def _ranks(hits: dict[str, Record], depth: int) -> dict[str, float]:
    """`predict` also ranks passages that a search of this depth would not find."""
    given = {as_id(record.fields.get("rank"), record) for record in hits.values()}
    has_order = len(given) == len(hits) and given.isdisjoint(["", "0"])
    if has_order or not all("score" in record.fields for record in hits.values()):
        require_untied((None, passage, record) for passage, record in hits.items())
        ranks = {passage: rank_in(record) for passage, record in hits.items()}
        return {passage: rank if rank <= depth else math.inf for passage, rank in ranks.items()}
    ordered = sorted(hits, key=lambda passage: (_score(hits[passage]), passage), reverse=True)
    return dict(zip(ordered, itertools.count(1)))


def _score(record: Record) -> float:
    text = as_text(record.fields.get("score"), record)
    try:
        if not math.isnan(score := float(text)):
            return score
    except ValueError:
        pass
    raise InputError(f'{record.place}: the score "{text:.40}" is not a number. Correct it.')


def _trec_lines(head: list[Line], lines: Iterable[Line], faults: Faults) -> Iterator[tuple[int, Any]]:
    """The rank column is dropped: trec_eval orders hits by their scores."""
    for number, line in lines:
        if len(words := line.split()) not in (0, 6):
            raise faults.error(number, f"{len(words)} words", "Write QUERY Q0 ID RANK SCORE NAME")
        if words:
            yield number, {"query_id": words[0], "id": words[2], "score": words[4]}


def _lines_if_trec(
    head: list[Line], lines: Iterable[Line], faults: Faults
) -> Iterator[tuple[int, Any]] | None:
    first = head[0][1].split()
    return _trec_lines(head, lines, faults) if len(first) == 6 and first[1].upper() in ("Q0", "0") else None
