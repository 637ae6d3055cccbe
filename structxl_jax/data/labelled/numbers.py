"""Labels that are numbers, as people write them."""

import math
import re
import unicodedata
from collections.abc import Collection, Sequence

from structxl_jax.data.labelled.examples import Example
from structxl_jax.errors import InputError

_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_GROUP_SPACE = re.compile(r"(?<=\d)[\s'’](?=\d{3})")


def numbers(examples: Sequence[Example]) -> list[float]:
    """The whole column decides between a decimal point and a decimal comma."""
    spelled = [_spelled(row) for row in examples]
    marks: dict[str, Example] = {}
    for example, text in zip(examples, spelled, strict=True):
        if not _NUMBER.fullmatch(text):
            raise InputError(f'{example.place}: "{example.label:.40}" is not a number. Correct it.')
        marks.setdefault(_decimal_mark(text), example)
    if "," in marks and "." in marks:
        raise InputError(
            f'{marks[","].place}: "{marks[","].label}" has a decimal comma, but "{marks["."].label}" '
            f"({marks['.'].place}) has a point. Write all numbers alike."
        )
    if not marks.keys() & {",", "."} and (unclear := next((r for r in examples if "," in r.label), None)):
        raise InputError(
            f'{unclear.place}: the comma in "{unclear.label}" may mark decimals or thousands. '
            "Write the numbers with a decimal point and no other mark."
        )
    decimal, grouping = (",", ".") if "," in marks else (".", ",")
    return [
        _finite(text.replace(grouping, "").replace(decimal, ".").replace("−", "-"), row)
        for row, text in zip(examples, spelled, strict=True)
    ]


def _spelled(example: Example) -> str:
    return _GROUP_SPACE.sub("", unicodedata.normalize("NFKC", example.label))


def _finite(text: str, example: Example) -> float:
    if text.count(".") > 1 or not math.isfinite(float(text)):
        raise InputError(f'{example.place}: "{example.label:.40}" is not a finite number. Correct it.')
    return float(text)


def _decimal_mark(text: str) -> str:
    """The mark that one number shows to be the decimal one. `1,234` and `12` show none."""
    marks = re.findall("[.,]", text)
    if len(marks) > 1 and len(set(marks)) == 1:
        return "." if marks[0] == "," else ","
    return "" if not marks or re.fullmatch(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}", text) else marks[-1]


def are_numbers(examples: Sequence[Example]) -> bool:
    """A stray word among numbers is a fault to name, not a reason to make each number a class."""
    return 2 * len(_numeric(examples)) >= len(examples) > 0


def _numeric(examples: Sequence[Example]) -> list[Example]:
    return [
        example
        for example in examples
        if isinstance(example.label, str) and _NUMBER.fullmatch(_spelled(example))
    ]


def hold_fractions(examples: Sequence[Example]) -> bool:
    """Refuses a column that could as well hold codes, or the numbers of several labels."""
    if not are_numbers(examples):
        return False
    first: dict[str, Example] = {}
    for row in _numeric(examples):
        first.setdefault(_spelled(row), row)
    if cell := _label_numbers(first):
        raise InputError(
            f'{first[cell].place}: "{cell}" may be a number, or the numbers of several labels. Pass '
            "--config.task.target=number or --config.task.target=labels."
        )
    if cell := _code(first):
        raise InputError(
            f'{first[cell].place}: "{cell}" may be a number, or the code of a class. Pass '
            "--config.task.target=number or --config.task.target=classes."
        )
    return not all(number.is_integer() for number in numbers(list(first.values())))


def _label_numbers(cells: Collection[str]) -> str | None:
    """A cell such as `8,20`, unless its column shows that the comma marks decimals or thousands."""
    if not all(re.fullmatch(r"\d+(,\d+)*", cell) for cell in cells):
        return None
    split = {cell: cell.split(",") for cell in cells if not re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", cell)}
    pairs = {cell: parts for cell, parts in split.items() if len(parts) == 2}
    if longer := [cell for cell, parts in split.items() if len(parts) > 2]:
        return longer[0]
    if not pairs or {number for parts in split.values() for number in parts} <= {"0", "1"}:
        return next(iter(pairs), None)
    has_whole, seconds = len(pairs) < len(split), {second for _, second in pairs.values()}
    if any(a == b or (b[0] == "0" and (len(b) > 1 or not has_whole)) for a, b in pairs.values()):
        return None  # No list repeats a label or pads its number, and 4,0 stands where 4 does not.
    if len(pairs) > 2 and seconds == {"5"}:  # half stars
        return None
    recur = 2 * len(seconds & {parts[0] for parts in split.values()}) >= len(seconds)
    return next((cell for cell in pairs if recur or (has_whole and cell.endswith("0"))), None)


def _code(cells: Collection[str]) -> str | None:
    """A cell such as `1.10` beside `1.1`, `1.2.3` or `007.1`."""
    # No section is numbered 4.0, 4.05 or 4.125, so beside those 4.6 and 4.60 are one number.
    has_decimals = any(re.search(r"^-|\.(0|\d{3})", cell) for cell in cells)
    for cell in cells:
        is_twice = re.fullmatch(r"\d+\.[1-9]0", cell) and cell[:-1] in cells
        if (is_twice and not has_decimals) or re.fullmatch(r"0\d+\.\d+|\d+(\.\d{1,2}){2,}", cell):
            return cell
    return None
