"""Seconds and peak memory of every reader, of `predict` and of `embed`, at a usual size and at ten times it.

    python benchmarks/growth.py

Each case is a process of its own, on made-up text. The model is a tiny one with 1,000 classes. The
first table grows the number of rows. The second grows one thing about a few rows, and some of its cases
must be refused.
"""

import argparse
import csv
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet

CLASSES = 1000
REFUSED = ", refused"  # ends the name of a case that must exit with 2
READ = """
import sys
from structxl_jax.errors import InputError
from structxl_jax.config.schema import LabelledDataConfig, TaskConfig
from structxl_jax.tasks.sets import read_training_sets
try:
    read_training_sets(sys.argv[2], None, TaskConfig(sys.argv[1]), LabelledDataConfig())
except InputError as error:
    sys.exit(error.exit_code)
"""


def texts(rows: int, length: int = 12) -> Iterator[str]:
    random = np.random.default_rng(0)
    words = np.array(["".join(letters) for letters in random.choice(list("aeioubdklmnrst"), (5000, 6))])
    return (" ".join(random.choice(words, length)).capitalize() + "." for _ in range(rows))


def write_files(folder: Path, rows: int) -> None:
    records = [{"text": text, "label": f"c{n % CLASSES}"} for n, text in enumerate(texts(rows))]
    listed = [record["text"] for record in records]

    def lines(name: str, line: Callable[[int, str], Any]) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        made = (line(n, text) for n, text in enumerate(listed))
        (folder / name).write_text("".join((x if isinstance(x, str) else json.dumps(x)) + "\n" for x in made))

    lines("a.txt", lambda _, text: text + "\n")
    lines("a.html", lambda n, text: f"<html><body><p>{text}</p></body></html>")
    lines("a.jsonl", lambda n, _: records[n])
    lines(
        "a.conll",
        lambda _, text: "".join(f"{w}\t{'O' if n else 'B-X'}\n" for n, w in enumerate(text.split())),
    )
    lines("spans.jsonl", lambda _, text: {"text": text, "label": [[0, 6, "X"]]})
    lines("beir/corpus.jsonl", lambda n, text: {"_id": n, "text": text})
    lines("beir/queries.jsonl", lambda n, text: {"_id": n, "text": text[:20]})
    lines("beir/qrels/train.tsv", lambda n, _: f"{n}\t{n}\t1")
    (folder / "a.json").write_text(json.dumps(records))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), folder / "a.parquet")
    with gzip.open(folder / "a.csv.gz", "wt", newline="") as file:
        csv.writer(file).writerows([records[0], *(record.values() for record in records)])


