"""Entities that a file gives by their offsets, which tools count in different units."""

import bisect
import itertools
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from structxl_jax.config.schema import LabelledDataConfig
from structxl_jax.data.labelled.entities import Entity
from structxl_jax.data.labelled.examples import Example
from structxl_jax.data.labelled.records import Record
from structxl_jax.data.labelled.schema import as_label, leave_out
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name
from structxl_jax.text.words import is_unspaced

SPAN_KEYS = (
    ("start", "start_offset", "start_char", "start_index", "begin"),
    ("end", "end_offset", "end_char", "end_index"),
    ("label", "labels", "type", "entity_group", "tag"),
)
# A browser counts an emoji as two characters. Each unit has an encoding, and a size in its bytes.
_ENCODINGS = {"utf16": ("utf-16-le", 2), "bytes": ("utf-8", 1)}
_UNITS = ("characters", *_ENCODINGS)
_OFFSET = re.compile(r"-?\d{1,18}(\.0*)?")
_MOST_CUT = 0.1  # the share of spans that may begin or end inside a word, as slips of the mouse do
_SAY_HOW = (
    "Say what the offsets count, with --config.data.span_units=characters, utf16, bytes or words; and pass "
    "--config.data.span_ends=inclusive if an end is the span's last position"
)


class _Span(NamedTuple):
    start: int
    end: int
    label: str
    text: str | None  # what the file says that it holds


class _Placed(NamedTuple):
    """A record's spans, if their offsets are in one unit."""

    entities: tuple[Entity, ...] = ()
    fault: str = ""  # why they cannot be
    cut: tuple[Entity, ...] = ()  # those that cut a word, and do not name their text
    ragged: int = 0  # how many have a space at an edge

    @property
    def misfits(self) -> int:
        return 3 * bool(self.fault) + 2 * len(self.cut) + self.ragged


@dataclass(frozen=True, eq=False)
class UnsettledSpans:
    """A label until the whole set has shown what its offsets count."""

    by_unit: Mapping[str, _Placed]


def has_spans(items: Any) -> bool:
    return isinstance(items, list) and bool(items) and isinstance(items[0], list | tuple | Mapping)


def read_spans(
    given: Sequence[Any], example: Example, record: Record, data: LabelledDataConfig
) -> tuple[Entity, ...] | UnsettledSpans:
    spans = [_span(item, record, data) for item in given if not _is_rejected(item)]
    units = (
        [data.span_units]
        if data.span_units != "auto"
        else _UNITS[: 1 if example.texts[0].isascii() else None]
    )
    offsets = {unit: _offsets(example, unit) for unit in units} if spans else {}
    by_unit = {unit: _placed(spans, example, offsets, unit) for unit in offsets}
    if by_unit and all(reading.fault for reading in by_unit.values()):
        raise InputError(by_unit[units[0]].fault)
    if not by_unit or data.span_units != "auto":
        return by_unit[units[0]].entities if by_unit else ()
    return UnsettledSpans(dict.fromkeys(_UNITS, by_unit[units[0]]) | by_unit)


def with_settled_spans(examples: Sequence[Example], data: LabelledDataConfig) -> list[Example]:
    """In the one unit in which the set's spans fit its words."""
    unsettled = [example for example in examples if isinstance(example.label, UnsettledSpans)]
    unit = _best_unit(unsettled)
    placed = [example.label.by_unit[unit] for example in unsettled]
    cuts = [
        (example, entity)
        for example, reading in zip(unsettled, placed, strict=True)
        for entity in reading.cut
    ]
    if len(cuts) <= _MOST_CUT * sum(len(reading.entities) for reading in placed):
        cuts = [(example, entity) for example, entity in cuts if _is_shifted(example.texts[0], entity)]
    if cuts:
        example, (start, end, _) = cuts[0]
        raise InputError(
            f'{example.place}: the span "{example.texts[0][start:end]:.40}" cuts a word '
            f"({len(cuts):,} in all). {_SAY_HOW}. Spans that are meant so are read as they are once the "
            "unit is given."
        )
    if faults := [reading.fault for reading in placed if reading.fault]:
        leave_out(faults[0], len(faults), data)
    return [
        example._replace(label=example.label.by_unit[unit].entities)
        if isinstance(example.label, UnsettledSpans)
        else example
        for example in examples
        if not (isinstance(example.label, UnsettledSpans) and example.label.by_unit[unit].fault)
    ]


def _best_unit(examples: Sequence[Example]) -> str:
    """Characters, unless another unit fits better. It must then leave no doubt."""
    usual = _UNITS[0]

    def misfits(some: Sequence[Example], unit: str) -> int:
        return sum(example.label.by_unit[unit].misfits for example in some)

    best = min(_UNITS, key=lambda unit: misfits(examples, unit))
    rival = "utf16" if best == usual else best
    differing = [
        example
        for example in examples
        if example.label.by_unit[rival][:2] != example.label.by_unit[usual][:2]
    ]
    fewer, more = sorted(misfits(differing, unit) for unit in (usual, rival))
    if differing and (fewer == more or (best != usual and 4 * fewer > more)):
        raise InputError(
            f"{differing[0].place}: its spans hold other words in characters than in {rival}, and the set "
            f"does not show which is meant. {_SAY_HOW}."
        )
    return best


