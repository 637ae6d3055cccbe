"""Lists the examples that are probably mislabelled, by the verdict of models that have not seen them."""

import csv
import io
from typing import NamedTuple

import numpy as np
from etils import epath
from scipy.special import softmax

from structxl_jax.data.labelled.examples import Examples
from structxl_jax.files.paths import open_path, write_whole, writing
from structxl_jax.files.spreadsheets import spreadsheet_text, unguarded
from structxl_jax.tasks.base import FinetuningTask

SUSPECTS = "suspects.csv"
_MOST_CHARACTERS = 2000  # of a text: enough to judge it by, and no strain for a spreadsheet
_LEAST_ODDS = 5  # of another class against the label


class Suspect(NamedTuple):
    place: str
    label: str
    prediction: str
    confidence: str
    label_probability: str
    texts: list[str]


COLUMNS = Suspect._fields[:-1]


def write_suspects(workdir: str, task: FinetuningTask, examples: Examples, logits_NC: np.ndarray) -> None:
    """From calibrated logits. The least likely label comes first."""
    probability_NC = softmax(logits_NC.astype(np.float64), axis=1)
    label_N = probability_NC[np.arange(len(logits_NC)), task.targets(examples.rows)]
    rows: list[tuple] = [(*COLUMNS, *(f"input {n}" if n in COLUMNS else n for n in examples.text_columns))]
    for number in np.argsort(label_N, kind="stable"):
        example, probability_C = examples.rows[number], probability_NC[number]
        if probability_C.max() >= _LEAST_ODDS * label_N[number]:
            shares = (float(f"{share:.3g}") for share in (probability_C.max(), label_N[number]))
            predicted = task.head.labels[probability_C.argmax()]
            rows.append(
                (
                    example.place,
                    example.label,
                    predicted,
                    *shares,
                    *(t[:_MOST_CHARACTERS] for t in example.texts),
                )
            )
    with writing(file := open_path(workdir) / SUSPECTS):
        write_whole(file, spreadsheet_text(rows).encode(errors="replace"))


def read_suspects(run: epath.Path) -> list[Suspect] | None:
    """None if the run has no such list. A row that its reader has cut short is passed over."""
    if not (run / SUSPECTS).exists():
        return None
    text, count = (run / SUSPECTS).read_bytes().decode("utf-8-sig", errors="replace"), len(COLUMNS)
    rows = [list(map(unguarded, row)) for row in csv.reader(io.StringIO(text, newline=""))][1:]
    return [Suspect._make([*row[:count], row[count:]]) for row in rows if len(row) > count]
