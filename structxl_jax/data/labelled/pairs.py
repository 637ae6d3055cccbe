"""Reads texts that belong together: an anchor, its passage, and any negatives."""

import functools
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from structxl_jax.config.schema import LabelledDataConfig
from structxl_jax.data.labelled.beir import Collection
from structxl_jax.data.labelled.cells import are_flags, group_in
from structxl_jax.data.labelled.examples import Examples
from structxl_jax.data.labelled.records import Record
from structxl_jax.data.labelled.schema import Names, as_text, field
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name, plain_name, words_in

logger = logging.getLogger(__name__)

ANCHORS = ("anchor", "query", "question")
POSITIVES = ("positive", "pos", "positives", "positive_passages", "positive_ctxs")
_NO_ANSWERS = re.compile(r"""\[\]|\{['"](text|answer_start)['"]: ?(array\()?\[\].*""", re.DOTALL)
_BODIES = ("text", "passage", "content", "contents", "body", "document", "doc", "passage_text")
_NOUN = "(?:(?:passage|ctx|context|doc|document|text|sentence|answer|example|sample)s?)"
_POSITIVE = re.compile(rf"pos(?:itives?)?{_NOUN}?(\d{{0,9}})")
_NEGATIVE = re.compile(
    rf"(?:{_NOUN}?(?:hard|easy|random|mined|bm25)?neg(?:s|atives?)?{_NOUN}?"
    rf"|(?:wrong|incorrect|irrelevant){_NOUN})(\d{{0,9}})"
)
_SOUNDS_NEGATIVE = re.compile(
    r"neg(s|atives?)?\b|wrong|incorrect|(ir|non ?|not )relevant|distractor|rejected|\bbad\b|contradiction"
)
_ABOUT_PASSAGES = re.compile(r"(ids?|idx|index|indices|scores?|ranks?|sources?|types?)\d*$")
_PRINTED_LIST = re.compile(r"""\s*\[\s*((['"{]|np\.).*(['"})]|None|null|nan)\s*,?\s*)?\]\s*""", re.DOTALL)
_PRINTED_GROUP = re.compile(r"""\s*[({]\s*['"].*['"]\s*,?\s*[)}]\s*""", re.DOTALL)
_NO_PASSAGE = ("", "nan", "NaN", "NULL", "null", "None", "N/A")  # as programs write an empty cell


def judged_pairs(judgments: str, encoding: str) -> Iterable[Record]:
    """A record for each match in a BEIR folder."""
    collection = Collection(judgments, encoding)
    return (
        Record(judgment.place, {"query": collection.queries[judgment.query], "passage": passage})
        for judgment, passage in collection.matches()
    )


def pairs_in(record: Record, data: LabelledDataConfig) -> Iterable[Record]:
    """SQuAD holds an article's questions in one record, and a record may list several right passages."""
    fields = record.fields
    if "paragraphs" in fields:
        for paragraph in fields["paragraphs"]:
            for asked in paragraph["qas"]:
                pair = {"id": asked["id"], "question": asked["question"], "context": paragraph["context"]}
                if not asked.get("is_impossible"):
                    yield Record(f"{record.place}, question {asked['id']}", pair)
    elif columns := _chosen_positive_columns(tuple(fields), data):
        try:
            passages: list[Any] = [text for name in columns for text in passages_in(fields[name], record)]
        except InputError:  # `pair_texts` refuses it later, when a record can be skipped
            passages = [[fields[name] for name in columns]]
        right = find_name(POSITIVES, columns) or "positive"
        for passage in passages or [[]]:
            yield Record(record.place, {**fields, right: passage})
    elif not _is_unanswerable(record):
        yield record


def _chosen_positive_columns(names: Names, data: LabelledDataConfig) -> Names:
    if not data.text_columns:
        return positive_columns(names)
    named = find_name(data.text_columns.replace(" ", "").split(",")[1:2], names)
    return (named,) if find_name(POSITIVES, [named]) else ()


def pair_texts(cells: Sequence[Any], record: Record, data: LabelledDataConfig) -> tuple[str, ...]:
    """The anchor, its passage and its negatives. Without data.text_columns, negatives go by name."""
    if len(cells) < 2:
        raise InputError("config: data.text_columns must name two columns or more: query,passage.")
    right, wrong = passages_in(cells[1], record), list(cells[2:])
    if len(right) != 1 and (right or isinstance(cells[1], list)):
        raise InputError(
            f"{record.place}: {len(right)} passages stand where the right one belongs. Give one, or "
            "a list in a column named positive."
        )
    passage = "".join(right)
    if not data.text_columns:
        wrong += [record.fields[name] for name in negative_columns(tuple(record.fields))]
        passage = titled(passage, cells, record)
    return as_text(cells[0], record), passage, *(text for cell in wrong for text in passages_in(cell, record))


