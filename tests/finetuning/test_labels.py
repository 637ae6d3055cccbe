"""Classes and several labels: how they are spelled, weighed, scored and written."""

import csv

import numpy as np
import pytest

import structxl_jax
from structxl_jax.config.schema import LabelledDataConfig, TaskConfig
from structxl_jax.errors import InputError
from structxl_jax.inference import predictor
from structxl_jax.tasks.sets import read_training_sets
from structxl_jax.training.runs.run import Run
from tests.finetuning.small import QUICK, flags, read_lines, records, write_lines
from tests.interop.folders import command, refusal


def read(folder, text, dev=None, data=None, **task):
    (folder / "a.csv").write_text(text)
    (folder / "b.csv").write_text(dev or text)
    config = LabelledDataConfig(keep_seen=True, **data or {})
    return read_training_sets(str(folder / "a.csv"), str(folder / "b.csv"), TaskConfig(**task), config)


def table(*labels):
    return "text,label\n" + "".join(f't{n},"{label}"\n' for n, label in enumerate(labels))


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (table("a|b", "", "b"), ""),
        (table("b, a", "", "b"), ""),
        (table("['a', 'b']", "[]", "['b']"), ""),
        ("text,a,b\nt0,1,1\nt1,0,0\nt2,,TRUE\n", "a,b"),
    ],
)
def test_every_form_of_several_labels_gives_the_same_targets(text, columns, tmp_path):
    sets = read(tmp_path, text, data={"label_column": columns}, target="labels")
    assert sets.head.labels == ("a", "b")
    assert [np.trim_zeros(target) for target in sets.task.targets(sets.train.rows)] == [[1, 2], [], [2]]


def test_two_flags_are_told_from_two_label_numbers_by_their_column(tmp_path):
    for cells, targets in [
        (["[1, 0]", "[0, 1]", "[0, 0]"], [[1], [2], []]),
        (["[0, 1]", "[1]"], [[1, 2], [2]]),
    ]:
        sets = read(tmp_path, table(*cells), target="labels")
        assert [np.trim_zeros(target) for target in sets.task.targets(sets.train.rows)] == targets


@pytest.mark.parametrize(("weights", "odds"), [("", [5 / 1, 2 / 4]), ("balanced", [2 / 1, 4 / 4])])
def test_a_fresh_head_starts_at_each_labels_odds(pretrained, tmp_path, weights, odds):
    rows = {"text": list("wxyz"), "label": ["a", "a|b", "a", "a"]}
    keys = {"task.target": "labels", "task.class_weights": weights}
    keys = QUICK | keys | {"train.steps": 0, "train.epochs": 0}
    structxl_jax.finetune("classify", rows, pretrained("absolute"), tmp_path, dev=rows, overrides=keys)
    np.testing.assert_allclose(np.exp(Run(tmp_path).params()[1]["classifier"]["bias"]), odds, rtol=1e-5)


def test_one_number_is_one_class(tmp_path):
    assert read(tmp_path, table("1", "0", "1.0", "0.0")).head.labels == ("0", "1")
    sets = read(tmp_path, table("0.0", "1.0"), dev=table("1", "0"))
    assert sets.task.targets(sets.dev[""].rows) == [1, 0]
    assert read(tmp_path, table("pos", "pos\u200b", "neg")).head.labels == ("neg", "pos")


def test_empty_labels_are_counted_and_can_be_skipped(pretrained, tmp_path, capsys):
    (tmp_path / "a.csv").write_text(table("a", "", "b", "", "a", "b"))
    data = ["--data", tmp_path / "a.csv", "--dev", tmp_path / "a.csv", "--init", pretrained("absolute")]
    words = ["finetune", "--config", "classify", *data, "--workdir", tmp_path / "run"]
    words += flags(train__steps=0, train__epochs=0)
    assert "line 3: the label is empty" in (message := refusal(capsys, *words))
    assert "(2 in all), pass --skip-bad-records" in message
    assert command(capsys, *words, "--skip-bad-records")[1]["train_examples"] == 4


