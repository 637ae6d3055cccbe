"""The classes of a set: which spellings are one class, and what each weighs."""

import collections
import decimal
import functools
import logging
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from structxl_jax.data.labelled.examples import Example, Examples
from structxl_jax.errors import InputError, suggest

logger = logging.getLogger(__name__)

_MOST_RARE_CLASSES = _MOST_SHOWN = 20
# Not the joiners, which are part of a word's spelling in Persian and in emoji.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_WHOLE = re.compile(r"([-+]?(?:0|[1-9]\d*))[.,]0{1,2}|([-+]?(?:0|[1-9]\d*))(?:\.0*|\.\d+[eE]\+\d\d)?")
_WITH_UNIT = re.compile(r"[-+]?\s*(\d[\d.,]*\s*[%$€£¥]|[$€£¥]\s*\d[\d.,]*)")


def canonical(label: str) -> str:
    """One for all spellings of a class: `1`, `1.0` and `+1`; `pos` with a zero-width space and without."""
    label = _INVISIBLE.sub("", label).strip(" \u200c\u200d") or label
    if match := _WHOLE.fullmatch(label):
        number = decimal.Decimal(match[1] or label)
        return f"{number.to_integral_value() + 0:f}" if len(label) < 27 and number == int(number) else label
    return label


def _folded(label: str) -> str:
    """Also one for `Very good`, `very_good` and `very good.`, and for `True` and `1`."""
    plain = unicodedata.normalize("NFKC", canonical(label)).casefold()
    plain = {"true": "1", "false": "0"}.get(plain, plain)
    return re.sub(r"(?<=[^\W\d])\.$", "", re.sub(r"(?<=[^\W_])[\s_]+(?=[^\W_])", " ", plain))


def spellings(labels: Iterable[str], known: Sequence[str]) -> dict[str, str]:
    """The class of each label: a known one, or else the commonest of the spellings that look alike."""
    number_of, usual, names = ClassNumbers(known), dict[str, str](), {}
    counts = collections.Counter(labels)
    for label in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
        number = number_of.find(label)
        names[label] = usual.setdefault(_folded(label), canonical(label)) if number is None else known[number]
    if merged := [
        f'"{spelling}" as "{name}"'
        for spelling, name in names.items()
        if name not in (spelling, canonical(spelling))
    ]:
        logger.info("Reading %s. data.label_names keeps classes apart.", ", ".join(merged[:_MOST_SHOWN]))
    return names


def counted(labels: Iterable[str]) -> dict[str, int]:
    """Each class's examples, in the order of a head's outputs."""
    counts = collections.Counter(labels)
    are_whole = all(re.fullmatch(r"-?\d{1,18}", name) for name in counts)
    return {name: counts[name] for name in sorted(counts, key=lambda n: (int(n) if are_whole else 0, n))}


def announce(counts: Mapping[str, int], what: str, hint: str = "") -> None:
    shown = [f"{name} ({count:,})" for name, count in counts.items()]
    if len(shown) > _MOST_SHOWN:
        shown[_MOST_SHOWN:] = [f"...; each has {min(counts.values()):,} to {max(counts.values()):,}"]
    logger.info("%s %s: %s.%s", f"{len(counts):,}", what, ", ".join(shown), hint)


def class_counts(examples: Examples, are_asked_for: bool) -> dict[str, int]:
    """Unless the user has asked for classes, labels that look like something else are refused."""
    counts = counted(example.label for example in examples.rows)
    if len(counts) < 2:
        raise InputError(
            f'{examples.name}: every label is "{min(counts)}". Give examples of two classes or more.'
        )
    are_whole = len(counts) > 2 and all(re.fullmatch(r"-?\d+", name) for name in counts)
    if not are_asked_for:
        _require_likely(examples, counts, are_whole)
    announce(counts, "classes", " To predict them as numbers, pass --config.task.target=number." * are_whole)
    return counts


