"""The records of Label Studio, doccano, Prodigy and spaCy, as a text with its spans under one name."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from structxl_jax.data.labelled.cells import list_in
from structxl_jax.data.labelled.entities import ENTITIES, SPAN_COLUMNS, TAG_COLUMNS, WORD_COLUMNS
from structxl_jax.data.labelled.spans import SPAN_KEYS, has_spans
from structxl_jax.files.names import find_name

Fields = Mapping[str, Any]

_UNANNOTATED = "not annotated"


def is_accepted(fields: Fields) -> bool:
    """The other is Prodigy's verdict on a whole record."""
    return fields.get(ENTITIES) != _UNANNOTATED and fields.get("answer") not in ("reject", "ignore")


def annotated_texts(fields: Fields, is_predicted: bool = False) -> Iterator[Fields]:
    pairs = fields.get("annotations")
    if isinstance(fields.get("data"), Mapping):
        yield _label_studio_task(fields, is_predicted)
    elif "text" not in fields and has_spans(pairs) and isinstance(pairs[0], list):  # type: ignore[index]
        yield from (_with_entities({"text": pair[0], **pair[1]}) for pair in pairs or () if pair)  # spaCy's
    else:
        yield _with_entities(fields)


def _label_studio_task(task: Fields, is_predicted: bool) -> Fields:
    """Its last annotation counts, unless another is marked as the truth."""
    given = (is_predicted and task.get("predictions")) or task.get("annotations") or task.get("completions")
    done = [
        annotation
        for annotation in given or ()
        if isinstance(annotation, Mapping) and not annotation.get("was_cancelled")
    ]
    done = [annotation for annotation in done if annotation.get("ground_truth")] or done
    values = [part.get("value") or {} for annotation in done[-1:] for part in annotation["result"]]
    # What was chosen or written about a region has its offsets too, and no labels.
    regions = [value for value in values if "start" in value and "labels" in value] or [
        value | {"labels": [path[-1] for path in value["taxonomy"]]}
        for value in values
        if "start" in value and "taxonomy" in value
    ]
    imported = {name: cell for name, cell in task["data"].items() if not _is_marks(name, cell)}
    example_id = {"id": task["id"]} if "id" in task else {}
    return imported | example_id | {ENTITIES: regions if done else _UNANNOTATED}


def _is_marks(name: str, cell: Any) -> bool:
    return isinstance(cell, list) and bool(find_name([name], (*TAG_COLUMNS, *SPAN_COLUMNS)))


def _with_entities(fields: Fields) -> Fields:
    """The tools leave out the spans of a text that has none, and some list tokens beside a text."""
    names = list(fields)
    found = dict.fromkeys(find_name([name], names) for name in SPAN_COLUMNS)
    given = [listed_spans(fields[name]) for name in found if name]
    lists = [cell for cell in given if isinstance(cell, list)]
    spans = next(filter(has_spans, lists), next(iter(lists), None))
    words_name = find_name(WORD_COLUMNS, names)
    words = list_in(fields.get(words_name))
    has_spans_only = isinstance(words, list) and spans is not None and not _has_tags(fields)
    is_beside = words is None or has_spans(words) or has_spans(spans) or (has_spans_only and not spans)
    if words_name and is_beside and find_name(["text"], names):
        fields, words_name = {name: cell for name, cell in fields.items() if name != words_name}, ""
    is_a_word = find_name(["word", "token"], names) and not find_name(["text"], names)
    if words_name or is_a_word or _has_tags(fields):
        return fields
    if "annotation_id" in fields and fields["annotation_id"] in (None, ""):  # Label Studio's JSON-MIN and CSV
        return {**fields, ENTITIES: _UNANNOTATED}
    others = {name: cell for name, cell in fields.items() if name != find_name([ENTITIES], names)}
    return others | {ENTITIES: next(iter(given), []) if spans is None else spans}


def _has_tags(fields: Fields) -> bool:
    return bool(find_name(TAG_COLUMNS, list(fields)))


def listed_spans(cell: Any) -> Any:
    """A list, also from a list for each of the spans' fields, or from spaCy's one named group of them."""
    cell = list_in(cell)
    if not isinstance(cell, Mapping) or not all(isinstance(values, Sequence) for values in cell.values()):
        return cell
    if find_name(SPAN_KEYS[0], list(cell)) and len({len(values) for values in cell.values()}) == 1:
        return [dict(zip(cell, values, strict=True)) for values in zip(*cell.values(), strict=True)]
    return next(iter(cell.values()), []) if len(cell) < 2 else cell