def test_class_weights_keep_the_mean_example_at_one(tmp_path):
    text = table("a", "a", "a", "b")
    assert read(tmp_path, text, class_weights="balanced").head.weights == pytest.approx((2 / 3, 2))
    assert read(tmp_path, text, class_weights="b=5").head.weights == pytest.approx((0.5, 2.5))
    with pytest.raises(InputError, match='names "c", which is no class'):
        read(tmp_path, text, class_weights="c=5")


def test_a_heavy_class_wins_where_the_text_says_nothing(pretrained, tmp_path):
    rows = [{"text": "w7", "label": label} for label in "aaaaaabb"]
    keys = QUICK | {"train.steps": 40, "task.class_weights": "b=9", "task.best_by": "f1"}
    keys["task.calibrate"] = False  # it would undo the confidence that the weights give
    scores = structxl_jax.finetune(
        "classify", rows, pretrained("absolute"), tmp_path, dev=rows, overrides=keys
    )
    assert scores["confusion"] == {"a": {"b": 6}, "b": {"b": 2}}
    assert scores["by_label"]["b"] == {"precision": 25, "recall": 100, "f1": 40, "examples": 2}
    assert read_lines(tmp_path / "dev_predictions.jsonl")[0]["probabilities"]["b"] == pytest.approx(
        0.75, abs=0.05
    )


@pytest.mark.full
def test_scores_are_scikit_learns(tmp_path):
    from sklearn import metrics

    gold, said = np.random.default_rng(0).random((2, 200, 12)) < 0.2
    for name, key, has in [("gold", "label", gold), ("said", "prediction", said)]:
        write_lines(
            tmp_path / f"{name}.jsonl",
            [{"text": "t", key: [f"l{n}" for n in has_label.nonzero()[0]]} for has_label in has],
        )
    keys = {"task.target": "labels"}
    scores = structxl_jax.evaluate(
        "classify", tmp_path / "gold.jsonl", predictions=tmp_path / "said.jsonl", overrides=keys
    )
    micro, each = (
        metrics.precision_recall_fscore_support(gold, said, average=average) for average in ("micro", None)
    )
    assert [scores[name] / 100 for name in ("precision", "recall", "micro_f1")] == pytest.approx(micro[:3])
    assert [scores["by_label"][f"l{n}"]["f1"] / 100 for n in range(12)] == pytest.approx(each[2])
    assert scores["f1"] / 100 == pytest.approx(each[2].mean())


def test_the_dev_set_can_be_read_and_scored_again(pretrained, tmp_path, capsys):
    data, run = write_lines(tmp_path / "all.jsonl", records("classes")), tmp_path / "run"
    start = ["--config", "classify", "--data", data]
    keys = flags(train__steps=8, data__keep_seen=False, data__dev_share=0.1)
    _, trained, said = command(
        capsys, "finetune", *start, "--init", pretrained("absolute"), "--workdir", run, *keys
    )
    assert "3 classes: =bad (5), good (4), très bien (4)." in said and "Confusion" in said
    _, again, _ = command(capsys, "evaluate", *start, "--model", run, "--config.data.split=dev")
    assert (again["examples"], again["confusion"]) == (3, trained["confusion"])
    kept = read_lines(run / "dev_predictions.jsonl")
    assert [record["sentence1"] for record in kept] == [
        records("classes")[record["id"]]["sentence1"] for record in kept
    ]
    assert 100 * np.mean([record["label"] == record["prediction"] for record in kept]) == pytest.approx(
        trained["accuracy"]
    )
    command(capsys, "report", run, "--out", tmp_path / "page.html")
    assert "Confusion" in (tmp_path / "page.html").read_text()


def test_predictions_stream_with_the_top_few_and_the_inputs_columns(
    overfitted, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(predictor, "_MOST_BLOCK_EXAMPLES", 4)
    monkeypatch.setattr(predictor, "_FEWEST_BLOCK_EXAMPLES", 4)
    run, data = overfitted("classes", "absolute")
    words = ["--model", run, "--data", data]
    command(capsys, "predict", *words, "--config.task.top=2", "--out", tmp_path / "out.csv", "--keep-columns")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["id"] for row in rows] == list(map(str, range(13)))
    assert all(row["prediction"] == row["label 1"] == row["label"] != row["label 2"] for row in rows)
    assert "label 3" not in rows[0]
    assert command(capsys, "evaluate", "--config", "classify", *words)[1]["accuracy"] == 100
