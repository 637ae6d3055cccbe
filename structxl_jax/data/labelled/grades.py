"""The label of a pair: a number that is higher the closer its texts are, and 0 or less for no match."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from structxl_jax.config.schema import LabelledDataConfig
from structxl_jax.data.labelled.examples import Example, Examples
from structxl_jax.data.labelled.numbers import numbers
from structxl_jax.data.labelled.records import Record
from structxl_jax.data.labelled.schema import TITLES, leave_out, with_label
from structxl_jax.data.labelled.totals import require_no_totals
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name, plain_name, words_in

_MATCHES = ("duplicate", "match", "relevant", "paraphrase", "similar", "equivalent", "selected", "correct")
SCORES = ("score", "similarity", "similarity_score", "relatedness_score")
GRADES = ("relevance", "rel", "grade", *(f"is_{word}" for word in _MATCHES))
LABELS = ("label", "labels", "gold_label")  # these may as well hold classes
_CLASSES = ("class", "category", "target", "sentiment")
_OTHER_LABELS = (*_MATCHES, "class", "target", "quality", "rating", "judgment", "judgement", "relatedness")

_YES = ("true", "t", "yes", "y", "same", "related", "positive", "pos", *_MATCHES)
_NO = (
    *("false", "f", "no", "n", "different", "unrelated", "negative", "neg", "irrelevant", "dissimilar"),
    *("mismatch", "incorrect", *(prefix + word for prefix in ("not", "non", "no", "nota") for word in _YES)),
)
_WORDS = dict.fromkeys(_YES, "1") | dict.fromkeys(_NO, "0")
_INFERENCES = {"entailment", "notentailment", "neutral", "contradiction"}
_LABEL_WORDS = {"label", "verdict", "relevance", "judgment", "judgement", "match", "sim", "similarity"}
_REVERSED_WORDS = {"distance", "dist", "negative", "dissimilar", "dissimilarity", "different", "mismatch"}
_MANY_CELLS, _MOST_VALUES = 100, 5
_SMALL_NUMBER = re.compile(r"[-+]?(\d|10)([.,]\d*)?")
_COUNTS = re.compile(
    r"((?<!val)ids?|idx|index|no|nr|num|number|rank|position|page|start|end|count|length|version|fold|turn|row)\d*$"
    r"|^(\d+|unnamed\d*)$"
)


def with_grade(example: Example, record: Record, label_column: str, data: LabelledDataConfig) -> Example:
    """Words for yes and no become 1 and 0, and those of `data.label_names` become 0, 1, 2, ..."""
    if isinstance(record.fields.get(label_column), list):
        raise InputError(
            f'{record.place}: "{label_column}" is a list, where a pair has one number. Give a row for '
            f"each pair, or pass --config.data.ignore_columns={label_column}."
        )
    example = with_label(example, record, label_column)
    if not (example.label and any(map(str.isalpha, example.label))):
        return example
    named = enumerate(filter(None, data.label_names.split(",")))
    words = {plain_name(name): str(grade) for grade, name in named} or _WORDS
    return example._replace(label=words.get(plain_name(example.label), example.label))


def checked_pairs(examples: Examples, data: LabelledDataConfig) -> Examples:
    """Refuses empty texts, a spreadsheet's row of totals, and labels that are classes."""
    if empty := [example for example in examples.rows if not any(example.texts)]:
        leave_out(f"{empty[0].place}: both texts are empty. Remove the row.", len(empty), data)
        examples = examples._replace(rows=[example for example in examples.rows if any(example.texts)])
        if not examples.rows:
            raise InputError(f"{examples.name} holds no pairs. Give a file with a row for each.")
    for side, column in enumerate(examples.text_columns[:2]):
        if not any(example.texts[side] for example in examples.rows):
            raise InputError(
                f'{examples.name}: every cell of "{column}" is empty. Name the two texts with '
                "--config.data.text_columns=A,B."
            )
    if not all(examples.rows[-1].texts[:2]):
        require_no_totals(examples.rows)
    worded = [example for example in examples.rows if example.label and not re.search(r"\d", example.label)]
    if len(worded) > len(examples.rows) / 2:
        raise InputError(
            f'{worded[0].place}: "{worded[0].label:.40}" in "{examples.label_column}" is a class, and '
            "not how close two texts are. List the classes from the farthest to the closest with "
            f"--config.data.label_names=A,B,C, or if every pair is a match, {_ignoring(examples)}."
        )
    return examples


