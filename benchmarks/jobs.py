"""Released models on public data: search, tagging and several labels. Prints a line of JSON for each.

    python benchmarks/jobs.py --data "$STRUCTXL_DATA" --workdir /tmp/jobs [similarity search tags labels]

The runs resume. Checkpoints and thresholds are chosen on dev sets, and the scores are of test sets.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import structxl_jax as sx

DISTILBERT, MINILM = "distilbert/distilbert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"
Scores = dict[str, Any]


def similarity(data: Path, run: Path) -> Scores:
    return sx.evaluate("similarity", data / "stsb/stsb-en-test.csv", MINILM)


def search(data: Path, run: Path) -> Scores:
    """SQuAD's training and dev sets share no article. Every fifth dev article is searched."""
    articles = json.loads((data / "squad/dev-v1.1.json").read_text())["data"][::5]
    keys = {"data.length": 128, "data.buckets": 1, "data.dev_share": 0.02, "train.batch_size": 32}
    sx.finetune("embed", data / "squad/train-v1.1.head.json", DISTILBERT, run, overrides=keys)
    return {
        name: sx.evaluate("retrieve", articles, model)
        for name, model in [("before", DISTILBERT), ("after", str(run))]
    }


def tags(data: Path, run: Path) -> Scores:
    train, dev, test = (
        data / "wnut17" / name
        for name in ("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated")
    )
    sx.finetune("tag", train, DISTILBERT, run, dev=dev)
    submission = sx.evaluate("tag", test, predictions=data / "wnut17/submissions/uh_ritual")
    return {"distilbert": sx.evaluate("tag", test, run), "uh_ritual": submission}


def labels(data: Path, run: Path) -> Scores:
    train, dev, test = (data / f"goemotions/{name}.tsv.gz" for name in ("train", "dev", "test"))
    columns = {"data.text_columns": "1", "data.label_column": "2"}
    keys = {"task.target": "labels", "train.epochs": 1, "optimizer.learning_rate": 2e-4}
    sx.finetune("classify", train, MINILM, run, dev=dev, overrides=columns | keys)
    return sx.evaluate("classify", test, run, overrides=columns)


JOBS: dict[str, Callable[[Path, Path], Scores]] = {
    job.__name__: job for job in (similarity, search, tags, labels)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    arguments = parser.parse_args()
    for name in arguments.jobs:
        print(json.dumps({name: JOBS[name](arguments.data, arguments.workdir / name)}), flush=True)


if __name__ == "__main__":
    main()
