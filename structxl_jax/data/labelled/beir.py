"""A BEIR folder: corpus.jsonl, queries.jsonl, and judgments in qrels/SPLIT.tsv."""

import logging
import math
import re
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

from structxl_jax.data.labelled.document_files import files_of, read_files
from structxl_jax.data.labelled.examples import Document
from structxl_jax.data.labelled.in_memory import InMemory
from structxl_jax.data.labelled.records import Reading, Record, read_records, visible_entries
from structxl_jax.data.labelled.schema import as_text, field
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name
from structxl_jax.files.sources import TFDS_PREFIX, AnyPath, locate

logger = logging.getLogger(__name__)

JUDGMENTS = "qrels"
QUERY_IDS = ("query-id", "qid", "question_id", "topic_id", "topic", "query")
PASSAGE_IDS = ("corpus-id", "doc_id", "document_id", "passage_id", "pid", "did", "docno", "doc", "document")
_GRADES = ("score", "relevance", "relevance_score", "rel", "grade", "label", "judgment")
_GRADE = re.compile(r"[-+]?\d{1,9}(\.\d*|,\d\d?)?([eE][-+]?\d\d?)?")
_UNNAMED = {3: ("qid", "pid", "score"), 4: ("qid", "iteration", "pid", "score")}


class Judgment(NamedTuple):
    place: str
    query: str
    passage: str
    grade: int


def is_judgments(name: str) -> bool:
    is_path = bool(name) and not (isinstance(name, InMemory) or name.startswith(TFDS_PREFIX))
    return is_path and locate(name).parent.name == JUDGMENTS


def part_of(folder: AnyPath, stem: str) -> AnyPath:
    """Its queries or its corpus: a file with any suffix, or else a folder of text files."""
    named = [entry for entry in visible_entries(folder) if entry.name.lower().partition(".")[0] == stem]
    if not named:
        raise InputError(f"{folder} has no {stem}.jsonl. Put it beside the folder {JUDGMENTS}.")
    return min(named, key=lambda entry: entry.is_dir())


class Collection:
    """The folder that a file of judgments is in. A query that the folder lacks is left out."""

    def __init__(self, judgments: str, encoding: str = "") -> None:
        self.name = judgments
        self._folder, self._encoding = locate(judgments).parent.parent, encoding
        self._read: set[str] = set()
        given = list(_judgments(judgments, encoding))
        if not given:
            raise InputError(f"{judgments} holds no judgments. Give a row for each.")
        judged = {judgment.query for judgment in given}
        self.queries = {key: text for key, _, text in self._texts("queries") if key in judged}
        self.absent_queries = self._count_absent(given, "query", self.queries, "queries", "left out")
        # As BEIR's own loader has it.
        latest = {(judgment.query, judgment.passage): judgment.grade for judgment in given}
        self.judgments = [
            judgment
            for judgment in given
            if judgment.query in self.queries and judgment.grade == latest[judgment.query, judgment.passage]
        ]
        self.grades: dict[str, dict[str, int]] = {}  # by the ids of query and passage
        for judgment in self.judgments:
            self.grades.setdefault(judgment.query, {})[judgment.passage] = judgment.grade

    def documents(self) -> Iterator[Document]:
        return self._texts("corpus")

    def counts(self, ids: Sequence[str]) -> dict[str, int]:
        """What is reported beside the scores, given all the passages' ids."""
        return {
            "queries": len(self.grades),
            "passages": len(ids),
            "absent_queries": self.absent_queries,
            "absent_passages": self._count_absent(self.judgments, "passage", set(ids), "corpus", "a miss"),
        }

    def excluded_passage(self, query: str) -> str | None:
        """As in BEIR, a hit with the query's own id is dropped, unless it is judged relevant."""
        return None if self.grades[query].get(query, 0) > 0 else query

    def matches(self) -> Iterator[tuple[Judgment, str]]:
        """Each judgment that a passage answers a query, with that passage's text."""
        judged = {judgment.passage for judgment in self.judgments}
        passages = {key: text for key, _, text in self.documents() if key in judged}
        self._count_absent(self.judgments, "passage", passages, "corpus", "left out")
        return (
            (judgment, passages[judgment.passage])
            for judgment in self.judgments
            if judgment.grade > 0 and judgment.passage in passages
        )

    def _texts(self, stem: str) -> Iterator[Document]:
        file = part_of(self._folder, stem)
        if file.is_dir():
            yield from read_files(file, files_of(str(file)), self._encoding, quiet=stem in self._read)
            self._read.add(stem)
            return
        seen = set()
        reading = Reading(lambda cells: 2 * bool(find_name(["text"], cells)), self._encoding)
        for record in read_records(str(file), reading):
            if (key := as_id(field(record, "_id"), record)) in seen or not key:
                raise InputError(f'{record.place}: the id "{key:.40}" is empty or taken. Give each its own.')
            seen.add(key)
            parts = field(record, "title", optional=True) if stem == "corpus" else "", field(record, "text")
            title, text = (as_text(part, record).strip() for part in parts)
            yield Document(key, title, f"{title} {text}".strip())

    def _count_absent(
        self, judgments: Sequence[Judgment], what: str, known: Container[str], stem: str, outcome: str
    ) -> int:
        absent = [judgment for judgment in judgments if getattr(judgment, what) not in known]
        if not absent:
            return 0
        count, first = len({getattr(judgment, what) for judgment in absent}), absent[0]
        fault = (
            f'{first.place}: the {what} "{getattr(first, what):.40}" is not in {part_of(self._folder, stem)}'
        )
        if len(absent) == len(judgments):
            raise InputError(f"{fault}, nor is any other that is judged. Give both files the same ids.")
        logger.warning("%s. Each such %s is %s (%s in all).", fault, what, outcome, f"{count:,}")
        return count


def _judgments(name: str, encoding: str) -> Iterator[Judgment]:
    """Under a header, or with none in the order of BEIR or of TREC. Spaces may part the cells."""
    header: list[str] = []
    for record in read_records(name, Reading(lambda cells: 2 * _is_header(cells), encoding, numbered=True)):
        if _is_header(list(record.fields)):
            yield _judgment(record)
            continue
        cells = [as_text(cell, record) for cell in record.fields.values()]
        if len(cells) != 3:
            cells = " ".join(cells).split()
        if _is_header(cells):
            header = cells
            continue
        names = header or _UNNAMED.get(len(cells), ())
        if len(names) != len(cells):
            raise _no_judgment(record)
        yield _judgment(Record(record.place, dict(zip(names, cells, strict=True))))


def _is_header(cells: Sequence[str]) -> bool:
    return bool(find_name(QUERY_IDS, cells) and find_name(PASSAGE_IDS, cells))


def _judgment(record: Record) -> Judgment:
    names = [find_name(wanted, list(record.fields)) for wanted in (QUERY_IDS, PASSAGE_IDS, _GRADES)]
    query, passage, grade = (as_id(record.fields.get(name), record) for name in names)
    number = float(grade.replace(",", ".")) if _GRADE.fullmatch(grade) else math.nan
    if not (query and passage and number.is_integer()):
        raise _no_judgment(record)
    return Judgment(record.place, query, passage, int(number))


def as_id(value: Any, record: Record) -> str:
    """7, "7" and the 7.0 that pandas may write are one id."""
    text = as_text(value, record).strip()
    return text[:-2] if text.endswith(".0") and text[:-2].isdecimal() else text


def _no_judgment(record: Record) -> InputError:
    return InputError(f"{record.place}: no judgment. Write query-id, corpus-id and a whole score.")
