"""How texts that belong together are read: an anchor, its passage, and then any that are wrong for it."""

import itertools
import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any

from structxl_jax.data.labelled.beir import Collection, is_judgments
from structxl_jax.data.labelled.cells import are_flags
from structxl_jax.data.labelled.examples import Example, Examples
from structxl_jax.data.labelled.grades import GRADES, LABELS, SCORES, Graded, looks_like_label
from structxl_jax.data.labelled.passage_cells import (
    has_negatives,
    negative_columns,
    passages_in,
    positive_columns,
    titled,
)
from structxl_jax.data.labelled.records import Reading, Record
from structxl_jax.data.labelled.schema import PAIRS, Names, as_text, field
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name

logger = logging.getLogger(__name__)

_ANCHORS = ("anchor", "query", "question")
_POSITIVES = ("positive", "pos", "positives", "positive_passages", "positive_ctxs")
_NO_ANSWERS = re.compile(r"""\[\]|\{['"](text|answer_start)['"]: ?(array\()?\[\].*""", re.DOTALL)


class TextPairs(Graded):
    """Negatives are found in each record by their names, unless data.text_columns names the columns."""

    usual_texts = (
        *itertools.product(_ANCHORS, (*_POSITIVES, "context")),
        *PAIRS,
        ("anchor", "passage"),
        ("title", "text"),
    )
    usual_labels = (*SCORES, *LABELS, *GRADES)
    needs_label = False

    def records(self, name: str, reading: Reading) -> Iterable[Record]:
        if not is_judgments(name):
            return super().records(name, reading)
        collection = Collection(name, reading.encoding)
        return (
            Record(own.place, {"query": collection.queries[own.query], "passage": passage})
            for own, passage in collection.matches()
        )

    def flattened(self, record: Record) -> Iterable[Record]:
        """SQuAD holds an article's questions in one record, and a record may list several right passages."""
        fields, names = record.fields, tuple(record.fields)
        if "paragraphs" in fields:
            for paragraph in fields["paragraphs"]:
                for asked in paragraph["qas"]:
                    pair = {"id": asked["id"], "question": asked["question"], "context": paragraph["context"]}
                    if not asked.get("is_impossible"):
                        yield Record(f"{record.place}, question {asked['id']}", pair)
        elif columns := self._positive_columns(names):
            try:
                passages: list[Any] = [own for name in columns for own in passages_in(fields[name], record)]
            except InputError:  # `with_texts` refuses it, where a record can be skipped
                passages = [[fields[name] for name in columns]]
            right = find_name(_POSITIVES, columns) or "positive"
            for passage in passages or [[]]:
                yield Record(record.place, {**fields, right: passage})
        elif not _is_unanswerable(record):
            yield record

    def find_label(self, wanted: Sequence[str], names: Sequence[str]) -> str:
        """In MRPC's layout `Quality` says whether two texts match. Elsewhere it may judge a text alone."""
        is_mrpc = not self.data.label_column and find_name(["#1 ID"], names)
        return find_name([*wanted, "quality"] if is_mrpc else wanted, names)

    def _positive_columns(self, names: Names) -> Names:
        if not self.data.text_columns:
            return positive_columns(names)
        named = find_name(self.data.text_columns.replace(" ", "").split(",")[1:2], names)
        return (named,) if find_name(_POSITIVES, [named]) else ()

    def with_texts(self, plain: Example, cells: Sequence[Any], record: Record) -> Example:
        if len(cells) < 2:
            raise InputError("config: data.text_columns must name two columns or more: query,passage.")
        right, wrong = passages_in(cells[1], record), list(cells[2:])
        if len(right) != 1 and (right or isinstance(cells[1], list)):
            raise InputError(
                f"{record.place}: {len(right)} passages stand where the right one belongs. Give one, or "
                "a list in a column named positive."
            )
        passage = "".join(right)
        if not self.data.text_columns:
            wrong += [record.fields[name] for name in negative_columns(tuple(record.fields))]
            passage = titled(passage, cells, record)
        negatives = (own for cell in wrong for own in passages_in(cell, record))
        return plain._replace(texts=(as_text(cells[0], record), passage, *negatives))

    def is_optional(self, columns: Names, position: int) -> bool:
        return position > 1 or super().is_optional(columns, position)

    def key_for_unread(self, name: str, cells: Sequence[Any]) -> str:
        if negative_columns((name,)) or positive_columns((name,)) or find_name(["is_impossible"], [name]):
            return ""
        if has_negatives(name, cells):
            return "text_columns"
        return "label_column" if looks_like_label(name, cells) else ""

    def checked(self, examples: Examples) -> Examples:
        for what, part in [("passages", slice(1, 2)), ("negatives", slice(2, None))]:
            texts = [text for row in examples.rows for text in row.texts[part]]
            if texts and (are_flags(texts) or all(map(str.isdecimal, texts))):
                raise InputError(
                    f'{examples.name}: the {what} are only marks or ids such as "{texts[0]}". Name the '
                    "texts with --config.data.text_columns=A,B, and a column that is 1 for a match with "
                    "--config.data.label_column=NAME."
                )
        if negatives := [len(row.texts) - 2 for row in examples.rows if len(row.texts) > 2]:
            logger.info("%s of them have negatives, %s in all.", f"{len(negatives):,}", f"{sum(negatives):,}")
        return super().checked(examples)

    def identity(self, example: Example) -> Sequence[str]:
        return example.texts[:1]

    def split_keys(self, example: Example) -> Sequence[str]:
        return example.texts[:2]


def _is_unanswerable(record: Record) -> bool:
    """A question of SQuAD 2 with a record of its own, as the hub has it."""
    mark, answers = (field(record, name, optional=True) for name in ("is_impossible", "answers"))
    if mark is not None:
        return str(mark).strip().casefold() in ("true", "1", "1.0", "yes")
    return "context" in record.fields and bool(_NO_ANSWERS.fullmatch(str(answers)))
