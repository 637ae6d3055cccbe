"""Reads what a search found, whoever ran it: a TREC run, or records with the ranks that `predict` gave."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from structxl_jax.data.labelled.beir import PASSAGE_IDS, QUERY_IDS, as_id
from structxl_jax.data.labelled.records import Reading, Record, read_records
from structxl_jax.data.labelled.schema import as_text
from structxl_jax.data.spreadsheets import unguarded
from structxl_jax.errors import InputError
from structxl_jax.files.faults import Faults
from structxl_jax.files.lines import Line
from structxl_jax.files.names import find_name
from structxl_jax.files.sources import locate

_NAMES = {
    "query_id": QUERY_IDS[:-1],
    "rank": ("rank",),
    "score": ("prediction", "score"),
}
_RUN_IDS = (*PASSAGE_IDS[:-2], "id", *PASSAGE_IDS[-2:])  # beside a doc_id, an id numbers the rows


def hit_records(name: str, ids: Sequence[str] = ("id", *PASSAGE_IDS)) -> Iterator[Record]:
    """Each has those of the fields query_id, id, rank and score that the file gives."""
    if not (path := locate(name)).exists() or path.is_dir():
        raise InputError(f"--predictions {name}: no such file. Give a TREC run, or one that `predict` wrote.")
    reading = Reading(lambda cells: 2 * bool(find_name(["rank", *_NAMES["score"]], cells)), own_format=_trec)
    names = {**_NAMES, "id": ids}
    for record in read_records(name, reading):
        found = {key: find_name(wanted, list(record.fields)) for key, wanted in names.items()}
        yield Record(record.place, {key: unguarded(record.fields[own]) for key, own in found.items() if own})


def rank_in(record: Record) -> int:
    if not re.fullmatch(r"[1-9]\d{0,11}", rank := as_id(record.fields.get("rank"), record)):
        raise InputError(
            f'{record.place}: no "rank" from 1 up. Give a file that `predict` wrote with a model for search. '
            "A TREC run is scored on a BEIR folder, or with --config rank."
        )
    return int(rank)


def require_untied(hits: Iterable[tuple[Any, Any, Record]]) -> None:
    """Of each hit its query, its passage and its record. Two passages in first place would both score."""
    found: dict[tuple[Any, int], Any] = {}
    for query, passage, record in hits:
        if found.setdefault((query, rank := rank_in(record)), passage) != passage:
            raise InputError(
                f"{record.place}: a second passage of this query has rank {rank}. Give each its own rank."
            )


def read_run(name: str, depth: int) -> dict[str, dict[str, float]]:
    """For each query, the ranks of the passages found. As in trec_eval, a tie goes to the later id."""
    hits: dict[str, dict[str, Record]] = {}
    for record in hit_records(name, _RUN_IDS):
        query, passage = (as_id(record.fields.get(key), record) for key in ("query_id", "id"))
        if not (query and passage):
            raise InputError(
                f"{record.place}: no hit of a search. Write QUERY Q0 PASSAGE RANK SCORE NAME, or give each "
                'record a "query_id", an "id" and a "score".'
            )
        first = hits.setdefault(query, {}).setdefault(passage, record)
        if first is not record and ("rank" not in first.fields or first.fields != record.fields):
            raise InputError(f"{record.place}: a second hit of the passage {passage} for {query}. Keep one.")
    return {query: _ranks(own, depth) for query, own in hits.items()}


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


def _trec(head: list[Line], lines: Iterable[Line], faults: Faults) -> Iterator[tuple[int, Any]] | None:
    """trec_eval orders a run by its scores, and ignores its ranks."""

    def hits() -> Iterator[tuple[int, Any]]:
        for number, line in lines:
            if len(words := line.split()) not in (0, 6):
                raise faults.error(number, f"{len(words)} words", "Write QUERY Q0 PASSAGE RANK SCORE NAME")
            if words:
                yield number, {"query_id": words[0], "id": words[2], "score": words[4]}

    first = head[0][1].split()
    return hits() if len(first) == 6 and first[1].upper() in ("Q0", "0") else None