def write_outliers(folder: Path, times: int) -> None:
    def lines(name: str, records: Iterable[Any]) -> None:
        (folder / name).write_text("".join(json.dumps(record) + "\n" for record in records))

    listed = texts(1000 * times + 1)
    triplets = [
        dict(zip(("query", "positive", "negative"), listed, strict=False)) for _ in range(200 * times)
    ]
    lines("triplets.jsonl", triplets)
    lines("negatives.jsonl", [*triplets[1:], triplets[0] | {"negative": list(listed)[: 400 * times]}])
    lines("documents.jsonl", ({"text": text} for text in texts(4096, 1000 * times // 7)))
    long = [{"text": text, "label": n % 2} for n, text in enumerate(texts(10, 100_000 * times // 7))]
    lines("long.jsonl", long)
    with (folder / "long.csv").open("w", newline="") as file:
        csv.writer(file).writerows([long[0], *(record.values() for record in long)])
    cells = pyarrow.DictionaryArray.from_arrays([0] * 64, ["a" * 9_000_000 * times])
    table = pyarrow.table({"text": cells, "label": [0, 1] * 32})
    pyarrow.parquet.write_table(table, folder / "cells.parquet", compression="zstd", store_schema=False)
    (folder / "sentence.conll").write_text("Oslo\tB-LOC\nis\tO\n" * 500_000 * times)
    (folder / "nested").mkdir()
    (folder / "nested/config.json").write_text("[" * 100_000 * times)


def outlier_cases(folder: Path, model: Path) -> Iterator[tuple[str, list[Any]]]:
    structxl = ["-m", "structxl_jax"]
    for title, name in [("200 triplets", "triplets"), ("200 triplets, one with 400 negatives", "negatives")]:
        given = [
            "--data",
            folder / f"{name}.jsonl",
            "--init",
            model.parent / "run",
            "--workdir",
            folder / name,
        ]
        yield f"finetune on {title}", [*structxl, "finetune", "--config", "embed", *given]
    for command, out, *keys in [
        ("predict", "long-out.jsonl", "--config.task.top=5"),
        ("embed", "long-out.npy"),
    ]:
        given = ["--model", model, "--data", folder / "documents.jsonl", "--out", folder / out]
        yield f"{command} on 4,096 texts of 1,000 characters", [*structxl, command, *given, *keys]
    for name in ("long.csv", "long.jsonl"):
        yield f"read {name}, ten rows of 100,000 characters", ["-c", READ, "classify", folder / name]
    yield (
        f"Parquet cells of 9 million characters{REFUSED}",
        ["-c", READ, "classify", folder / "cells.parquet"],
    )
    yield f"a CoNLL sentence of a million words{REFUSED}", ["-c", READ, "tag", folder / "sentence.conll"]
    given = ["--model", folder / "nested", "--out", folder / "unnested"]
    yield f"a config.json of 100,000 [{REFUSED}", [*structxl, "export", *given]


def row_cases(folder: Path, model: Path) -> Iterator[tuple[str, list[Any]]]:
    for name in ("a.txt", "a.html", "a.jsonl", "a.json", "a.csv.gz", "a.parquet"):
        flags = ["--out", folder / f"store-{name}", "--tokenizer", model, "--workers", 1]
        yield f"prepare {name}", ["-m", "structxl_jax", "prepare", folder / name, *flags]
    labelled = [("classify", name) for name in ("a.jsonl", "a.json", "a.csv.gz", "a.parquet")]
    for task, name in [*labelled, ("tag", "a.conll"), ("tag", "spans.jsonl"), ("embed", "beir")]:
        yield f"read {name} for {task}", ["-c", READ, task, folder / name]
    for command, out in [("predict", "out.jsonl"), ("embed", "out.npy")]:
        given = ["--model", model, "--data", folder / "a.csv.gz", "--out", folder / out]
        yield (
            command,
            ["-m", "structxl_jax", command, *given, *["--config.task.top=5"] * (command == "predict")],
        )


def measure(words: list[Any], exit_code: int = 0) -> str:
    start = time.perf_counter()
    job = subprocess.Popen([sys.executable, *map(str, words)], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(job.pid, 0)
    if os.waitstatus_to_exitcode(status) != exit_code:
        raise SystemExit(f"did not exit with {exit_code}: {words}")
    return f"{time.perf_counter() - start:5.1f} s {usage.ru_maxrss / 1024:5.0f} MB"


def tiny_model(folder: Path) -> Path:
    data, store, run, tuned = (folder / name for name in ("a.jsonl", "store", "run", "tuned"))
    for words in [
        f"prepare {data} --out {store} --vocab-size 2000",
        f"pretrain --config bert:tiny --data {store} --workdir {run} --config.train.steps=0",
        f"finetune --config classify --data {data} --init {run} --workdir {tuned} --config.train.steps=1",
    ]:
        measure(["-m", "structxl_jax", *words.split()])
    return tuned


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--only", default="", help="the cases whose names hold this")
    parser.add_argument("--write", nargs=2, metavar=("FOLDER", "TIMES"), help="only write the files")
    arguments = parser.parse_args()
    if arguments.write:
        folder, times = Path(arguments.write[0]), int(arguments.write[1])
        write_files(folder, arguments.rows * times)
        write_outliers(folder, times)
        return
    with tempfile.TemporaryDirectory() as scratch:
        small, large = Path(scratch, "small"), Path(scratch, "large")
        for folder, times in [(small, 1), (large, 10)]:
            # In a process of its own, since a child's peak memory starts from its parent's.
            measure([__file__, "--write", folder, times, "--rows", arguments.rows])
        model = tiny_model(small)
        for cases, size in [(row_cases, f"{arguments.rows:,} rows"), (outlier_cases, "as named")]:
            print(f"{'':52}{size:>16}{'ten times that':>20}")
            for (name, usual), (_, tenfold) in zip(cases(small, model), cases(large, model), strict=True):
                if arguments.only in name:
                    code = 2 * name.endswith(REFUSED)
                    print(f"{name:52}{measure(usual, code)}    {measure(tenfold, code)}", flush=True)


if __name__ == "__main__":
    main()
