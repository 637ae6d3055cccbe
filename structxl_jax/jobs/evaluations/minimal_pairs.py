"""`evaluate --config minimal_pairs`: whether a model finds the grammatical one of two sentences likelier."""

from typing import Any, NamedTuple, Self

import numpy as np

from structxl_jax.data.labelled.records import Reading, read_records
from structxl_jax.data.labelled.schema import as_text, field
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name
from structxl_jax.inference.text_encoder import TextEncoder
from structxl_jax.jobs.evaluations.statistics import percent_interval, wins

_SIDES, _GROUPS = ("sentence_good", "sentence_bad"), ("linguistics_term", "phenomenon", "UID")


class MinimalPairs(NamedTuple):
    good: list[str]
    bad: list[str]
    phenomena: list[str]

    @classmethod
    def read(cls, name: str, most: int, encoding: str = "") -> Self:
        """At most so many, evenly spaced; 0 for all."""
        reading = Reading(lambda cells: 2 * bool(find_name(_SIDES, cells)), encoding, texts_in_files=False)
        rows = []
        for record in read_records(name, reading):
            group = record.fields.get(find_name(_GROUPS, list(record.fields)))
            rows.append(
                [*(as_text(field(record, side), record).strip() for side in _SIDES), as_text(group, record)]
            )
            if not all(rows[-1][:2]):
                raise InputError(f"{record.place}: a sentence is empty. Fill it in, or remove the row.")
        if not rows:
            raise InputError(f"{name} holds no pairs. Give rows with {' and '.join(_SIDES)}.")
        count = min(most or len(rows), len(rows))
        chosen = (rows[number * len(rows) // count] for number in range(count))
        return cls(*map(list, zip(*chosen, strict=True)))

    def score(self, encoder: TextEncoder) -> dict[str, Any]:
        """By pseudo-log-likelihood."""
        outcomes = wins(*np.split(encoder.score(self.good + self.bad), 2))
        phenomena = np.array(self.phenomena)
        by_phenomenon = {
            name: {"accuracy": 100 * float(outcomes[phenomena == name].mean()), "examples": count}
            for name in sorted(set(self.phenomena) - {""})
            if (count := self.phenomena.count(name))
        }
        return {
            "examples": len(outcomes),
            "accuracy": 100 * float(outcomes.mean()),
            "accuracy_interval": percent_interval(outcomes),
            "by_phenomenon": by_phenomenon,
        }
