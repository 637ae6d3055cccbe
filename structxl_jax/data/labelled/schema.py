"""What a task tells the reader of labelled files, and the functions that read a record's cells."""

import itertools
import json
import logging
import math
import re
import statistics
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from structxl_jax.config.schema import LabelledDataConfig
from structxl_jax.data.labelled.examples import Example, Examples, Prediction
from structxl_jax.data.labelled.records import Reading, Record, read_records
from structxl_jax.errors import InputError
from structxl_jax.files.lines import as_unicode
from structxl_jax.files.names import find_name, plain_name, words_in

logger = logging.getLogger(__name__)

Names = tuple[str, ...]
Writer = Callable[[Sequence[Example], Sequence[Prediction]], str]

_NUMBERED = [
    tuple(f"{stem}{number}" for number in range(1, count + 1))
    for count in range(8, 1, -1)
    for stem in ("sentence", "text", "question")
]
_PAIRS = [
    ("premise", "hypothesis"),
    ("text_a", "text_b"),
    ("sent0", "sent1"),
    ("sentence_a", "sentence_b"),
    ("text", "text_pair"),
    ("#1 String", "#2 String"),
    ("question", "sentence"),
]
TITLES = ("title", "subject", "headline", "heading")
CANDIDATES = ("candidate", "passage", "sentence", "document", "text", "answer")
SINGLE_TEXTS = ("text", "sentence", "review", "content", "document", "body", "comment", "message", "tweet")
_BODIES = (*SINGLE_TEXTS, "description", "abstract")
TITLED = tuple(itertools.product(TITLES, _BODIES))
_TEXTS = (
    *TITLES,
    *_BODIES,
    *["summary", "query", "question", "answer", "passage", "context", "premise", "hypothesis"],
    "aspect",
)
_CLASSES = ("label", "gold_label", "labels", "class", "category", "target", "sentiment", "is_duplicate")
QUERY_PAIRS = tuple(
    itertools.product(("query", "question"), dict.fromkeys([*CANDIDATES, *SINGLE_TEXTS, "doc"]))
)
PAIRS = (*_NUMBERED, *_PAIRS, *QUERY_PAIRS)
ABOUT_A_PASSAGE = [(passage, "question") for passage in ("context", "passage", "article")]
_FEWEST_WORDS = 5
# Scripts without spaces have about two characters to the word. Keywords are shorter than prose.
_UNSPACED_STRETCH = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+")
_WORD = re.compile(r"(?<!\S)\W?[^\W\d_]{2}")


class Schema:
    """Which columns a task reads, and how. The defaults read one label for one or more texts."""

    usual_texts: Sequence[Names] = (*PAIRS, *TITLED, *((name,) for name in SINGLE_TEXTS))
    usual_labels: Names = (*_CLASSES, "quality", "score", "rating", "cats", "categories")
    usual_ids: Names = ("id", "idx", "index", "pairID", "guid")
    usual_query_ids: Names = ()  # empty unless examples are grouped by query
    pair = ""  # names the texts, if there must be exactly two. A split keeps each first text on one side.
    needs_label = True  # otherwise a label is read where there is one
    writers: Mapping[str, Writer] = {}  # prediction formats that only this task has, by suffix
    data: LabelledDataConfig = LabelledDataConfig()  # what the user says of the files

    def records(self, name: str, reading: Reading) -> Iterable[Record]:
        return read_records(name, reading)

    def flattened(self, record: Record) -> Iterable[Record]:
        """A record for each example that this one holds."""
        return [record]

    def find_label(self, wanted: Sequence[str], names: Sequence[str]) -> str:
        return find_name(wanted, names)

    def with_texts(self, plain: Example, cells: Sequence[Any], record: Record) -> Example:
        return plain._replace(texts=tuple(as_text(cell, record) for cell in cells))

    def example(self, plain: Example, record: Record, label_column: str) -> Example:
        """Completes an example that has its id and its texts as they stand."""
        return with_label(plain, record, label_column)

    def checked(self, examples: Examples) -> Examples:
        """Checks a whole labelled set, and settles what only all examples can tell, such as a tag scheme."""
        return examples

    def is_optional(self, columns: Names, position: int) -> bool:
        """Whether a record may lack this one of the texts' columns."""
        return len(columns) > 1 and plain_name(columns[position]) in TITLES

    def key_for_unread(self, name: str, cells: Sequence[Any]) -> str:
        """The key that would read this unread column, if its name or first cells show that one should."""
        if self.pair:  # An article's title or a question's category is no part of such a task.
            return ""
        words = words_in(name)
        if _is_among(name, self.usual_labels) or words[-1:] in (["label"], ["labels"]):
            return "label_column"
        is_title = {*words} & {*TITLES} and any(re.search(r"[^\W\d] ", str(cell)) for cell in cells)
        return "text_columns" if is_title or _is_among(name, _TEXTS) or _is_prose(cells) else ""

    def outranks(self, cells: Sequence[Any], label_cells: Sequence[Any]) -> bool:
        """Whether an unread column is a likelier label than the one that was found by its name."""
        return False

    def lacks_text(self, example: Example) -> bool:
        return not all(example.texts)

    def identity(self, example: Example) -> Sequence[str]:
        """The texts that identify an example: a model that was trained on them has seen it."""
        return example.texts[:1] if self.usual_query_ids else example.texts

    def split_keys(self, example: Example) -> Sequence[str]:
        """The passage or query. Examples that share one are all in the dev set, or none is."""
        return example.texts[:1] if self.pair else ()

    def stratum(self, example: Example) -> str:
        """The class to stratify by when a dev set is held out."""
        return ""


