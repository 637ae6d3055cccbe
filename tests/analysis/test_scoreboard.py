"""Minimal pairs, frozen states, and what a comparison says of its own scores."""

import numpy as np
import pytest

import structxl_jax
from structxl_jax.jobs.evaluations.labelled import open_labelled
from structxl_jax.jobs.evaluations.statistics import fit_logistic
from structxl_jax.jobs.evaluations.verdicts import verdicts
from tests.finetuning.small import records, words, write_lines, write_pretrained


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_pretrained(tmp_path_factory.mktemp("model"), "absolute")


def test_minimal_pairs_go_by_pseudo_log_likelihood(model):
    random = np.random.default_rng(0)
    texts = [words(random, 4) for _ in range(8)]
    worst, *middle, best = np.array(texts)[np.argsort(structxl_jax.load(model).score(texts))].tolist()
    pairs = [(best, own, "right") for own in middle] + [(worst, best, "wrong"), (best, best, "tie")]
    rows = [dict(zip(("sentence_good", "sentence_bad", "phenomenon"), own, strict=True)) for own in pairs]
    scores = structxl_jax.evaluate("minimal_pairs", rows, model)
    assert (scores["examples"], scores["accuracy"]) == (8, 100 * 6.5 / 8)
    assert {name: own["accuracy"] for name, own in scores["by_phenomenon"].items()} == {
        "right": 100,
        "tie": 50,
        "wrong": 0,
    }


def test_frozen_states_tell_tags_that_follow_from_the_word(model, tmp_path):
    random = np.random.default_rng(0)
    sentences = [[f"w{n}" for n in random.integers(6, 12, 8)] for _ in range(200)]
    for name, tag in [("by_word", str.upper), ("random", lambda _: random.choice(["A", "B", "C", "D"]))]:
        write_lines(tmp_path / name, [{"words": own, "tags": list(map(tag, own))} for own in sentences])
    assert open_labelled(f"tag={tmp_path / 'by_word'}", False).score(str(model), "") > 95
    assert 20 < open_labelled(f"tag={tmp_path / 'random'}", False).score(str(model), "") < 30


@pytest.mark.parametrize(("task", "kind"), [("classify", "classes"), ("embed", "pairs"), ("embed", "scored")])
def test_other_kinds_are_scored_frozen_too(task, kind, model, tmp_path):
    labelled = open_labelled(f"{task}={write_lines(tmp_path / 'set.jsonl', records(kind))}", False)
    assert -100 < labelled.score(str(model), str(tmp_path / "run")) <= 100
    assert not (tmp_path / "run").exists()


def test_the_classifier_learns_a_rule_whatever_the_features_units():
    feature_ND = np.random.default_rng(0).normal(size=(900, 3))
    labels = np.array(list("abc"))[feature_ND.argmax(axis=1)]
    feature_ND = feature_ND * [1, 1000, 0.01] + 5
    assert np.mean(fit_logistic(feature_ND[:600], labels[:600])(feature_ND[600:]) == labels[600:]) > 0.93


@pytest.mark.parametrize(
    ("key", "means", "untrained", "expected"),
    [
        ("f1", (80, 70), 60, []),
        ("f1", (80, 79), 60, ["T cannot tell a from b."]),
        ("f1", (80, 61), 60, ["T does not show that b learned anything."]),
        ("loss", (20, 19), 60, ["T cannot tell b from a."]),
        ("loss", (70, 20), 60, ["T does not show that a learned anything."]),
    ],
)
def test_a_score_that_cannot_tell_says_so(key, means, untrained, expected):
    rows = [
        {"variant": name, "seeds": 3, key: mean, f"{key}_spread": 1}
        for name, mean in zip("ab", means, strict=True)
    ]
    assert list(verdicts(rows, {key: untrained}, {key: "T"})) == expected
