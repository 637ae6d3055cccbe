"""Classifiers from a few examples a class: StructXL's default, SetFit, and a frozen encoder.

Each entrant is a process of its own, timed from its start until it has a model.
"""

import csv
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Classify = Callable[[list[str]], list[dict[str, Any]]]

_PENALTIES = [0.1, 1, 10, 100, 1000, 10_000]


def _tuned_head() -> Any:
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV

    return GridSearchCV(LogisticRegression(max_iter=1000), {"C": _PENALTIES}, cv=5)


def structxl(train: Path, model: str, seed: int, run: Path) -> Classify:
    import structxl_jax as sx

    sx.finetune("classify", train, model, run, overrides={"seed": seed})
    return lambda texts: sx.load(run).predict([{"text": text} for text in texts])


def frozen(train: Path, model: str, seed: int, run: Path) -> Classify:
    from sentence_transformers import SentenceTransformer

    encoder, (texts, labels) = SentenceTransformer(model), columns(train)
    head = _tuned_head().fit(encoder.encode(texts, normalize_embeddings=True), labels)
    return lambda texts: _records(head.predict(encoder.encode(texts, normalize_embeddings=True)))


def setfit(train: Path, model: str, seed: int, run: Path) -> Classify:
    from setfit import SetFitModel, Trainer, TrainingArguments
    from setfit.losses import SupConLoss

    texts, labels = columns(train)
    classifier = SetFitModel.from_pretrained(model)
    # The best of the settings in docs/results.md. Its default, every pair of examples, takes hours on a CPU.
    tuned = {"loss": SupConLoss, "batch_size": 32, "num_epochs": 12, "body_learning_rate": 2e-5}
    arguments = TrainingArguments(str(run), seed=seed, save_strategy="no", report_to="none", **tuned)
    trainer = Trainer(classifier, arguments)
    # SetFit 1.2 means to set this, but does not. The loss is NaN for a text with no classmate in its batch.
    trainer.st_trainer.args.batch_sampler = "group_by_label"
    trainer.train_embeddings(texts, np.unique(labels, return_inverse=True)[1].tolist())
    head = _tuned_head().fit(classifier.encode(texts), labels)
    return lambda texts: _records(head.predict(classifier.encode(texts)))


def _records(labels: Any) -> list[dict[str, Any]]:
    return [{"prediction": str(label)} for label in labels]


def columns(file: Path) -> tuple[list[str], list[str]]:
    with gzip.open(file, "rt", newline="", encoding="utf-8") as opened:
        _, *rows = csv.reader(opened)
    return [text for text, _ in rows], [label for _, label in rows]


def write_examples(file: Path, texts: list[str], labels: list[str]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", newline="", encoding="utf-8") as opened:
        csv.writer(opened).writerows([("text", "label"), *zip(texts, labels, strict=True)])


def entered(entrant: str, train: Path, test: Path, model: str, seed: int, run: Path) -> dict[str, Any]:
    """Its `seconds` and its `predictions`. A finished entrant is not run again."""
    if not (result := run.with_suffix(".json")).exists():
        if run.exists():
            raise SystemExit(f"{run} is unfinished, and would be timed too short. Delete it.")
        result.parent.mkdir(parents=True, exist_ok=True)
        words = [sys.executable, __file__, entrant, train, test, model, seed, run, result, time.time()]
        with tempfile.TemporaryDirectory() as cache:  # as on a user's first run
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
            subprocess.run(list(map(str, words)), check=True, env=environment, stdout=sys.stderr)
    return json.loads(result.read_text())


def main(entrant: str, train: str, test: str, model: str, seed: str, run: str, out: str, began: str) -> None:
    train_with = {each.__name__: each for each in (structxl, setfit, frozen)}[entrant]
    classify = train_with(Path(train), model, int(seed), Path(run))
    seconds = time.time() - float(began)
    Path(out).write_text(json.dumps({"seconds": seconds, "predictions": classify(columns(Path(test))[0])}))


if __name__ == "__main__":
    main(*sys.argv[1:])
