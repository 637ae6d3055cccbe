"""Finds the columns that hold a task's texts, label and ids: by their usual names, or as the config says."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from structxl_jax.data.labelled.benchmarks import Benchmark
from structxl_jax.data.labelled.examples import Head
from structxl_jax.errors import InputError
from structxl_jax.finetune_config import LabelledDataConfig

Names = tuple[str, ...]

_NUMBERED = [
    tuple(f"{stem}{number}" for number in range(1, count + 1))
    for count in range(8, 1, -1)
    for stem in ("sentence", "text", "question")
]
_PAIRS = [
    ("premise", "hypothesis"),
    ("text_a", "text_b"),
    ("sentence_a", "sentence_b"),
    ("text", "text_pair"),
    ("#1 String", "#2 String"),
    ("question", "sentence"),
]
_SINGLES = ("text", "sentence", "review", "content", "document", "body", "comment", "message", "tweet")
_PASSAGES = ("context", "passage", "article")
_CANDIDATES = ("candidate", "passage", "sentence", "document", "text", "answer")
_CLASSES = ("label", "gold_label", "labels", "class", "category", "target", "sentiment", "is_duplicate")
_IDS = ("id", "idx", "index", "pairID", "guid")


class Columns(NamedTuple):
    """As the data spells them. Empty where there is none."""

    texts: Names
    label: str
    id: str
    query_id: str


def plain_name(name: str) -> str:
    """`Sentence 1`, `sentence_1` and `sentence1` are one name."""
    return re.sub(r"[\W_]", "", name).casefold() or name


def find_name(wanted: Iterable[str], names: Sequence[str]) -> str:
    """The first of the wanted names that is there, or an empty string."""
    spelled = {plain_name(name): name for name in reversed(names)}
    found = (name if name in names else spelled.get(plain_name(name)) for name in wanted if name)
    return next(filter(None, found), "")


@dataclass(frozen=True)
class ColumnFinder:
    benchmark: Benchmark
    data: LabelledDataConfig
    head: Head | None  # a trained model's columns are looked for first

    @property
    def takes_numbers(self) -> bool:
        return any(names[0].isdecimal() for names in self._text_choices())

    def known_cells(self, cells: Sequence[str]) -> int:
        names = [cell.strip() for cell in cells if not cell.strip().isdecimal()]
        label = bool(find_name(self._label_choices(), names))
        return 1 + label if self._texts(names) else int(label and not self.takes_numbers and len(names) > 1)

    def __call__(self, names: Sequence[str], place: str, labelled: bool) -> Columns:
        data, is_ranking = self.data, self.benchmark.kind == "ranking"
        listed = ", ".join(json.dumps(name[:40], ensure_ascii=False) for name in names[:12])

        def missing(what: str, key: str) -> InputError:
            given = getattr(data, key)
            cause = f'no column "{given}"' if given else f"no column with a usual name for {what}"
            return InputError(
                f"{place}: {cause} (it has {listed}). Name it with --config.data.{key}=NAME, or number the "
                "columns from 1 if there is no header."
            )

        if not (texts := self._texts(names)):
            several = self.head and len(self.head.text_columns) > 1
            raise missing(
                f"the texts {', '.join(self.head.text_columns)}" if self.head and several else "the text",
                "text_columns",
            )
        others = [name for name in names if name not in texts]
        label = find_name(self._label_choices(), others)
        if labelled and not label:
            raise missing("the label", "label_column")
        ids = ("candidate_id", "SentenceID", "passage_id", "doc_id", "pid", "document_id", "id")
        own_id = find_name(self._id_choices("id_column", ids if is_ranking else _IDS), others)
        query_ids = self._id_choices("query_id_column", ("query_id", "qid", "QuestionID"))
        query_id = find_name(query_ids, others) if is_ranking else ""
        for key, found in [("id_column", own_id), ("query_id_column", query_id)]:
            if getattr(data, key) and not found:
                raise missing("", key)
        return Columns(texts, label if labelled else "", own_id, query_id)

    def _texts(self, names: Sequence[str]) -> Names:
        found = (tuple(find_name([name], names) for name in choice) for choice in self._text_choices())
        return next((columns for columns in found if all(columns)), ())

    def _text_choices(self) -> list[Names]:
        if self.data.text_columns:
            return [tuple(name.strip() for name in self.data.text_columns.split(","))]
        kind, headerless = self.benchmark.kind, self.benchmark.headerless
        usual: list[Names] = [*_NUMBERED, *_PAIRS, *((name,) for name in _SINGLES)]
        if kind in ("span", "choice"):
            usual = [(passage, "question") for passage in _PASSAGES]
        elif kind == "ranking":
            usual = [(query, candidate) for query in ("query", "question") for candidate in _CANDIDATES]
        usual += [headerless[:1]] if headerless else []
        trained = self.head.text_columns if self.head else ()
        return [trained, *(names for names in usual if len(names) == len(trained))] if trained else usual

    def _id_choices(self, key: str, usual: Names) -> Names:
        given = getattr(self.data, key)
        return (given,) if given else (getattr(self.head, key, ""), *usual)

    def _label_choices(self) -> list[str]:
        if self.data.label_column:
            return [self.data.label_column]
        usual = {
            "span": ["answers", "answer"],
            "choice": ["answer", "label"],
            "ranking": ["relevance", "label", "rel", "grade"],
        }.get(self.benchmark.kind, [*_CLASSES, "quality", "score", "rating"])
        return [self.head.label_column if self.head else "", *usual, *(self.benchmark.headerless or ())[1:]]
