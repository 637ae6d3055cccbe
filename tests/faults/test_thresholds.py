"""Thresholds of several labels and of SQuAD 2 are fitted on the dev set by default, and then applied."""

import numpy as np
import pytest

import structxl_jax
from structxl_jax.config.resolve import StoredConfig, resolve
from structxl_jax.config.schema import FinetuneConfig, ModelConfig, TaskConfig
from structxl_jax.config_files import read_config
from structxl_jax.data.labelled.examples import Answer, Example
from structxl_jax.tasks.metrics import fitted_threshold
from structxl_jax.tasks.registry import task_for
from structxl_jax.training import upgrade
from tests.finetuning.small import QUICK, read_lines, words, write_lines, write_pretrained
from tests.interop.folders import command
from tests.jobs.trained import trained

THRESHOLDS = np.arange(1, 100) / 100
# The text tells nothing, so a label's probability is its share: a has 40%, b 35% and c 10%.
LABELS = [["a"]] * 8 + [["b"]] * 7 + [["c"]] * 2 + [[]] * 3
ROWS = [{"text": "w7", "label": labels} for labels in LABELS * 3]
SAYS_SO = "which may have picked the model's checkpoint and threshold"
UNTRAINED = QUICK | {"train.steps": 0, "train.epochs": 0}
KEYS = UNTRAINED | {"task.target": "labels"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_pretrained(tmp_path_factory.mktemp("model"), "absolute")


@pytest.fixture(scope="module")
def labelled(model, tmp_path_factory):
    run = tmp_path_factory.mktemp("labelled")
    return run, structxl_jax.finetune("classify", ROWS, model, run, dev=ROWS, overrides=KEYS)


def test_several_labels_get_a_threshold_that_every_use_applies(labelled, tmp_path, capsys):
    run, scores = labelled
    assert 0.1 < scores["threshold"] < 0.45 and scores["micro_f1"] > 35
    structxl_jax.export(run, tmp_path / "export")
    data = write_lines(tmp_path / "new.jsonl", [{"text": "w7"}])
    command(capsys, "predict", "--model", tmp_path / "export", "--data", data, "--out", tmp_path / "o.jsonl")
    (said,) = structxl_jax.load(run).predict([{"text": "w7"}])
    above = [
        name for name, probability in said["probabilities"].items() if probability >= scores["threshold"]
    ]
    assert above and said["prediction"] == above and max(said["probabilities"].values()) < 0.5
    assert [record["prediction"] for record in read_lines(tmp_path / "o.jsonl")] == [above]
    assert structxl_jax.evaluate("classify", ROWS, tmp_path / "export")["micro_f1"] == scores["micro_f1"]


def test_evaluate_says_when_the_threshold_was_fitted_on_its_set(labelled, tmp_path, capsys):
    def evaluated(rows, *flags):
        data = write_lines(tmp_path / "set.jsonl", rows)
        return command(
            capsys, "evaluate", "--config=classify", "--data", data, "--model", labelled[0], *flags
        )

    assert SAYS_SO in evaluated(ROWS)[2]
    assert SAYS_SO not in evaluated([{"text": "w8 w9", "label": ["a"]}])[2]
    _, given, _ = evaluated(ROWS, "--config.task.threshold=0.9")
    assert (given["micro_f1"], given["threshold"]) == (0, 0.9)


def test_a_training_file_does_not_undo_the_fitted_threshold(labelled, tmp_path):
    source = "from structxl_jax.config_files import shipped_config\ndef get_config():\n"
    source += "    config = shipped_config('classify')\n    config.train.epochs = 5.0\n    return config"
    (tmp_path / "mine.py").write_text(source)
    run, scores = labelled
    assert structxl_jax.evaluate(tmp_path / "mine.py", ROWS, run)["micro_f1"] == scores["micro_f1"]


@pytest.mark.parametrize(("name", "key"), [("classify", "threshold"), ("squad:v2.0", "no_answer_threshold")])
def test_a_given_threshold_and_a_stored_run_are_not_fitted(name, key):
    def task(overrides, stored=None):
        source = read_config(FinetuneConfig, "finetune", name, overrides)
        return resolve(source, stored, trained(ModelConfig())).task

    assert task({}).fit_threshold
    assert (getattr(given := task({f"task.{key}": 0.25}), key), given.fit_threshold) == (0.25, False)
    assert not task(
        {}, StoredConfig(name, upgrade.config_values(FinetuneConfig, {"task.name": name}))
    ).fit_threshold


def test_a_threshold_moves_only_as_far_as_the_dev_set_bears_out():
    rising = 0.7 - 0.1 * THRESHOLDS  # the lowest is best, by five points
    fitted = [fitted_threshold(THRESHOLDS, rising, 0.5, examples, 2) for examples in (5, 30, 90, 10_000)]
    assert fitted == [None, 0.5, 0.23, 0.01]


def test_squad_2_declines_by_the_threshold_that_is_best_on_its_dev_set(model, tmp_path, capsys):
    random = np.random.default_rng(0)
    rows = [{"context": words(random, 12), "question": words(random, 3), "answers": []} for _ in range(24)]
    scores = structxl_jax.finetune("squad:v2.0", rows, model, tmp_path / "run", dev=rows, overrides=UNTRAINED)
    structxl_jax.export(tmp_path / "run", tmp_path / "export")
    said = structxl_jax.load(tmp_path / "export").predict(rows)
    assert sum(record["no_answer_score"] > 0 for record in said) < 12  # a threshold of 0 would answer most
    assert sum(not record["prediction"] for record in said) == 22  # all but the slack
    assert all(
        (record["no_answer_score"] > scores["no_answer_threshold"]) != bool(record["prediction"])
        for record in said
    )
    data = write_lines(tmp_path / "dev.jsonl", rows)
    _, again, printed = command(
        capsys, "evaluate", "--config=squad:v2.0", "--data", data, "--model", tmp_path / "run"
    )
    assert again["f1"] == scores["f1"] == pytest.approx(100 * 22 / 24)
    assert SAYS_SO in printed and "best_threshold, which was fitted on this very set" in printed


@pytest.mark.parametrize(
    ("question", "f1"), [("他在哪里读书\uff1f", 100 * 2 * 4 / 10), ("Where is 北京 said?", 0)]
)
def test_an_answer_to_a_chinese_question_is_scored_by_its_characters(question, f1):
    row = Example("", 0, ("", question), (Answer("北京大学", 0),))
    scores = task_for(TaskConfig("squad:v1.1")).score([row], [{"prediction": "在北京大学里。"}])
    assert scores["f1"] == pytest.approx(f1)
