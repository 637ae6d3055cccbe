"""Refuses a spreadsheet's closing row of totals, which would otherwise be read as an example."""

import math
import re
from collections.abc import Sequence

from structxl_jax.data.labelled.examples import Example
from structxl_jax.errors import InputError

_TOTAL = re.compile(r"((grand |sub)?totals?|sum|average|mean|count)?:?", re.IGNORECASE)


def require_no_totals(examples: Sequence[Example], values: Sequence[float] = ()) -> None:
    """`values` are the examples' labels, if those are numbers."""
    *others, last = examples
    text = " ".join(last.texts).strip()
    is_sum = len(values) > 3 and len(text.split()) < 3 and math.isclose(values[-1], sum(values[:-1]))
    is_unlike = bool(values) or all(other.label != last.label for other in others)
    if others and ((is_unlike and _TOTAL.fullmatch(text)) or (is_sum and values[-1] not in values[:-1])):
        raise InputError(
            f"{last.place}: this looks like a row of totals. Remove it, or if it is an example, move it up."
        )
