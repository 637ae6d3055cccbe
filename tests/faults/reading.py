"""Writes a few records in each form that is read, and reads them as a command would."""

import csv
import json

from structxl_jax.config.schema import LabelledDataConfig, TaskConfig
from structxl_jax.tasks.registry import task_for
from structxl_jax.tasks.sets import read_split


def saved(file, records, **dialect):
    """A table's cell holds what Python prints, as when pandas writes it."""
    with file.open("w", newline="", encoding="utf-8") as out:
        if file.suffix == ".jsonl":
            out.writelines(json.dumps(record) + "\n" for record in records)
        elif file.suffix == ".json":
            json.dump(records, out)
        else:
            names = list({name: None for record in records for name in record})
            writer = csv.DictWriter(
                out, names, **{"delimiter": "\t" if file.suffix == ".tsv" else ","} | dialect
            )
            writer.writeheader()
            writer.writerows(records)
    return file


def labelled(labels, column="label"):
    return [{"text": f"note {number}", column: label} for number, label in enumerate(labels)]


def read(data, target="auto", head=None, **keys):
    """The task that the data turns out to be for, and its examples."""
    config = TaskConfig("classify", target)
    task = task_for(config, head)
    name = data if isinstance(data, str) else str(data)
    (examples,) = read_split(name, "train", task.column_finder(LabelledDataConfig(**keys)), True).values()
    return task_for(config, head or task.head_for(examples)), examples
