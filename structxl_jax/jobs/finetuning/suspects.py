"""Lists the examples that are probably mislabelled, by the verdict of models that have not seen them."""

import csv
import io

import numpy as np
from etils import epath

from structxl_jax.data.labelled.examples import Examples
from structxl_jax.files.paths import open_path, write_whole, writing
from structxl_jax.files.spreadsheets import spreadsheet_text, unguarded
from structxl_jax.tasks.base import FinetuningTask
from structxl_jax.tasks.calibration import log_probabilities

SUSPECTS = "suspects.csv"
COLUMNS = ("place", "label", "prediction", "confidence", "label_probability")  # then the texts
_MOST_CHARACTERS = 2000  # of a text: enough to judge it by, and no strain for a spreadsheet
_LEAST_ODDS = 5  # of another class against the label


def write_suspects(workdir: str, task: FinetuningTask, examples: Examples, logits_NC: np.ndarray) -> None:
    """From calibrated logits. The least likely label comes first."""
    probability_NC = np.exp(log_probabilities(logits_NC))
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


def read_suspects(run: epath.Path) -> list[list[str]]:
    """With the header. Empty if the run has no such list."""
    if not (run / SUSPECTS).exists():
        return []
    text = (run / SUSPECTS).read_bytes().decode("utf-8-sig", errors="replace")
    return [list(map(unguarded, row)) for row in csv.reader(io.StringIO(text, newline=""))]
