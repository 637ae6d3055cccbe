"""A BEIR folder: corpus.jsonl, queries.jsonl, and judgments in qrels/SPLIT.tsv."""

import re
from collections.abc import Container, Iterator
from typing import NamedTuple

from structxl_jax.data.labelled.in_memory import InMemory
from structxl_jax.data.labelled.records import Reading, Record, read_records, visible_entries
from structxl_jax.data.labelled.schema import as_label, as_text, field, find_name
from structxl_jax.errors import InputError
from structxl_jax.files.sources import TFDS_PREFIX, locate

JUDGMENTS = "qrels"
_QUERY, _PASSAGE, _GRADE = "query-id", "corpus-id", "score"


class Judgment(NamedTuple):
    place: str
    query: str
    passage: str
    grade: int


def is_judgments(name: str) -> bool:
    is_path = bool(name) and not (isinstance(name, InMemory) or name.startswith(TFDS_PREFIX))
    return is_path and locate(name).parent.name == JUDGMENTS


class Collection:
    """The folder that a file of judgments is in."""

    def __init__(self, judgments: str, encoding: str = "") -> None:
        self.name = judgments
        self._folder, self._encoding = locate(judgments).parent.parent, encoding
        known = Reading(lambda cells: 2 * bool(find_name([_QUERY], cells)), encoding, numbered=True)
        self.judgments = [_judgment(record) for record in read_records(judgments, known)]
        judged = {own.query for own in self.judgments}
        self.queries = {key: text for key, text in self._texts("queries") if key in judged}
        self._require("query", self.queries, "queries")

    def passages(self) -> Iterator[tuple[str, str]]:
        return self._texts("corpus")

    def passage_ids(self) -> list[str]:
        ids = [key for key, _ in self.passages()]
        self._require("passage", set(ids), "corpus")
        return ids

    def pairs(self) -> Iterator[Record]:
        """Each query with each passage that answers it."""
        judged = {own.passage for own in self.judgments}
        passages = {key: text for key, text in self.passages() if key in judged}
        self._require("passage", passages, "corpus")
        for own in self.judgments:
            if own.grade > 0:
                yield Record(own.place, {"query": self.queries[own.query], "passage": passages[own.passage]})

    def _texts(self, stem: str) -> Iterator[tuple[str, str]]:
        files = [own for own in visible_entries(self._folder) if own.name.lower().startswith(f"{stem}.")]
        if not files:
            raise InputError(f"{self._folder} has no {stem}.jsonl. Put it beside the folder {JUDGMENTS}.")
        seen = set()
        reading = Reading(lambda cells: 2 * bool(find_name(["text"], cells)), self._encoding)
        for record in read_records(str(files[0]), reading):
            if (key := as_label(field(record, "_id"), record)) in seen:
                raise InputError(f'{record.place}: a second text with the id "{key:.40}". Keep one.')
            seen.add(key)
            parts = record.fields.get("title") if stem == "corpus" else "", field(record, "text")
            yield key, " ".join(as_text(part, record) for part in parts).strip()

    def _require(self, what: str, known: Container[str], stem: str) -> None:
        for own in self.judgments:
            if (key := getattr(own, what)) not in known:
                raise InputError(
                    f'{own.place}: the {what} "{key:.40}" is not in {self._folder / stem}.jsonl. '
                    "Add it there, or remove the judgment."
                )


def _judgment(record: Record) -> Judgment:
    cells = list(record.fields.values())
    if find_name([_QUERY], list(record.fields)):
        cells = [field(record, name) for name in (_QUERY, _PASSAGE, _GRADE)]
    elif len(words := " ".join(map(str, cells)).split()) == 4:  # TREC's own form
        cells = [words[0], *words[2:]]
    if len(cells) != 3 or not re.fullmatch(r"-?\d{1,9}(\.0*)?", grade := str(cells[2]).strip()):
        raise InputError(f"{record.place}: no judgment. Write {_QUERY}, {_PASSAGE} and a whole {_GRADE}.")
    return Judgment(record.place, as_label(cells[0], record), as_label(cells[1], record), int(float(grade)))