def _require_likely(examples: Examples, counts: Mapping[str, int], are_whole: bool) -> None:
    cure = "If they are classes, pass --config.task.target=classes."
    if len(amounts := [name for name in counts if _WITH_UNIT.fullmatch(name)]) > len(counts) / 2:
        raise InputError(
            f'{examples.name}: labels such as "{amounts[0]}" look like amounts. To predict a number, write '
            f"them without the unit and pass --config.task.target=number. {cure}"
        )
    are_rare = are_whole and 3 * sum(count == 1 for count in counts.values()) > len(counts)
    if len(counts) > max(_MOST_RARE_CLASSES, 0 if are_rare else len(examples.rows) / 2):
        raise InputError(
            f"{examples.name}: {len(counts):,} different labels in {len(examples.rows):,} examples. Check "
            f"data.label_column. To predict them as numbers, pass --config.task.target=number. {cure}"
        )


def class_weights(counts: Mapping[str, int], given: str, balanced: Sequence[float]) -> list[float]:
    """From task.class_weights. `balanced` is what that word stands for."""
    if given in ("", "balanced"):
        return list(balanced) if given else []
    weights = dict.fromkeys(counts, 1.0)
    pairs = re.findall(r"\s*(.+?)\s*=\s*(\d+\.?\d*|\.\d+)\s*(?:,|$)", given)
    if len(pairs) != given.count("=") or not pairs or not all(0 < float(w) < math.inf for _, w in pairs):
        raise InputError(
            f"config: task.class_weights is {given!r}. Give balanced, or weights above 0 as in spam=5,ham=1."
        )
    for name, weight in pairs:
        if (number := ClassNumbers(list(counts)).find(name)) is None:
            raise InputError(
                f'config: task.class_weights names "{name}", which is no class. {suggest(name, counts)}'
            )
        weights[list(counts)[number]] = float(weight)
    return list(weights.values())


@functools.lru_cache(maxsize=8)
def _numbers_by_name(labels: tuple[str, ...]) -> dict[str, int]:
    """A stored run may have both `1` and `1.0`, so a class's own spelling comes first."""
    numbered = {label: number for number, label in enumerate(labels)}
    folded = {_folded(label): number for label, number in numbered.items()}
    return folded | {canonical(label): number for label, number in numbered.items()} | numbered


class ClassNumbers:
    def __init__(self, labels: Sequence[str]) -> None:
        self._labels, self._numbers = labels, _numbers_by_name(tuple(labels))

    def find(self, label: str) -> int | None:
        numbers = self._numbers
        return (
            numbers[label] if label in numbers else numbers.get(canonical(label), numbers.get(_folded(label)))
        )

    def __call__(self, label: str, example: Example) -> int:
        if (number := self.find(label)) is None:
            raise InputError(
                f'{example.place}: the label "{label:.60}" was not seen in training. '
                f"{suggest(label, self._labels)}"
            )
        return number


def unseen_classes(unknown: Sequence[Example], predicted: int, labels: Sequence[str]) -> list[str]:
    """Those that a file predicts and no example has. If it has no others, it spells classes another way."""
    if not unknown:
        return []
    first = f'{unknown[0].place}: no example has the label "{unknown[0].label:.40}"'
    are_numbers = {
        all(map(str.isdecimal, names))
        for names in (labels, [canonical(example.label) for example in unknown])
    }
    if len(unknown) == predicted and len(are_numbers) > 1:
        raise InputError(
            f"{first}, or any other that is predicted. Write the classes as the data does "
            f"({', '.join(labels[:5])}), or name the data's numbers with --config.data.label_names."
        )
    logger.warning("%s. Such predictions count as wrong (%d in all).", first, len(unknown))
    return sorted(set(spellings((example.label for example in unknown), ()).values()))


def with_label_names(examples: Examples, labels: Sequence[str]) -> Examples:
    """TFDS and the hub give a benchmark's classes as numbers."""
    named = {str(index): label for index, label in enumerate(labels)} | {label: label for label in labels}
    rows = (example._replace(label=named.get(example.label, example.label)) for example in examples.rows)
    return examples._replace(rows=list(rows)) if labels else examples


def as_texts(names: Sequence[str]) -> dict[str, str]:
    """`cardNot_working` is "card not working". A name that is only a number or a code has no text."""
    texts = {
        name: " ".join(re.sub(r"[_/.:-]|(?<=[a-z])(?=[A-Z])", " ", name).lower().split()) for name in names
    }
    letters = {name: re.sub(r"[\d ]", "", text) for name, text in texts.items()}
    repeats = collections.Counter(letters.values())
    return {
        name: text for name, text in texts.items() if len(letters[name]) > 1 and repeats[letters[name]] == 1
    }