def with_label(example: Example, record: Record, label_column: str) -> Example:
    """With its texts stripped, and its one label, if a column is given."""
    label = as_label(field(record, label_column), record) if label_column else None
    return example._replace(texts=tuple(text.strip() for text in example.texts), label=label)


def leave_out(first_fault: Exception | str, count: int, data: LabelledDataConfig) -> None:
    """Refuses so many bad records, unless they are to be skipped."""
    if not data.skip_bad_records:
        raise InputError(
            f"{first_fault} To leave out such records ({count:,} in all), pass --skip-bad-records."
        )
    logger.warning("%s Such records are skipped (%s in all).", first_fault, f"{count:,}")


def field(record: Record, name: str, optional: bool = False) -> Any:
    if name not in record.fields and not (name := find_name([wanted := name], list(record.fields))):
        if optional:
            return None
        raise InputError(f'{record.place}: "{wanted}" is missing. Fill it in, or remove the row.')
    return record.fields[name]


def as_text(value: Any, record: Record) -> str:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise InputError(f"{record.place}: {value!r:.40} is not UTF-8 text. Give a string.") from None
    if isinstance(value, Iterable) and not isinstance(value, str):
        raise InputError(f"{record.place}: {value!r:.40} stands where text belongs. Give a string.")
    is_empty = value is None or (isinstance(value, float) and math.isnan(value))
    return "" if is_empty else as_unicode(str(value))


def as_label(value: Any, record: Record) -> str:
    if isinstance(value, list):
        raise InputError(
            f"{record.place}: {value!r:.40} stands where one label belongs. Give one, or for any number of "
            "labels pass --config.task.target=labels."
        )
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not (label := json.dumps(value) if isinstance(value, bool) else as_text(value, record).strip()):
        raise InputError(f"{record.place}: the label is empty. Fill it in, or remove the row.")
    return unicodedata.normalize("NFC", label)


def _is_among(name: str, usual: Iterable[str]) -> bool:
    """Also with a number after it, as `label2`, or as pandas renames a second `text`."""
    return plain_name(name).rstrip("0123456789") in map(plain_name, usual)


def _is_prose(cells: Sequence[Any]) -> bool:
    """Sentences that differ from row to row, unlike a source's name."""
    texts = [cell[:1000] for cell in cells if isinstance(cell, str) and cell.lstrip()[:1] not in "[{"]
    if not texts or 2 * len(texts) <= len(cells) or 2 * len(set(texts)) <= len(texts):
        return False
    return statistics.median(map(_word_count, texts)) >= _FEWEST_WORDS


def _word_count(text: str) -> float:
    return max([len(_WORD.findall(text)), *(len(stretch) / 2 for stretch in _UNSPACED_STRETCH.findall(text))])
