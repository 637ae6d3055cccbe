"""Runs the manual's commands and Python examples in one folder, on made-up data and with a tiny model."""

import contextlib
import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest

from tests.interop.embedders import write_cross_encoder
from tests.manual.example_files import INTENTS, WORDS, write_made_up
from tests.manual.pages import PAGES, README, blocks, commands_in, steps
from tests.manual.walk import output_of

DOCS = README.with_name("docs")
# In this order, since a page may use what earlier ones have made.
WALKED = [
    *(DOCS / f"{name}.md" for name in ["pretraining", "classifying", "tagging", "search", "embedders"]),
    *(DOCS / f"{name}.md" for name in ["continuing", "your-language", "shrinking", "serving"]),
    *(
        DOCS / f"{name}.md"
        for name in ["models", "finetuning", "corpora", "configs", "training", "comparing"]
    ),
    README,
]
# tests/check, tests/training/test_plan.py and tests/launch run the first three. The last has the benchmarks.
NOT_WALKED = [DOCS / f"{name}.md" for name in ["check", "plan", "pods", "results"]]

STAND_INS = {
    "sentence-transformers/all-MiniLM-L6-v2": "runs/first",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "reranker",
    "distilbert/distilbert-base-uncased": "models/first",
    "distilbert/distilbert-base-cased": "models/first",
    "FacebookAI/xlm-roberta-base": "models/first",
    "runs/first/checkpoints/500": "runs/first/checkpoints/10",
    "recipes:tiny": "two_variants.py",
    "8000": "2000",  # pieces
    "--config.model.layers=2": "--config.model.layers=1",
}
TINY = "model.layers=2 model.width=32 model.inner_width=32 heldout.windows=16 execution.devices=1"
PROBES = "probes.sentences=16 probes.fit_pairs=16"
# More keys for the commands that have all these words.
SHORTER = {
    "pretrain structxl2:tiny": f"{TINY} train.steps=20 train.log_every=10 train.checkpoint_every=10",
    "pretrain --init": "train.steps=2 execution.devices=1",
    "finetune": "train.epochs=30 train.eval_every=100 data.buckets=1 execution.devices=1",
    # The pages' dev sets are large enough to choose an epoch, and those of the stand-in files are not.
    "finetune tag": "task.best_by=f1",
    "finetune embed": "task.best_by=ndcg@10",
    "shrink": "train.steps=2 data.buckets=1 execution.devices=1",
    "sweep": "train.steps=1 model.dropout=0.1 sweep.seeds=1 data.buckets=1 execution.devices=1",
    "evaluate probes": PROBES,
    "compare": f"{TINY} {PROBES} train.steps=0 compare.seeds=1",
}


def shortened(words):
    words = [STAND_INS.get(word, word) for word in words]
    if "adapt" in words:  # it takes no steps
        return words
    more = (keys.split() for needed, keys in SHORTER.items() if {*needed.split()} <= {*words})
    return words + [f"--config.{key}" for keys in more for key in keys]


def wording(line):
    """A line's first words, without its figures and the names that depend on the model."""
    for name, stand_in in STAND_INS.items():
        line = line.replace(name, stand_in)
    line = re.sub(r"\w+For[A-Z]\w+|(loaded|fresh|unused|model:|<cls>|▁|\"label\").*", r"\1", line)
    if re.fullmatch(r"[\w-]+( +[\d.,]+){4}", line):  # a table of labels has the worst first
        return ["label's scores"]
    if re.fullmatch(r" \d\. \d\.\d\d  .*|    [a-z].* \.", line):  # a hit, or its snippet
        return []
    line = re.sub(r"may be chance|the same$", "", line)
    return re.findall(r"[^\W\d]+", line)[:8]


def read_table(name):
    with Path(name).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_every_page_with_commands_is_run_by_some_test():
    assert {page for page in PAGES if steps(page)} == {*WALKED, *NOT_WALKED}


def walk_through(page):
    for script, shown in steps(page):
        printed = "".join(output_of(shortened(words)) for words in commands_in(script))
        lines = map(wording, printed.splitlines())
        for line in shown.splitlines():  # in their order
            assert not wording(line) or wording(line) in lines, (
                f"{page.name} shows\n{line}\nbut got\n{printed}"
            )


@pytest.mark.full
def test_the_commands_run_print_what_the_pages_show_and_do_their_jobs(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))  # an earlier test's vectors would be kept
    with contextlib.chdir(tmp_path):
        write_made_up()
        write_cross_encoder(Path("reranker"))
        Path("two_variants.py").write_text(*blocks(DOCS / "comparing.md", "python"))
        for page in WALKED:
            walk_through(page)

        routed = read_table("routed.csv")
        assert [(row["prediction"], row["sender"]) for row in routed] == [(label, "Ana") for label in INTENTS]
        assert list(json.loads(Path("models/tickets/config.json").read_text())["label2id"]) == INTENTS
        (entity,) = json.loads(Path("entities.jsonl").read_text())["entities"]
        assert (entity["start"], entity["end"], entity["label"]) == (13, 19, "corporation")
        vectors = np.load("vectors.npy")
        assert ((vectors[::2] @ vectors[1::2].T).argmax(axis=1) == np.arange(len(WORDS))).mean() > 0.5
        assert Path("models/search/modules.json").exists()

        names, (example,) = {}, blocks(DOCS / "python.md", "python")
        exec(example.replace("google-bert/bert-base-uncased", "runs/first"), names)
        assert names["vectors"].shape == (2, 32) and names["scores"].shape == (2,)
        assert names["moods"][0]["prediction"] in ("good", "bad")

        (example,) = blocks(DOCS / "search.md", "python")
        exec(example.replace("sentence-transformers/all-MiniLM-L6-v2", "runs/first"), names)
        assert len(names["hits"]) == 10 and len(read_table("hits.csv")) == 10 * len(WORDS)

        (example,) = blocks(DOCS / "embedders.md", "python")
        exec(example, names)
        assert len(names["best"]) == 3

        (example,) = blocks(DOCS / "serving.md", "python")
        exec(example, names)
        assert len(names["answers"]) == 2 and {*names["answers"]} <= {*INTENTS}

        Path("mine.py").write_text(*blocks(DOCS / "configs.md", "python"))
        inspect = "structxl inspect --config mine.py --data stores/mine --config.train.batch_size=2"
        assert "Targets" in output_of(inspect.split())
