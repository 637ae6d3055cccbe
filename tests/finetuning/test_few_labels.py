"""A classifier from few examples: its frozen start, its folds, its calibration and its suspects."""

import csv
import json
import shutil

import numpy as np
import pytest

import structxl_jax as sx
from structxl_jax.config.keys import flatten
from structxl_jax.errors import InputError, StoppedBySignal
from structxl_jax.interop.load import load_model
from structxl_jax.jobs.finetuning import cross_validation
from structxl_jax.jobs.finetuning.dev_set import DevSet
from structxl_jax.training.runs.run import Run
from tests.finetuning.conftest import _shared
from tests.finetuning.small import read_lines, write_lines, write_pretrained
from tests.interop.folders import command

NAMES = ["<b>low</b>", "=mid", "high"]
SWAPPED = (4, 20)
KEYS = {"data.buckets": 1, "train.batch_size": 16, "train.epochs": 4, "execution.devices": 1}


def topics(count, seed=0):
    """Each class has four words, among which stands one of any class."""
    random = np.random.default_rng(seed)
    return [
        {
            "text": " ".join(
                f"w{n}" for n in [*random.integers(4, size=7) + 10 * (1 + index % 3), 40 + index % 19]
            ),
            "label": NAMES[index % 3],
        }
        for index in range(count)
    ]


def mislabelled():
    return [row | {"label": NAMES[(n + 1) % 3]} if n in SWAPPED else row for n, row in enumerate(topics(60))]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, pretrained):
    def train(folder):
        data = write_lines(folder / "data.jsonl", mislabelled())
        result = sx.finetune("classify", data, pretrained("absolute"), folder / "run", overrides=KEYS)
        (folder / "result.json").write_text(json.dumps(result))

    folder = _shared(tmp_path_factory, "few-labels", train)
    return folder / "run", json.loads((folder / "result.json").read_text())


def test_every_example_is_scored_out_of_fold_and_trained_on(tuned):
    run, result = tuned
    assert (result["folds"], result["examples"], result["train_examples"]) == (3, 60, 60)
    # The two swapped labels are the only ones that a model could get right by heart alone.
    assert result["accuracy"] == result["frozen_accuracy"] == pytest.approx(100 * 58 / 60)
    assert result["commonest_accuracy"] == 35 and not result["failed"]
    assert result["accuracy_interval"] == pytest.approx([88.64, 99.08], abs=0.01)
    losses = {line["step"]: line["heldout_loss"] for line in read_lines(run / "metrics.jsonl")}
    assert result["step"] == min(losses, key=losses.get) and len(losses) == 5


def test_no_fold_sees_what_it_is_scored_on(pretrained, tmp_path, capsys):
    """Labels that say nothing of their texts can only be learned by heart."""
    random = np.random.default_rng(0)
    noise = [
        {"text": " ".join(f"w{n}" for n in random.integers(6, 60, 8)), "label": NAMES[index % 3]}
        for index in range(60)
    ]
    data, keys = write_lines(tmp_path / "noise.jsonl", noise), KEYS | {"train.epochs": 20}
    words = [f"--config.{key}={value}" for key, value in keys.items()]
    words += ["--data", data, "--init", pretrained("absolute"), "--workdir", tmp_path / "run"]
    _, result, printed = command(capsys, "finetune", "--config=classify", *words)
    assert result["failed"] and result["accuracy"] < 45 and result["frozen_accuracy"] < 45
    assert "training failed: the model is no better than always giving the commonest answer" in printed
    assert max(row["confidence"] for row in sx.load(tmp_path / "run").predict(noise)) < 0.6
    assert "training failed" in sx.report(tmp_path / "run", tmp_path / "page.html")["warnings"][0]
    sx.export(tmp_path / "run", tmp_path / "out")
    assert "**Training failed:**" in (tmp_path / "out/README.md").read_text()


def test_a_step_that_is_less_accurate_than_the_frozen_encoder_cannot_win(
    pretrained, tmp_path, monkeypatch, caplog
):
    def logits(self, fold, params, stop):
        """Step 0 is timid and always right. The others are sure of all but one example, which they miss."""
        class_H = np.array(self.predictor.task.targets(self.examples.rows))[self._fold_H == fold]
        timid, sure = np.eye(4)[class_H] * 0.01, np.eye(4)[class_H] * 9
        timid[0] *= 1000
        timid[1:, :3] += 5 - 5 * np.eye(3)[(class_H[1:] + 1) % 3]
        sure[0] = 0.01 * np.roll(sure[0], 1)
        return {"0": timid, "2": sure}

    monkeypatch.setattr(cross_validation.CrossValidation, "_train", logits)
    data, keys = [*topics(27), {"text": "w50", "label": "rare"}], KEYS | {"train.epochs": 1}
    result = sx.finetune("classify", data, pretrained("absolute"), tmp_path, overrides=keys)
    assert read_lines(tmp_path / "metrics.jsonl")[-1]["heldout_loss"] < result["loss"]
    assert (result["step"], result["accuracy"], result["examples"]) == (0, 100, 27)
    assert "so the scores leave them out: rare." in caplog.text


