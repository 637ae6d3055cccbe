import csv
import json
from pathlib import Path

import pytest

from structxl_jax.cli.main import main
from structxl_jax.data.demo_corpus import demo_documents
from tests.manual.pages import README, blocks, commands_in

pytestmark = pytest.mark.full


def write_table(name, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def test_the_readmes_walk_leads_from_text_to_an_exported_classifier(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("corpus").mkdir()
    for number, text in enumerate(demo_documents()):
        Path(f"corpus/{number}.txt").write_text(text)
    moods = {"good": "It works", "bad": "An error is raised"}
    reviews = [(f"{text} in line {line}.", label) for line in range(160) for label, text in moods.items()]
    write_table("reviews.csv", [("text", "label"), *reviews])
    write_table("new.csv", [("text",), *((f"{text} in line 999.",) for text in moods.values())])

    (walk,) = (block for block in blocks(README, "sh") if "structxl export" in block)
    # Hardly any pretraining, for speed, so fine-tuning has more to learn.
    added = {"pretrain": ["--config.train.steps=20"], "finetune": ["--config.train.epochs=6"]}
    for program, *words in commands_in(walk):
        if program == "structxl":
            assert main([*words, *added.get(words[0], [])]) == 0
    names = {}
    exec(*blocks(README, "python"), names)

    assert names["vectors"].shape == (2, 128)
    (example,) = blocks(README.with_name("docs") / "python.md", "python")
    exec(example.replace("google-bert/bert-base-uncased", "runs/first"), names)
    assert names["scores"].shape == (2,)
    with Path("predictions.csv").open(encoding="utf-8-sig") as file:
        assert [row["prediction"] for row in csv.DictReader(file)] == list(moods)
    assert json.loads(Path("models/reviews/config.json").read_text())["label2id"] == {"bad": 0, "good": 1}
