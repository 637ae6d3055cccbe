"""Each task, from a file to a model and back to predictions."""

import csv

import numpy as np
import pytest

import structxl_jax
from structxl_jax.config.keys import flatten
from structxl_jax.errors import InputError
from tests.finetuning.small import (
    CONFIGS,
    flags,
    read_lines,
    records,
    words,
    write_lines,
)
from tests.interop.folders import command, refusal

PERFECT = {
    "classes": {"accuracy": 100, "f1": 100, "matthews": 100},
    "number": {"spearman": 100},
    "choice": {"accuracy": 100},
    "span": {"exact_match": 100, "f1": 100},
    "rank": {"map": 100, "mrr": 100, "ndcg@20": 100},
    "labels": {"micro_f1": 100, "f1": 100, "exact_match": 100},
    "tags": {"f1": 100, "precision": 100, "recall": 100, "accuracy": 100},
    "pairs": {"ndcg@10": 100, "recall@100": 100, "mrr": 100},
    "scored": {"spearman": 100},
}


@pytest.mark.parametrize(
    ("task", "backbone"),
    [  # The backbones take turns. Spans have two heads, BERT's and XLNet's.
        *(("classes", "absolute"), ("labels", "rotary"), ("number", "absolute"), ("rank", "relative")),
        *(("choice", "rotary"), ("span", "absolute"), ("span", "relative"), ("tags", "absolute")),
        *(("pairs", "relative"), ("scored", "rotary")),
    ],
)
def test_each_task_overfits_and_its_predictions_score_alike_from_a_file(
    task, backbone, overfitted, tmp_path, capsys
):
    run, data = overfitted(task, backbone)
    scored = ["evaluate", "--config", CONFIGS[task], "--data", data]
    _, scores, _ = command(capsys, *scored, "--model", run, "--config.execution.devices=1")
    assert scores["queries" if task == "pairs" else "examples"] == len(records(task))
    assert {name: scores[name] for name in PERFECT[task]} == pytest.approx(PERFECT[task])
    assert scores.get("rmse", 0) < 100  # in the labels' units, whose deviation is 935

    out = tmp_path / {"span": "out.json", "rank": "out.trec", "tags": "out.conll"}.get(task, "out.csv")
    command(capsys, "predict", "--model", run, "--data", data, "--out", out, "--config.execution.devices=1")
    _, from_file, _ = command(capsys, *scored, "--predictions", out)
    if task == "pairs":  # a model's search counts queries only
        assert from_file.pop("examples") == from_file["queries"]
    assert PERFECT[task].keys() < from_file.keys()
    assert flatten(from_file) == pytest.approx(flatten({name: scores[name] for name in from_file}), abs=1e-3)


@pytest.mark.parametrize(("batch", "devices"), [(4, 1), (1, 1), (8, 8), (7, 2)])
def test_each_example_counts_once_on_any_batch_and_devices(batch, devices, overfitted, tmp_path, capsys):
    run, _ = overfitted("classes", "absolute")
    wrong_in_four = [
        record | {"label": "good"} if n in (0, 5, 11, 12) else record
        for n, record in enumerate(records("classes"))
    ]
    data = write_lines(tmp_path / "dev.jsonl", wrong_in_four)
    settings = [f"--config.train.batch_size={batch}", f"--config.execution.devices={devices}"]
    _, scores, _ = command(
        capsys, "evaluate", "--config", "classify", "--data", data, "--model", run, *settings
    )
    assert (scores["examples"], scores["accuracy"]) == (13, pytest.approx(100 * 9 / 13))


def test_python_gives_the_records_that_the_command_writes(overfitted, tmp_path, capsys):
    run, data = overfitted("classes", "absolute")
    command(capsys, "predict", "--model", run, "--data", data, "--out", tmp_path / "out.jsonl")
    command(capsys, "export", "--model", run, "--out", tmp_path / "exported")
    encoder = structxl_jax.load(tmp_path / "exported")
    unlabelled = [{"sentence1": r["sentence1"], "sentence2": r["sentence2"]} for r in records("classes")]
    assert encoder.predict(unlabelled) == read_lines(tmp_path / "out.jsonl")
    assert encoder.predict([]) == []
    with pytest.raises(InputError, match=r'examples\[1\]: "sentence2" is missing'):
        encoder.predict([unlabelled[0], {"sentence1": "w7"}])
    with pytest.raises(InputError, match=r"examples\[0\] is 'w7'. Give a dict"):
        encoder.predict(["w7"])


