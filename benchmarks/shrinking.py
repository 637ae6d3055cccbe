"""What `shrink` keeps of a classifier, a tagger, an embedder and a multilingual model. Prints JSON for each.

    python benchmarks/shrinking.py --data "$STRUCTXL_DATA" --workdir /tmp/shrinking [CASE...]

A seed trains a student of the one teacher. No student sees a label, or a text of a test set. The runs resume.
"""

import argparse
import gzip
import json
import statistics
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from continuing import MINILM, SWAHILI, training_file

import structxl_jax as sx
from structxl_jax.interop.load import load_model

XLM_R = "FacebookAI/xlm-roberta-base"
_SHOWN = ("teacher_parameters", "parameters", "speedup", "agreement")


class Lesson(NamedTuple):
    teacher: str | Path
    texts: list[Path]
    layers: int
    config: str
    test: Path
    score: str


def classifier(data: Path, workdir: Path) -> Lesson:
    train, test = data / "banking77/train.csv.gz", data / "banking77/test.csv.gz"
    sx.finetune("classify", train, MINILM, workdir / "teacher")
    return Lesson(workdir / "teacher", [train], 2, "classify", test, "accuracy")


def tagger(data: Path, workdir: Path) -> Lesson:
    dev, test = (data / SWAHILI.labelled.format(part) for part in ("dev", "test"))
    train, keys = training_file(SWAHILI, data, workdir), {"train.eval_every": 10**9}
    sx.finetune("tag", train, MINILM, workdir / "teacher", dev=dev, overrides=keys)
    texts = workdir / "sentences.txt"
    texts.write_text("\n".join(_sentences(data / SWAHILI.labelled.format("train"))), "utf-8")
    return Lesson(workdir / "teacher", [texts], 3, "tag", test, "f1")


def embedder(data: Path, workdir: Path) -> Lesson:
    def sentences(part: str) -> set[str]:
        rows = (data / f"glue/STS-B/{part}.tsv").read_text("utf-8").split("\n")[1:]
        return {sentence for row in rows for sentence in row.split("\t")[7:9]}

    texts = workdir / "sentences.txt"
    texts.write_text("\n".join(sorted(sentences("train") - sentences("dev") - sentences("test"))), "utf-8")
    return Lesson(MINILM, [texts], 3, "similarity", data / "stsb/stsb-en-test.csv", "spearman")


def _sentences(conll: Path) -> list[str]:
    blocks = gzip.decompress(conll.read_bytes()).decode().strip().split("\n\n")
    return [" ".join(line.split()[0] for line in block.splitlines()) for block in blocks]


def kept_share(lesson: Lesson, workdir: Path, seeds: int) -> dict[str, Any]:
    def score(model: str | Path) -> float:
        return sx.evaluate(lesson.config, lesson.test, model)[lesson.score]

    scores = []
    for seed in range(seeds):
        keys, run = {"model.layers": lesson.layers, "seed": seed}, workdir / f"seed{seed}"
        result = sx.shrink(lesson.teacher, lesson.texts, run, overrides=keys)
        scores.append(score(run))
    teacher = score(lesson.teacher)
    shares = {"teacher": teacher, "students": scores, "kept": 100 * statistics.fmean(scores) / teacher}
    return {name: result[name] for name in _SHOWN} | shares


def trimmed(data: Path, workdir: Path) -> dict[str, Any]:
    """The states are compared on sentences that did not choose the pieces."""
    run, texts = workdir / "run", [data / name for name in SWAHILI.texts]
    result = sx.shrink(XLM_R, texts, run, trim_vocabulary=True)
    unseen, models = _sentences(data / SWAHILI.labelled.format("test")), (XLM_R, str(run))
    pieces = [
        [[tokenizer.vocabulary[i] for i in ids] for ids in tokenizer.encode(unseen)]
        for tokenizer in (load_model(model).tokenizer for model in models)
    ]
    same = [text for text, old, new in zip(unseen, *pieces, strict=True) if old == new]
    before, after = (np.concatenate(sx.load(model).states(same[:100])) for model in models)
    return {name: result[name] for name in ("teacher_parameters", "parameters", "pieces")} | {
        "sentences_with_the_same_pieces": 100 * len(same) / len(unseen),
        "more_tokens": 100 * (sum(map(len, pieces[1])) / sum(map(len, pieces[0])) - 1),
        "largest_difference": float(np.abs(before - after).max()),
    }


LESSONS = {lesson.__name__: lesson for lesson in (classifier, tagger, embedder)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the public data")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("cases", nargs="*", default=[*LESSONS, "trimmed"])
    arguments = parser.parse_args()
    for name in arguments.cases:
        (workdir := arguments.workdir / name).mkdir(parents=True, exist_ok=True)
        if name in LESSONS:
            result = kept_share(LESSONS[name](arguments.data, workdir), workdir, arguments.seeds)
        else:
            result = trimmed(arguments.data, workdir)
        print(json.dumps({"case": name} | result), flush=True)


if __name__ == "__main__":
    main()