def test_the_swapped_labels_are_the_suspects(tuned):
    run, result = tuned
    with (run / "suspects.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    found = {row["place"].rpartition(" ")[2]: (row["label"], row["prediction"], row["text"]) for row in rows}
    texts = [row["text"] for row in topics(60)]
    assert found == {"5": ("high", "'=mid", texts[4]), "21": (NAMES[0], "high", texts[20])}
    assert result["suspects"] == 2


def test_a_dev_set_takes_the_place_of_the_folds(pretrained, tmp_path):
    result = sx.finetune(
        "classify", mislabelled(), pretrained("absolute"), tmp_path / "run", dev=topics(30, 1), overrides=KEYS
    )
    assert "folds" not in result and not (tmp_path / "run/folds").exists()
    assert (result["frozen_accuracy"], result["suspects"]) == (100, 2)


@pytest.mark.parametrize(
    ("count", "keys", "step"),
    [(49, {}, 6), (50, {}, 2), (49, {"task.best_by": "accuracy"}, 2), (49, {"train.fit_to_data": False}, 2)],
)
def test_a_small_dev_set_cannot_choose_a_lucky_epoch(count, keys, step, pretrained, tmp_path, monkeypatch):
    evaluate = DevSet.evaluate

    def lucky(self, step, params):
        return evaluate(self, step, params) | {"accuracy": {0: 60, 2: 90}.get(step, 70)}

    monkeypatch.setattr(DevSet, "evaluate", lucky)
    model, keys = pretrained("absolute"), KEYS | {"train.epochs": 3, "task.learn_names": False} | keys
    result = sx.finetune("classify", topics(30), model, tmp_path, dev=topics(count, 1), overrides=keys)
    assert (result["examples"], result["step"], "small_dev_set" in result) == (count, step, step == 6)


def test_the_temperature_is_in_the_weights_and_needs_no_log(tuned, tmp_path):
    run, result = shutil.copytree(tuned[0], tmp_path / "run"), tuned[1]
    (run / "metrics.jsonl").unlink()
    stored, loaded = Run(run).params()[1]["classifier"], load_model(run).params["classifier"]
    assert result["temperature"] < 0.8
    np.testing.assert_allclose(loaded["kernel"] * result["temperature"], stored["kernel"], rtol=1e-5)
    confidences = [row["confidence"] for row in sx.load(run).predict(topics(30, 1))]
    assert 0.85 < np.mean(confidences) < 0.99


def test_an_export_has_one_more_layer_and_loads_as_the_run(tuned, tmp_path):
    sx.export(tuned[0], tmp_path / "out")
    sx.export(tmp_path / "out", tmp_path / "again")
    run = load_model(tuned[0])
    for folder in (tmp_path / "out", tmp_path / "again"):
        assert json.loads((folder / "config.json").read_text())["num_hidden_layers"] == 2
        model = load_model(folder)
        assert (model.config.layers, model.fingerprint) == (1, run.fingerprint) and model.history.head[
            "averages"
        ]


def test_an_export_that_has_lost_our_key_predicts_the_same_by_its_layer(tuned, tmp_path):
    sx.export(tuned[0], tmp_path / "out")
    config = json.loads((tmp_path / "out/config.json").read_text())
    del config["structxl"]
    (tmp_path / "out/config.json").write_text(json.dumps(config))
    ours, plain = (sx.load(model).predict(topics(9, 1)) for model in (tuned[0], tmp_path / "out"))
    assert [row["confidence"] for row in plain] == pytest.approx(
        [row["confidence"] for row in ours], abs=1e-5
    )


def test_a_kept_head_goes_on_reading_the_mean(tuned, tmp_path):
    keys = KEYS | {"train.epochs": 1, "task.new_head": "random"}
    sx.finetune("classify", topics(30, 1), tuned[0], tmp_path / "run", dev=topics(30, 2), overrides=keys)
    assert read_lines(tmp_path / "run/metrics.jsonl")[0]["heldout_accuracy"] == 100


def test_below_a_threshold_the_model_abstains(tuned, tmp_path):
    rows = [*topics(9, 1), {"text": "w10 w20 w30 w11 w21 w31", "label": "high"}]
    data, keys = write_lines(tmp_path / "data.jsonl", rows), {"task.abstain_below": 0.8}
    covered = {"coverage": 90, "covered_accuracy": 100}
    for out in (tmp_path / "out.csv", tmp_path / "out.jsonl"):
        sx.predict(tuned[0], data, out, overrides=keys)
        assert sx.evaluate("classify", data, predictions=out) == {"examples": 10, **covered}
    assert [row["prediction"] is None for row in read_lines(out)] == [False] * 9 + [True]
    header = (tmp_path / "out.csv").read_text(encoding="utf-8-sig")
    assert header.startswith('"id","prediction","confidence","text","probability ')
    scores = sx.evaluate("classify", data, tuned[0], overrides=keys)
    assert scores.items() >= covered.items() and scores["by_threshold"]["0.8"] == covered
    sx.predict(tuned[0], data, out)
    assert sx.evaluate("classify", data, predictions=out)["calibration_error"] == scores["calibration_error"]


@pytest.mark.parametrize(
    ("cell", "error", "warning"),
    [("0,9", 40, ""), ("90", None, '"90" is not between 0 and 1'), ("n/a", None, "not a number")],
)
def test_confidences_are_read_as_spreadsheets_write_them(cell, error, warning, tmp_path, caplog):
    gold = [{"text": "one", "label": "a"}, {"text": "two", "label": "b"}]
    (file := tmp_path / "out.csv").write_text(f"prediction;confidence\na;{cell}\na;{cell}\n")
    scores = sx.evaluate("classify", gold, predictions=file)
    assert (scores["accuracy"], scores.get("calibration_error")) == (50, pytest.approx(error))
    assert warning in caplog.text and ("confidence is not scored" in caplog.text) == bool(warning)


def test_a_run_that_is_stopped_in_a_fold_resumes_there(tuned, pretrained, tmp_path, monkeypatch):
    train, trained = cross_validation.CrossValidation._train, []

    def interrupted(self, fold, params, stop):
        trained.append(fold)
        stop.received = trained == [0, 1]
        return train(self, fold, params, stop)

    monkeypatch.setattr(cross_validation.CrossValidation, "_train", interrupted)
    arguments = "classify", tuned[0].parent / "data.jsonl", pretrained("absolute"), tmp_path / "run"
    with pytest.raises(StoppedBySignal, match="in fold 2"):
        sx.finetune(*arguments, overrides=KEYS)
    assert sx.finetune(*arguments, overrides=KEYS) == sx.finetune(*arguments) == tuned[1]
    assert trained == [0, 1, 1, 2]
    assert load_model(tmp_path / "run").fingerprint == load_model(tuned[0]).fingerprint


@pytest.mark.full
@pytest.mark.parametrize("scan", ["on", "off"])
def test_the_lower_half_stays_as_it_was(scan, tmp_path):
    init = write_pretrained(tmp_path / "model", "rotary", layers=4)
    keys = KEYS | {"execution.scan_layers": scan}
    sx.finetune("classify", topics(30), init, tmp_path / "run", dev=topics(9, 1), overrides=keys)
    run = Run(tmp_path / "run")
    before, after = (flatten(params["encoder"]) for params in (load_model(init).params, run.params(12)[1]))
    assert np.array_equal(before["token_embedding"], after["token_embedding"])
    is_same = (before["layers.inner_kernel"] == after["layers.inner_kernel"]).all(axis=(1, 2))
    assert is_same.tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"data.folds": 1}, "Give 2 or more"), ({"optimizer.frozen_layers": 1}, "leaves none of the model's 1")],
)
def test_keys_that_leave_nothing_to_train_are_refused(keys, message, pretrained, tmp_path):
    with pytest.raises(InputError, match=message):
        sx.finetune("classify", topics(30), pretrained("absolute"), tmp_path / "run", overrides=keys)
    assert not (tmp_path / "run").exists()


def test_the_report_opens_with_the_score_and_shows_texts_only_if_asked(tuned, tmp_path):
    text = topics(60)[SWAPPED[0]]["text"]
    sx.report(tuned[0], tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    parts = [
        "<b>96.67</b>",
        "88.64 to 99.08",
        "Frozen encoder",
        "<b>35.00</b>",
        "By epoch",
        "Confusions",
        "Calibration",
    ]
    places = list(map(page.index, parts))
    assert places == sorted(places)
    assert text not in page and "No log shows" not in page and "<b>low" not in page
    sx.report(tuned[0], tmp_path / "page.html", show_example=True)
    assert text in (tmp_path / "page.html").read_text()
