"""The parts of fine-tuning on few examples that need no model."""

import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

from structxl_jax.config.keys import dotted
from structxl_jax.config.resolve import resolve
from structxl_jax.config.schema import FinetuneConfig, TaskConfig
from structxl_jax.config_files import read_config
from structxl_jax.data.labelled.batches import TokenDropout, TrainingBatches
from structxl_jax.data.labelled.dev_split import make_folds
from structxl_jax.data.labelled.examples import Example, Examples, Head
from structxl_jax.data.labelled.features import Feature
from structxl_jax.jobs.finetuning.frozen_start import MOST_EXAMPLES, sample_of
from structxl_jax.jobs.finetuning.verdict import verdict_on
from structxl_jax.jobs.reports.tables import label_tables
from structxl_jax.tasks.calibration import calibration_scores, fitted_temperature
from structxl_jax.tasks.data_defaults import with_data_defaults
from structxl_jax.tasks.linear_heads import FrozenExamples
from structxl_jax.tasks.registry import task_for
from structxl_jax.tasks.sets import with_lengths
from structxl_jax.text.templates import Row


def classes(names, **keys):
    return task_for(TaskConfig(**keys), Head("classification", tuple(names)))


def examples_of(labels, texts=None):
    texts = texts or [f"{number} squared is {number**2}" for number in range(len(labels))]
    return Examples(
        "data", [Example("", 0, (t,), label) for t, label in zip(texts, labels, strict=True)], ("t",), "l"
    )


def test_the_temperature_that_blurred_true_logits_is_found():
    random = np.random.default_rng(0)
    logits_NC = 2 * random.normal(size=(20_000, 5))
    class_N = (logits_NC + random.gumbel(size=logits_NC.shape)).argmax(axis=1)
    assert fitted_temperature(logits_NC / 3, class_N) == pytest.approx(1 / 3, rel=0.03)


def test_a_few_right_answers_do_not_make_a_model_certain():
    logits_NC = np.array([[1.0, 0.0]] * 8)
    assert scipy.special.expit(1 / fitted_temperature(logits_NC, np.zeros(8, int))) == pytest.approx(
        0.9, abs=1e-4
    )


def test_the_calibration_error_weighs_each_bin_by_its_examples():
    scores = calibration_scores(np.array([0.9, 0.9, 0.92, 0.3]), np.array([True, True, False, True]))
    assert scores["calibration_error"] == pytest.approx((272 - 200 + 70) / 4)
    assert scores["by_threshold"]["0.9"] == pytest.approx({"coverage": 75, "covered_accuracy": 200 / 3})
    assert scores["by_threshold"]["0.95"] == {"coverage": 0, "covered_accuracy": None}


@given(st.lists(st.integers(1, 12), min_size=2, max_size=5), st.integers(2, 5))
def test_folds_hold_out_all_that_a_class_can_spare(sizes, count):
    labels = [str(number) for number, size in enumerate(sizes) for _ in range(size)]
    fold_N = make_folds(examples_of(labels), classes(sorted(set(labels))), count, np.zeros(len(labels), bool))
    assert set(fold_N) - {-1} == set(range(fold_N.max() + 1)) and fold_N.max() < count
    for number, size in enumerate(sizes):
        folds = fold_N[np.equal(labels, str(number))].tolist()
        assert folds == [-1] if size == 1 else -1 not in folds and len(set(folds)) > 1


def test_copies_share_a_fold_and_seen_examples_have_none():
    texts = [f"{n} squared is {n**2}" for n in range(30)]
    examples = examples_of(list("ab" * 30), texts + [f"{text.upper()}!" for text in texts])
    fold_N = make_folds(examples, classes("ab"), 3, np.arange(60) < 3)
    assert fold_N[:30].tolist() == fold_N[30:].tolist() and np.flatnonzero(fold_N[:30] < 0).tolist() == [
        0,
        1,
        2,
    ]


