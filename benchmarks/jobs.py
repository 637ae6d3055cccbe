"""Released models on public data: few labels, search, tagging and several labels. Prints JSON for each job.

    python benchmarks/jobs.py --data "$STRUCTXL_DATA" --workdir /tmp/jobs [JOB...]

The runs resume. Checkpoints and thresholds are chosen on dev sets, and the scores are of test sets.
`ten_a_class` needs `pip install setfit`, and an idle machine.
"""

import argparse
import csv
import gzip
import itertools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from races import few_labels

import structxl_jax as sx
from structxl_jax.tasks.calibration import calibration_scores

DISTILBERT, MINILM = "distilbert/distilbert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SEEDS, SWAPPED_SHARE = range(3), 0.05
Scores = dict[str, Any]


def _means(by_seed: Sequence[Scores]) -> Scores:
    means = {name: float(np.mean([scores[name] for scores in by_seed])) for name in by_seed[0]}
    return means | {"by_seed": by_seed}


def _race(data: Path, run: Path, shots: int, model: str, seeds: dict[str, Sequence[int]]) -> Scores:
    """On Banking77's published split. All are scored on the whole test set."""
    train, test = data / f"banking77/train_{shots}.csv.gz", data / "banking77/test.csv.gz"

    def scores(entrant: str, seed: int) -> Scores:
        result = few_labels.entered(entrant, train, test, model, seed, run / f"{entrant}{seed}")
        records = result["predictions"]
        is_right_N = np.equal([each["prediction"] for each in records], few_labels.columns(test)[1])
        figures = {"accuracy": 100 * float(is_right_N.mean()), "seconds": result["seconds"]}
        if "confidence" in records[0]:
            calibration = calibration_scores(np.array([each["confidence"] for each in records]), is_right_N)
            figures["calibration_error"] = calibration["calibration_error"]
        return figures

    # They take turns, so that a spell in which the machine is slow falls on all of them.
    results = {(each, seed): scores(each, seed) for seed in SEEDS for each in seeds if seed in seeds[each]}
    return {each: _means([results[each, seed] for seed in seeds[each]]) for each in seeds}


def ten_a_class(data: Path, run: Path) -> Scores:
    return _race(data, run, 10, MINILM, {"frozen": [0], "structxl": SEEDS, "setfit": SEEDS})


def five_a_class(data: Path, run: Path) -> Scores:
    return _race(data, run, 5, MINILM, {"frozen": [0], "structxl": SEEDS})


def no_embedder(data: Path, run: Path) -> Scores:
    return _race(data, run, 10, DISTILBERT, {"frozen": [0], "structxl": [0]})


def swapped_labels(data: Path, run: Path) -> Scores:
    """How many of the examples that were given another class are among as many top suspects."""

    def scores(seed: int) -> Scores:
        texts, labels = few_labels.columns(data / "banking77/train_10.csv.gz")
        random, names = np.random.default_rng(seed), sorted(set(labels))
        swapped = random.choice(len(labels), round(SWAPPED_SHARE * len(labels)), replace=False)
        for number in swapped:
            labels[number] = str(random.choice([name for name in names if name != labels[number]]))
        few_labels.write_examples(file := run / f"{seed}.csv", texts, labels)
        sx.finetune("classify", file, MINILM, run / str(seed), overrides={"seed": seed})
        with (run / str(seed) / "suspects.csv").open(encoding="utf-8-sig", newline="") as opened:
            top = {(row["text"], row["label"]) for row in list(csv.DictReader(opened))[: len(swapped)]}
        return {"found": 100 * float(np.mean([(texts[n].strip(), labels[n]) in top for n in swapped]))}

    return _means([scores(seed) for seed in SEEDS])


def few_tags(data: Path, run: Path) -> Scores:
    """A tiny model that is pretrained on Swahili, and then tags from every tenth training sentence."""
    if not (run / "store").exists():
        sx.prepare(data / "swahili/sentences.txt.gz", run / "store", vocab_size=4000)
    sx.pretrain("structxl2:tiny", run / "store", run / "pretrained")
    sentences = gzip.decompress((data / "swahili/ner/train.txt.gz").read_bytes()).strip().split(b"\n\n")
    (train := run / "train.conll").write_bytes(b"\n\n".join(sentences[::10]) + b"\n")

    def scores(seed: int) -> Scores:
        sx.finetune("tag", train, run / "pretrained", run / str(seed), overrides={"seed": seed})
        return {"f1": sx.evaluate("tag", data / "swahili/ner/test.txt.gz", run / str(seed))["f1"]}

    return _means([scores(seed) for seed in SEEDS])


def few_queries(data: Path, run: Path) -> Scores:
    """Half of WikiQA's dev questions that have an answer are trained on, and the others are scored."""
    with (data / "wikiqa/WikiQA-dev.tsv").open(encoding="utf-8", newline="") as opened:
        names = {"QuestionID": "query_id", "Question": "query", "Sentence": "candidate", "Label": "relevance"}
        table = csv.DictReader(opened, delimiter="\t", quoting=csv.QUOTE_NONE)
        rows = [{ours: row[theirs] for theirs, ours in names.items()} for row in table]
    answered = sorted({row["query_id"] for row in rows if row["relevance"] == "1"})
    train, test = ([row for row in rows if row["query_id"] in answered[half::2]] for half in (0, 1))
    scores = {"reranker": sx.evaluate("rank", test, RERANKER)["map"]}
    for (name, model), fits in itertools.product(
        [("reranker", RERANKER), ("embedder", MINILM)], (True, False)
    ):
        trial = f"{name}_{'fitted' if fits else 'plain'}"
        sx.finetune("rank", train, model, run / trial, overrides={"train.fit_to_data": fits})
        scores[trial] = sx.evaluate("rank", test, run / trial)["map"]
    return scores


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
    job.__name__: job
    for job in (
        ten_a_class,
        five_a_class,
        no_embedder,
        swapped_labels,
        few_tags,
        few_queries,
        similarity,
        search,
        tags,
        labels,
    )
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