def require_passages(examples: Examples) -> None:
    """Refuses columns of flags or ids in the place of passages."""
    for what, part in [("passages", slice(1, 2)), ("negatives", slice(2, None))]:
        texts = [text for example in examples.rows for text in example.texts[part]]
        if texts and (are_flags(texts) or all(map(str.isdecimal, texts))):
            raise InputError(
                f'{examples.name}: the {what} are only marks or ids such as "{texts[0]}". Name the '
                "texts with --config.data.text_columns=A,B, and a column that is 1 for a match with "
                "--config.data.label_column=NAME."
            )
    if negatives := [len(example.texts) - 2 for example in examples.rows if len(example.texts) > 2]:
        logger.info("%s of them have negatives, %s in all.", f"{len(negatives):,}", f"{sum(negatives):,}")


def _is_unanswerable(record: Record) -> bool:
    """A question of SQuAD 2 with a record of its own, as the hub has it."""
    mark, answers = (field(record, name, optional=True) for name in ("is_impossible", "answers"))
    if mark is not None:
        return str(mark).strip().casefold() in ("true", "1", "1.0", "yes")
    return "context" in record.fields and bool(_NO_ANSWERS.fullmatch(str(answers)))


@functools.lru_cache(256)
def positive_columns(names: Names) -> Names:
    return _columns(_POSITIVE, names)


@functools.lru_cache(256)
def negative_columns(names: Names) -> Names:
    return _columns(_NEGATIVE, names)


def _columns(pattern: re.Pattern[str], names: Names) -> Names:
    """Hard ones first and then by number, in whatever order the file has them."""
    found = {name: match for name in names if (match := pattern.fullmatch(plain_name(name)))}
    order = {
        name: ("hard" not in matched[0], int(matched[1] or -1), matched[0]) for name, matched in found.items()
    }
    return tuple(sorted(order, key=order.__getitem__))


def has_negatives(name: str, cells: Sequence[Any]) -> bool:
    """Whether a column seems to, by a word of its name and by holding words."""
    is_named = _SOUNDS_NEGATIVE.search(" ".join(words_in(name))) and not _ABOUT_PASSAGES.search(
        plain_name(name)
    )
    return bool(is_named) and any(re.search(r"[^\W\d]", str(cell)) for cell in cells)


def passages_in(cell: Any, record: Record) -> list[str]:
    """A text, an object with a text and perhaps a title, or a list of these, which a table may spell out."""
    if isinstance(cell, str) and _PRINTED_LIST.fullmatch(cell) and isinstance(cell := group_in(cell), str):
        raise InputError(f"{record.place}: {cell!r:.40} is a list that cannot be read. Write it as JSON.")
    if isinstance(cell, str) and _PRINTED_GROUP.fullmatch(cell) and isinstance(group_in(cell), list):
        cell = group_in(cell)
    if isinstance(cell, list):
        texts = [text for item in cell for text in _passages_of_item(item, record)]
    else:
        texts = _passages_of_item(cell, record)
    return [text for text in texts if text.strip() not in _NO_PASSAGE]


def _passages_of_item(item: Any, record: Record) -> list[str]:
    if isinstance(item, list):
        return passages_in(item, record)
    if not isinstance(item, Mapping):
        return [as_text(item, record)]
    if not (body := find_name(_BODIES, list(item))):
        raise InputError(f'{record.place}: the passage {item!r:.40} has no "text". Give it one.')
    title = field(Record(record.place, item), "title", optional=True)
    return [" ".join(as_text(part, record) for part in (title, item[body])).strip()]


def titled(passage: str, cells: Sequence[Any], record: Record) -> str:
    """In a record of query, title and text, the title goes before the text, as it does in a corpus."""
    title, body = _title_and_body(tuple(record.fields))
    if title and body and record.fields[body] is cells[1] and record.fields[title] is not cells[0]:
        return f"{as_text(record.fields[title], record)} {passage}".strip()
    return passage


@functools.lru_cache(256)
def _title_and_body(names: Names) -> tuple[str, str]:
    return find_name(["title"], names), find_name(_BODIES, names)