def _is_rejected(span: Any) -> bool:
    """Prodigy keeps rejected spans, with its verdict."""
    return isinstance(span, Mapping) and span.get("answer") in ("reject", "ignore")


def _span(span: Any, record: Record, data: LabelledDataConfig) -> _Span:
    parts, text = span if isinstance(span, list | tuple) else [], None
    if isinstance(span, Mapping):
        parts, text = [span.get(find_name(keys, list(span))) for keys in SPAN_KEYS], span.get("text")
    if len(parts) < 3 or not all(_OFFSET.fullmatch(str(offset)) for offset in parts[:2]):
        raise InputError(f'{record.place}: {span!r:.60} is no span. Write it as [start, end, "label"].')
    start, end = (int(str(offset).partition(".")[0]) for offset in parts[:2])
    labels = parts[2] if isinstance(parts[2], list) else [parts[2]]
    if len(labels) != 1:
        raise InputError(
            f"{record.place}: the span from {start} to {end} has {len(labels)} labels. Give one."
        )
    end += data.span_ends == "inclusive"
    return _Span(start, end, as_label(labels[0], record), text if isinstance(text, str) else None)


def _offsets(example: Example, unit: str) -> Sequence[int] | None:
    """Where each character starts in this unit, and where the text ends. None for words."""
    text = example.texts[0]
    if unit not in _ENCODINGS:
        return None if unit == "words" else range(len(text) + 1)
    encoding, size = _ENCODINGS[unit]
    sizes = {character: len(character.encode(encoding)) // size for character in set(text)}
    return list(itertools.accumulate(map(sizes.__getitem__, text), initial=0))


def _in_characters(span: _Span, example: Example, offsets: Sequence[int] | None) -> tuple[int, int] | None:
    if offsets is None:
        is_inside = example.has_words and 0 <= span.start < span.end <= len(example.word_W2)
        return (
            (int(example.word_W2[span.start, 0]), int(example.word_W2[span.end - 1, 1]))
            if is_inside
            else None
        )
    start, end = (bisect.bisect_left(offsets, offset) for offset in span[:2])
    return (start, end) if start < end < len(offsets) and (offsets[start], offsets[end]) == span[:2] else None


def _placed(
    spans: Sequence[_Span], example: Example, offsets: Mapping[str, Sequence[int] | None], unit: str
) -> _Placed:
    """A span that names its text is where that text is, in whichever unit."""
    text, entities, cut, ragged = example.texts[0], set(), [], 0
    for span in spans:
        units = [unit] if span.text is None else offsets
        places = filter(None, (_in_characters(span, example, offsets[unit_name]) for unit_name in units))
        start, end = next((place for place in places if _holds(text[slice(*place)], span.text)), (0, 0))
        if not (inside := text[start:end]).strip():
            cause = f"holds none, or not only, of the text's {len(text)} characters"
            cause = cause if span.text is None else f'is not "{span.text:.40}"'
            where = f"{example.place}: the span from {span.start} to {span.end}"
            return _Placed(fault=f"{where} {cause}. Correct it, counting from 0. {_SAY_HOW}.")
        start += len(inside) - len(inside.lstrip())
        entities.add(entity := Entity(start, start + len(inside.strip()), span.label))
        if span.text is None:
            cut += [entity] * any(_cuts(text, entity))
            ragged += inside != inside.strip()
    for first, second in itertools.pairwise(sorted(entities)):
        if second.start < first.end:
            cause = f"the spans {list(first)} and {list(second)} overlap, and a word has one tag"
            return _Placed(fault=f"{example.place}: {cause}. Keep one.")
    return _Placed(tuple(sorted(entities)), "", tuple(cut), ragged)


def _holds(inside: str, named: str | None) -> bool:
    """Label Studio saves a line break in a span as a backslash and `n`."""

    def words(text: str) -> list[str]:
        return re.sub(r"\\[nr]", " ", text).split()

    return named is None or words(inside) == words(named)


def _cuts(text: str, entity: Entity) -> Iterator[bool]:
    """Whether its start, and then its end, lies between two letters of a word."""
    for offset in entity[:2]:
        pair = text[max(offset - 1, 0) : offset + 1]
        yield len(pair) == 2 and all(map(_is_letter, pair))


def _is_letter(character: str) -> bool:
    """Of a script with spaces. Vowel signs are marks, and so is what colours an emoji."""
    is_mark = unicodedata.category(character)[0] == "M" and character != "\ufe0f"
    return (character.isalnum() or is_mark) and not is_unspaced(character)


def _is_shifted(text: str, entity: Entity) -> bool:
    """The end of one word and the start of another are no slip of the mouse."""
    return all(_cuts(text, entity)) and len(text[entity.start : entity.end].split()) > 1