def test_text_in_a_csv_stays_text(overfitted, tmp_path, capsys):
    run, _ = overfitted("classes", "absolute")
    texts = ["=1+1", "+49 30", "-2+3", "@A1", 'a;=B1,"c"\nd']
    data = write_lines(tmp_path / "new.jsonl", [{"id": t, "sentence1": t, "sentence2": "w7"} for t in texts])
    command(capsys, "predict", "--model", run, "--data", data, "--out", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert [row[header.index("sentence1")].lstrip("'") for row in rows] == texts
    assert not [cell for row in [header, *rows] for cell in row if cell[0] in "=+-@"]
    assert "would be lost" in refusal(capsys, "predict", "--model", run, "--data", data, "--out", data)


def test_permuting_the_options_permutes_the_scores(overfitted):
    encoder, order = structxl_jax.load(overfitted("choice", "rotary")[0]), [2, 0, 3, 1]
    asked = [record | {"article": "w9 w8 w7 w6 " * 2} for record in records("choice")[:2]]
    permuted = [record | {"options": [record["options"][n] for n in order]} for record in asked]
    found = np.log([list(record["probabilities"].values()) for record in encoder.predict(asked + permuted)])
    assert np.ptp(found, axis=1).min() > 0.1
    np.testing.assert_allclose(found[2:], found[:2, order], atol=1e-4)


def test_xlnets_head_learns_answerability_and_an_answer_in_a_later_window(overfitted):
    run, _ = overfitted("span", "relative")
    first, *_, last = read_lines(run / "metrics.jsonl")[1:]
    assert last["answerability_loss"] < first["answerability_loss"] / 5
    asked = records("span")
    found = structxl_jax.load(run).predict(asked)
    assert found[0]["start"] == asked[0]["answers"][0]["answer_start"]
    assert [record["no_answer_score"] > 0 for record in found] == [False] * 5 + [True] * 3


def test_a_three_way_model_starts_a_regression_with_a_fresh_head(overfitted, tmp_path, capsys):
    run, _ = overfitted("classes", "absolute")
    data = write_lines(tmp_path / "numbers.jsonl", records("number"))
    chained = [
        "finetune",
        "--config",
        "classify",
        "--data",
        data,
        "--init",
        run,
        "--workdir",
        tmp_path / "run",
    ]
    _, scores, printed = command(capsys, *chained, *flags(train__steps=2))
    listed = {line.split()[0]: line for line in printed.splitlines() if line.startswith("  ")}
    assert "bert.pooler" in listed["loaded"]
    assert listed["fresh"].endswith("33 values: classifier.*")
    assert listed["unused"].endswith("99 values: classifier.*")
    assert (scores["train_examples"], scores["examples"]) == (12, 1)
    assert "has a head for classification" in refusal(
        capsys, "evaluate", "--config", "squad:v1.1", "--data", data, "--model", run
    )


@pytest.mark.full
def test_a_long_document_is_read_whole_through_memory_or_its_cut_share_is_reported(
    pretrained, tmp_path, capsys
):
    random = np.random.default_rng(0)
    shared = words(random, 50).split()
    # The label is in the middle of three windows, or in the last of two.
    texts = [(" ".join([*shared[:20], f"w{10 + n % 2}", *shared[: 3 + n // 2 * 6]]), n % 2) for n in range(8)]
    data = write_lines(tmp_path / "long.jsonl", [{"text": text, "label": label} for text, label in texts])
    start = [
        "finetune",
        "--config",
        "classify",
        "--data",
        data,
        "--dev",
        data,
        "--init",
        pretrained("relative"),
    ]
    settings = {"data__length": 16, "train__steps": 60}
    _, cut, printed = command(
        capsys, *start, *flags(**settings, data__long_text="cut"), "--workdir", tmp_path / "cut"
    )
    assert (cut["accuracy"], cut["cut_examples"]) == (50, 100)
    assert cut["cut_tokens"] == pytest.approx(
        100 * (1 - 8 * 14 / sum(len(text.split()) for text, _ in texts))
    )
    assert "100% of the examples are cut" in printed
    _, whole, _ = command(
        capsys, *start, *flags(**settings, data__long_text="memory"), "--workdir", tmp_path / "whole"
    )
    assert (whole["accuracy"], whole["cut_tokens"]) == (100, 0)
    encoder, asked = structxl_jax.load(tmp_path / "whole"), [{"text": text} for text, _ in texts]
    alone, padded = encoder.predict(asked[:1])[0], encoder.predict(asked)[0]
    assert alone["probabilities"] == pytest.approx(padded["probabilities"], rel=1e-3)


def test_more_than_two_columns_need_the_relative_backbone(pretrained, tmp_path, capsys):
    rows = [{"a": "w7", "b": "w8 w9", "c": f"w{10 + n % 2}", "label": n % 2} for n in range(8)]
    data = write_lines(tmp_path / "three.jsonl", rows)
    start = ["finetune", "--config", "classify", "--data", data, "--dev", data, "--workdir", tmp_path / "run"]
    start += flags(data__text_columns="a,b,c", train__steps=40)
    assert "3 texts, but this model has only 2" in refusal(capsys, *start, "--init", pretrained("absolute"))
    assert command(capsys, *start, "--init", pretrained("relative"))[1]["accuracy"] == 100


@pytest.mark.parametrize(("said", "accuracy"), [("good", 100), ("Good", 100), ("fine", 50)])
def test_a_predicted_class_that_the_data_lacks_is_wrong_and_named(tmp_path, capsys, said, accuracy):
    data, predictions = tmp_path / "dev.csv", tmp_path / "said.csv"
    data.write_text("text,label\nDull,bad\nFine,good\n")
    predictions.write_text(f"prediction\nbad\n{said}\n")
    words = ["evaluate", "--config", "classify", "--data", data, "--predictions", predictions]
    _, scores, printed = command(capsys, *words)
    assert scores["accuracy"] == accuracy
    assert ('said.csv, line 3: no example has the label "fine"' in printed) == (accuracy < 100)


def test_a_run_file_needs_the_ranking_task(overfitted, tmp_path, capsys):
    run, data = overfitted("number", "absolute")
    assert "--config rank" in refusal(
        capsys, "predict", "--model", run, "--data", data, "--out", tmp_path / "x.trec"
    )