def test_the_best_head_looks_past_noise_that_all_classes_share():
    random, class_N = np.random.default_rng(0), np.arange(90) % 3
    vector_ND = np.eye(3, 20)[class_N] + 0.1 * random.normal(size=(90, 20)) + 5 * random.normal(size=(90, 1))
    examples = FrozenExamples(vector_ND + 100, class_N, np.ones(3), np.arange(90) // 30)
    method, held_out_NC = examples.best_method()
    logits_NC = examples.softened(examples.fit(method))(examples.vector_ND)
    assert (held_out_NC.argmax(axis=1) == class_N).all() and (logits_NC.argmax(axis=1) == class_N).all()
    assert (logits_NC.max(axis=1) - logits_NC.mean(axis=1)).mean() == pytest.approx(np.log(3), rel=1e-3)


def test_a_sample_of_a_large_set_keeps_a_rare_class():
    features = [
        Feature(number, (), float(number == 5 or 2 * (number % 2))) for number in range(3 * MOST_EXAMPLES)
    ]
    counts = np.bincount([int(features[number].target) for number in sample_of(features)])
    assert counts[1] == 1 and counts[[0, 2]] == pytest.approx(MOST_EXAMPLES / 2, abs=2)


@pytest.mark.parametrize(
    ("names", "texts"),
    [
        (["cardNot_working", "HR", "退款"], ["card not working", "hr", "退款"]),
        (["0", "1"], []),
        (["LABEL_0", "LABEL_1", "A", "other"], ["other"]),
    ],
)
def test_only_names_that_say_something_become_examples(names, texts):
    assert [example.texts[0] for example in classes(names, learn_names=True).made_examples()] == texts
    assert not classes(names).made_examples()


def test_token_dropout_keeps_the_markers_and_a_fold_keeps_the_shapes():
    rows = [np.array([2, *range(10, 20 + number), 3]) for number in range(40)]
    features = [Feature(number, (Row(row, 0 * row),), 0) for number, row in enumerate(rows)]
    batches = TrainingBatches(features, lambda *batch: batch, 8, 64, 3, 0, TokenDropout(0.25, (2, 3)))
    whole, part = (
        [each(step, np.arange(8)) for step in range(20 * each.steps_per_epoch)]
        for each in (batches, batches.without(range(0, 40, 5)))
    )
    thinned = [feature.rows[0].token_L for members, _ in whole for feature in members]
    assert all(row[0] == 2 and row[-1] == 3 and (np.diff(row[:-1]) > 0).all() for row in thinned)
    assert sum(len(row) - 2 for row in thinned) / (20 * sum(len(row) - 2 for row in rows)) == pytest.approx(
        0.75, abs=0.01
    )
    assert all(feature.length <= length for members, length in whole + part for feature in members)
    assert {feature.example for members, _ in part for feature in members} == {n for n in range(40) if n % 5}
    assert {length for _, length in part} <= {length for _, length in whole}


def defaults(name, count, keys=None, stored=None):
    source = read_config(FinetuneConfig, "finetune", name, keys or {})
    config = with_lengths(resolve(source), 512)
    task = task_for(config.task).for_model(config, 0, None, "cpu")
    features = [Feature(n, (Row(*np.zeros((2, 5 + n % 120))),), 0) for n in range(count)]
    fitted = with_data_defaults(
        config, source.given, task, examples_of(["a"] * count), features, 0, stored or {}
    )
    return {key: value for key, value in dotted(fitted).items() if value != dotted(config)[key]}


@pytest.mark.parametrize("name", ["classify", "tag", "embed", "rank"])
def test_a_small_set_gets_more_epochs_and_a_large_one_the_tasks_settings(name):
    assert defaults(name, 300)["train.epochs"] >= 10
    assert ("optimizer.learning_rate" in defaults(name, 300)) == (name != "embed")
    assert not defaults(name, 30_000)


def test_a_short_run_compiles_fewer_lengths_unless_it_has_begun():
    assert defaults("tag", 300, {"train.steps": 2})["data.buckets"] < 3
    assert "data.buckets" not in defaults("tag", 300, {"train.steps": 2}, {"data.buckets": 6})


def test_benchmarks_given_keys_and_stored_values_stay():
    assert not defaults("glue:rte", 300)
    assert not defaults("tag", 300, {"train.epochs": 2, "optimizer.learning_rate": 1e-5, "data.buckets": 6})
    assert "optimizer.frozen_layers" in defaults("classify", 300)
    assert "optimizer.frozen_layers" not in defaults("classify", 300, {"optimizer.learning_rate": 1e-5})
    stored = {"train.epochs": 7.0, "optimizer.learning_rate": 0.5}
    assert defaults("tag", 300, stored=stored) == stored


def test_giving_up_accuracy_for_rare_classes_is_no_failure():
    scores = {"accuracy": 80, "commonest_accuracy": 90, "matthews": 40, "examples": 400}
    assert classes("ab").failure(scores) and not classes("ab", best_by="f1").failure(scores)
    assert classes("ab", best_by="f1").failure(scores | {"matthews": 5})


def test_the_interval_of_f1_counts_entities(tmp_path):
    """60 are right, 20 are missed and 20 are made up. Wilson's interval of 60 in 100 is 50.2 to 69.1."""
    scores = {"f1": 75.0, "recall": 75.0, "by_label": {"PER": {"examples": 80}}}
    verdict = verdict_on(tmp_path, FinetuneConfig(), task_for(TaskConfig("tag")), scores)
    assert verdict == {"f1_interval": pytest.approx([66.84, 81.70], abs=0.02), "failed": False}


def test_a_long_table_of_classes_keeps_the_worst():
    by_label = {str(n): {"precision": 0, "recall": 0, "f1": 100 - n, "examples": 100 - n} for n in range(60)}
    ((heading, rows),) = label_tables({"by_label": by_label}).items()
    assert heading == "The 50 worst of 60 labels" and [row[0] for row in rows[1:3]] == ["59", "58"]
