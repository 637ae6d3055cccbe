"""The methods of search, and what adapting and mined negatives gain. Prints JSON for each case.

    python benchmarks/search.py --data "$STRUCTXL_DATA" --workdir /tmp/search [CASE...]

`methods:SET` and `adapting:SET` score a set's test queries. `negatives:SET` trains with and without mined
negatives. The runs resume, and vectors are kept in the user's cache.
"""

import argparse
import csv
import gzip
import json
import random
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from continuing import MINILM

import structxl_jax as sx

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_SQUAD_QUESTIONS = 2500

Result = dict[str, Any]


def _write_lines(file: Path, records: Iterable[Any]) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file


def _squad_pairs(file: Path) -> Iterator[dict[str, str]]:
    """Each question, with the sentence in which its answer starts."""
    for article in json.loads(file.read_text())["data"]:
        for paragraph in article["paragraphs"]:
            for asked in paragraph["qas"]:
                text, start = paragraph["context"], asked["answers"][0]["answer_start"]
                sentence = text[:start].rpartition(". ")[2] + text[start:].partition(". ")[0]
                yield {"query": asked["question"], "passage": sentence}


def squad(data: Path, workdir: Path) -> tuple[Path, Path]:
    train, dev = (list(_squad_pairs(data / f"squad/{name}.json")) for name in ("train-v1.1.head", "dev-v1.1"))
    return _write_lines(workdir / "pairs.jsonl", train), _write_lines(
        workdir / "test.jsonl", dev[-_SQUAD_QUESTIONS:]
    )


def banking(data: Path, workdir: Path) -> tuple[Path, Path]:
    """Questions of one class answer each other, so most of what looks like a hard negative is none."""

    def shuffled(part: str) -> list[list[str]]:
        with gzip.open(data / f"banking77/{part}.csv.gz", "rt", newline="") as file:
            rows = list(csv.reader(file))[1:]
        return random.Random(0).sample(rows, len(rows))

    train, test = sorted(shuffled("train")[:6000], key=lambda row: row[1]), shuffled("test")
    pairs = [
        {"query": a[0], "passage": b[0]} for a, b in zip(train[::2], train[1::2], strict=True) if a[1] == b[1]
    ]
    queries, passages = list(enumerate(test[:1000])), list(enumerate(test))[1000:]
    for name, rows in [("queries", queries), ("corpus", passages)]:
        _write_lines(workdir / f"test/{name}.jsonl", ({"_id": n, "text": text} for n, (text, _) in rows))
    judged = ({"qid": q, "pid": p, "score": 1} for q, a in queries for p, b in passages if a[1] == b[1])
    _write_lines(workdir / "test/qrels/test.jsonl", judged)
    return _write_lines(workdir / "pairs.jsonl", pairs), workdir / "test"


def wikiqa(data: Path, workdir: Path) -> tuple[Path, Path]:
    """Questions that people typed, among the sentences of all answered questions' articles."""
    header, *lines = (data / "wikiqa/WikiQA-dev.tsv").read_text("utf-8").strip().split("\n")
    rows = [dict(zip(header.split("\t"), line.split("\t"), strict=True)) for line in lines]
    answered = {row["QuestionID"] for row in rows if row["Label"] == "1"}
    pairs = (
        {
            "query": row["Question"],
            "passage": f"{row['DocumentTitle']} {row['Sentence']}",
            "label": row["Label"],
        }
        for row in rows
        if row["QuestionID"] in answered
    )
    return (file := _write_lines(workdir / "test.jsonl", pairs)), file


def afqmc(data: Path, workdir: Path) -> tuple[Path, Path]:
    """Chinese questions, each with one that means the same."""
    rows = map(json.loads, (data / "clue/afqmc/dev.json").read_text("utf-8").splitlines())
    pairs = ({"query": row["sentence1"], "passage": row["sentence2"]} for row in rows if row["label"] == "1")
    return (file := _write_lines(workdir / "test.jsonl", pairs)), file


def _beir(name: str) -> Callable[[Path, Path], tuple[Path, Path]]:
    return lambda data, workdir: (data / name, data / name)


# What is trained on, and what is scored.
SETS: dict[str, Callable[[Path, Path], tuple[Path, Path]]]
SETS = {each.__name__: each for each in (squad, banking, wikiqa, afqmc)}
SETS |= {"scifact": _beir("scifact"), "cranfield": _beir("cranfield")}


def _table(scores: Result) -> Result:
    gains = {
        name: [each["ndcg@10"], each["ndcg@10_interval"]] for name, each in scores["differences"].items()
    }
    return {name: each["ndcg@10"] for name, each in scores["methods"].items()} | gains


def methods(train: Path, test: Path, workdir: Path, model: str, seeds: int) -> Result:
    return _table(sx.evaluate("retrieve", test, model, rerank=RERANKER))


def adapting(train: Path, test: Path, workdir: Path, model: str, seeds: int) -> Result:
    documents: Any = test
    if test.is_file():
        passages = dict.fromkeys(json.loads(line)["passage"] for line in test.read_text().splitlines())
        documents = [{"text": text} for text in passages]
    began = time.perf_counter()
    sx.finetune("adapt", documents, model, workdir / "adapted")
    seconds = time.perf_counter() - began
    return {"seconds": seconds} | _table(sx.evaluate("retrieve", test, workdir / "adapted", baseline=model))


def negatives(train: Path, test: Path, workdir: Path, model: str, seeds: int) -> Result:
    tables = []
    for seed in range(seeds):
        plain, mined = runs = [workdir / f"mined{count}-seed{seed}" for count in (0, 1)]
        for count, run in enumerate(runs):
            sx.finetune("embed", train, model, run, overrides={"seed": seed, "task.mined_negatives": count})
        tables.append(_table(sx.evaluate("retrieve", test, mined, baseline=plain)))
    return {
        name: [table[name] for table in tables] for name in tables[0] if "dense" in name or "hybrid" in name
    }


CASES = {case.__name__: case for case in (methods, adapting, negatives)}
USUAL = ["methods:cranfield", "methods:scifact", "negatives:squad", "negatives:banking"]
USUAL += [f"adapting:{name}" for name in SETS if name != "afqmc"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the public data")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--model", default=MINILM)
    parser.add_argument("cases", nargs="*", default=USUAL)
    arguments = parser.parse_args()
    for name in arguments.cases:
        case, _, chosen = name.partition(":")
        workdir = arguments.workdir / Path(arguments.model).name / chosen
        result = CASES[case](
            *SETS[chosen](arguments.data, workdir), workdir, arguments.model, arguments.seeds
        )
        print(json.dumps({"case": name} | result), flush=True)


if __name__ == "__main__":
    main()