def looks_like_label(name: str, cells: Sequence[Any]) -> bool:
    """By its name, or by holding words for yes and no, or small numbers that count nothing."""
    if find_name([*SCORES, *GRADES, *LABELS, *_OTHER_LABELS], [name]):
        return True
    values = {str(cell).strip() for cell in cells}
    words = {_WORDS.get(word, word) for word in map(plain_name, values)}
    if _COUNTS.search(plain_name(name)):
        return False
    if len(values) > 1 and ({*words_in(name)} & _LABEL_WORDS or _says_no(words)):
        return True
    if words <= {"0", "1", *_INFERENCES}:  # a long file may have all its matches first
        return len(values) > 1 or len(cells) >= _MANY_CELLS
    return len(values) > 1 and all(map(_SMALL_NUMBER.fullmatch, values))


def _says_no(words: Collection[str]) -> bool:
    """Whether one of a few values means no match: `Irrelevant`, `hard_negative`, or 0 beside `n/a`."""
    return len(words) <= _MOST_VALUES and any(word == "0" or "negative" in word for word in words)


def refuse_classes(examples: Examples, cure: str) -> None:
    """Numbered classes look like grades. In NLI's, the closest pairs have the lowest number."""
    column, first = examples.label_column, examples.text_columns[:1]
    if _REVERSED_WORDS & {*words_in(column)}:
        raise InputError(
            f'{examples.name}: "{column}" sounds as if it were higher the further apart two texts are. '
            f"Give a column that is higher for closer texts, or if this one is, {cure}."
        )
    values = set(numbers(examples.rows))
    are_whole = all(value.is_integer() for value in values)
    is_yes_or_no = (values <= {0, 1} or values <= {-1, 1}) and not find_name(["premise"], first)
    may_be_classes = are_whole and not is_yes_or_no and find_name([*LABELS, *_CLASSES], [column])
    is_about_a_document = find_name(TITLES, first) and find_name([*LABELS, *_CLASSES, "score"], [column])
    if may_be_classes or is_about_a_document:
        shown = ", ".join(f"{value:g}" for value in sorted(values)[:6]) + ", ..." * (len(values) > 6)
        raise InputError(
            f'{examples.name}: "{column}" holds {shown}, which may be classes, and not how close two texts '
            f"are. If a higher number means closer, {cure}. If every pair is a match, {_ignoring(examples)}."
        )


def pair_scores(examples: Sequence[Example]) -> list[float]:
    if several := next((example for example in examples if len(example.texts) > 2), None):
        raise InputError(f"{several.place}: a score is for two texts. Name two in data.text_columns.")
    return numbers(examples)


def judged_passages(examples: Sequence[Example]) -> dict[str, dict[str, int]]:
    """The grades of the passages that match each query. Of two grades for one pair, the lower counts."""
    given = [1.0] * len(examples) if examples[0].label is None else numbers(examples)
    lowest: dict[tuple[str, ...], int] = {}
    for example, grade in zip(examples, given, strict=True):
        if not grade.is_integer():
            raise InputError(
                f"{example.place}: {grade} is no whole grade, as search needs. Give whole ones, or score "
                "these pairs with `evaluate --config similarity`."
            )
        lowest[example.texts[:2]] = min(int(grade), lowest.get(example.texts[:2], int(grade)))
    queries: dict[str, dict[str, int]] = {}
    for (query, passage), grade in lowest.items():
        if grade > 0:
            queries.setdefault(query, {})[passage] = grade
    if not queries:
        raise InputError(f"{examples[0].place}: no pair of this set is a match. Give one a grade above 0.")
    return queries


def _ignoring(examples: Examples) -> str:
    return f"pass --config.data.ignore_columns={examples.label_column}"
