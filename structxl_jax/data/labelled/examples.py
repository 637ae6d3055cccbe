"""A labelled example, and what a model's outputs mean."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

Prediction = dict[str, Any]


class Answer(NamedTuple):
    text: str
    start: int  # in the passage's characters; -1 if it is not known


class Example(NamedTuple):
    place: str  # for messages
    id: str | int
    texts: tuple[str, ...]  # span and choice: the passage, the question, then any options
    label: Any = None  # a name, a number as it is spelled, or a tuple; None where it was not asked for
    group: str = ""  # a candidate's query, or a RACE question's level
    cells: Mapping[str, Any] | None = None  # the whole record, where its other columns are to be kept
    word_W2: np.ndarray = np.zeros((0, 2), np.int32)  # tags: where each word starts and stops in the text
    has_words: bool = False  # tags: the file gave the words, and not a text
    written: Any = None  # the label as the file has it, where `label` is what that was found to mean

    @property
    def word_texts(self) -> list[str]:
        return [self.texts[0][start:stop] for start, stop in self.word_W2.tolist()]


class Examples(NamedTuple):
    """One set, with the columns that it was read from."""

    name: str
    rows: Sequence[Example]
    text_columns: tuple[str, ...]
    label_column: str  # several, with tabs between them, where each label has its own
    id_column: str = ""  # none: the ids are the rows' numbers
    query_id_column: str = ""

    @property
    def fingerprint(self) -> str:
        """The same for a file that was moved or saved in another format."""
        digest = hashlib.sha256()
        for row in self.rows:
            label = row.label if row.written is None else row.written
            digest.update(json.dumps([row.texts, str(label), row.group]).encode())
        return digest.hexdigest()[:32]

    def head(self, kind: str, labels: Iterable[str] = (), **others: Any) -> "Head":
        columns = {name: value for name, value in self._asdict().items() if "_column" in name}
        return Head(kind, tuple(labels), **others, **columns)


@dataclass(frozen=True)
class Head:
    """Stored with a fine-tuned run and its export."""

    kind: str  # a row of tasks/kinds
    labels: tuple[str, ...] = ()
    # A number is learned as (number - mean) / scale, so that prices train as well as similarities do.
    mean: float = 0.0
    scale: float = 1.0
    text_columns: tuple[str, ...] = ()
    label_column: str = ""
    id_column: str = ""
    query_id_column: str = ""
    weights: tuple[float, ...] = ()  # of each label in the loss; none: all alike

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Head":
        return cls(
            **{**values, **{name: tuple(own) for name, own in values.items() if isinstance(own, list)}}
        )

    @property
    def outputs(self) -> int:
        return len(self.labels) or 1
