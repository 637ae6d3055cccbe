"""A labelled example, and what a model's outputs mean."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

Prediction = dict[str, Any]
_STORED_NAME = "kind"  # the key of a head's name in run.json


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


class Document(NamedTuple):
    """What a search finds."""

    id: Any
    title: str
    text: str  # all of it, from the title on


class Examples(NamedTuple):
    """One set, with the columns that it was read from."""

    name: str
    rows: Sequence[Example]
    text_columns: tuple[str, ...]
    label_column: str  # several, with tabs between them, where each label has its own
    id_column: str = ""  # if empty, the examples are numbered from 0
    query_id_column: str = ""

    @property
    def fingerprint(self) -> str:
        """The same for a file that was moved or saved in another format."""
        digest = hashlib.sha256()
        for example in self.rows:
            label = example.label if example.written is None else example.written
            digest.update(json.dumps([example.texts, str(label), example.group]).encode())
        return digest.hexdigest()[:32]

    def head(self, name: str, labels: Iterable[str] = (), **others: Any) -> "Head":
        columns = {key: value for key, value in self._asdict().items() if "_column" in key}
        return Head(name, tuple(labels), **others, **columns)


@dataclass(frozen=True)
class Head:
    """What a fine-tuned model's outputs mean. It is stored with the run and its export."""

    name: str  # of its task, in the registry of tasks
    labels: tuple[str, ...] = ()
    # A number is learned as (number - mean) / scale, so that prices train as well as similarities do.
    mean: float = 0.0
    scale: float = 1.0
    text_columns: tuple[str, ...] = ()
    label_column: str = ""
    id_column: str = ""
    query_id_column: str = ""
    weights: tuple[float, ...] = ()  # of each label in the loss; empty if all weigh 1
    averages: bool = False  # whether it reads the mean of the states, whatever the architecture pools

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Head":
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in values.items()
        }
        return cls(fields.pop(_STORED_NAME), **fields)

    def to_json(self) -> dict[str, Any]:
        return {_STORED_NAME if key == "name" else key: value for key, value in asdict(self).items()}

    @property
    def outputs(self) -> int:
        return len(self.labels) or 1
