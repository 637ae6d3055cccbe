"""Sets of pairs, written in the forms that users have them in."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet

from structxl_jax.config.schema import LabelledDataConfig, TaskConfig
from structxl_jax.data.labelled.in_memory import InMemory
from structxl_jax.data.labelled.reader import read_examples
from structxl_jax.tasks.registry import task_for

SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".parquet")


def write_rows(file, rows):
    """A table holds a list as Python prints it, as pandas writes one."""
    names = list({name: None for row in rows for name in row})
    if file.suffix == ".parquet":
        pyarrow.parquet.write_table(pa.table({name: [row.get(name) for row in rows] for name in names}), file)
    elif file.suffix == ".json":
        file.write_text(json.dumps(rows, indent=1))
    elif file.suffix == ".jsonl":
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with file.open("w", newline="") as text:
            writer = csv.DictWriter(text, names, delimiter="\t" if file.suffix == ".tsv" else ",")
            writer.writeheader()
            writer.writerows(rows)
    return file


def write_beir(folder, queries, passages, judgments, header="query-id\tcorpus-id\tscore\n"):
    (folder / "qrels").mkdir(parents=True)
    for stem, texts in [("queries", queries), ("corpus", passages)]:
        write_rows(folder / f"{stem}.jsonl", [{"_id": key, "text": text} for key, text in texts.items()])
    (folder / "qrels/test.tsv").write_text(header + "".join(f"{q}\t{p}\t{g}\n" for q, p, g in judgments))
    return folder


def table(header, *rows):
    return [dict(zip(header.split(","), row, strict=True)) for row in rows]


def read(data, benchmark="embed", target="auto", **keys):
    """The examples, and the task that is trained or scored with them."""
    config = TaskConfig(benchmark, target)
    name = InMemory("rows", data) if isinstance(data, list) else str(data)
    examples = read_examples(name, task_for(config).column_finder(LabelledDataConfig(**keys)), labelled=True)
    task = task_for(config, task_for(config).head_for(examples))
    task.targets(examples.rows)
    return examples, task


def texts_of(data, benchmark="embed", **keys):
    return [example.texts for example in read(data, benchmark, **keys)[0].rows]
