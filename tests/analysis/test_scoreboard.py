"""Minimal pairs, frozen states, and what a comparison says of its own scores."""

import numpy as np
import pytest
from scipy.stats import spearmanr

import structxl_jax
from structxl_jax.jobs.evaluations.labelled import open_sets
from structxl_jax.jobs.evaluations.statistics import verdicts
from structxl_jax.tasks.frozen import fit_logistic
from tests.finetuning.small import records, words, write_lines, write_pretrained


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_pretrained(tmp_path_factory.mktemp("model"), "absolute")


def test_minimal_pairs_go_by_pseudo_log_likelihood(model):
    random = np.random.default_rng(0)
    texts = [words(random, 4) for _ in range(8)]
    worst, *middle, best = np.array(texts)[np.argsort(structxl_jax.load(model).score(texts))].tolist()
    pairs = [(best, text, "right") for text in middle] + [(worst, best, "wrong"), (best, best, "tie")]
    rows = [dict(zip(("sentence_good", "sentence_bad", "phenomenon"), pair, strict=True)) for pair in pairs]
    scores = structxl_jax.evaluate("minimal_pairs", rows, model)
    assert (scores["examples"], scores["accuracy"]) == (8, 100 * 6.5 / 8)
    assert {name: figures["accuracy"] for name, figures in scores["by_phenomenon"].items()} == {
        "right": 100,
        "tie": 50,
        "wrong": 0,
    }


def test_frozen_states_tell_tags_that_follow_from_the_word(model, tmp_path):
    random = np.random.default_rng(0)
    sentences = [[f"w{n}" for n in random.integers(6, 12, 8)] for _ in range(200)]
    for name, tag in [("by_word", str.upper), ("random", lambda _: random.choice(["A", "B", "C", "D"]))]:
        write_lines(
            tmp_path / name, [{"words": sentence, "tags": list(map(tag, sentence))} for sentence in sentences]
        )
    assert open_sets(f"tag={tmp_path / 'by_word'}")[0].score(str(model), "") > 95
    assert 20 < open_sets(f"tag={tmp_path / 'random'}")[0].score(str(model), "") < 30


def frozen_score(config, train, dev, model, folder):
    write_lines(folder / "train.jsonl", train)
    write_lines(folder / "dev.jsonl", dev)
    score = open_sets(f"{config}={folder}")[0].score(str(model), str(folder / "run"))
    assert not (folder / "run").exists()
    return score


def cosines(model, left, right):
    vectors = (structxl_jax.load(model).embed(texts, normalize=True) for texts in (left, right))
    return np.inner(*vectors)


def test_frozen_states_tell_classes_that_follow_from_a_word(model, tmp_path):
    random = np.random.default_rng(0)
    examples = [{"text": f"w{6 + n % 2} " * 9 + words(random, 3), "label": "ab"[n % 2]} for n in range(30)]
    mislabelled = [example | {"label": "a"} for example in examples[26:]]  # two of these four
    assert frozen_score("classify", examples[:20], examples[20:26] + mislabelled, model, tmp_path) == 80


def test_frozen_vectors_rank_passages_by_their_cosines(model, tmp_path):
    pairs = records("pairs")[:7]
    cosine_QN = cosines(model, *([pair[key] for pair in pairs] for key in ("query", "passage")))
    rank_Q = (cosine_QN >= np.diag(cosine_QN)[:, None]).sum(axis=1)
    score = frozen_score("embed", [{"query": "w7", "passage": "w8"}], pairs, model, tmp_path)
    assert rank_Q.max() > 1 and score == pytest.approx(100 * np.mean(1 / np.log2(rank_Q + 1)))


def test_frozen_vectors_order_scored_pairs_by_their_cosines(model, tmp_path):
    train, dev = records("scored")[:2], records("scored")[2:]
    cosine_N = np.diag(cosines(model, *([pair[key] for pair in dev] for key in ("text1", "text2"))))
    expected = spearmanr(cosine_N, [pair["score"] for pair in dev]).statistic
    assert expected and frozen_score("embed", train, dev, model, tmp_path) == pytest.approx(100 * expected)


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
        ("f1", (80, 79, 61), 60, ["T does not show that c learned anything.", "T cannot tell a from b."]),
        ("loss", (20, 19), 60, ["T cannot tell b from a."]),
        ("loss", (70, 20), 60, ["T does not show that a learned anything."]),
    ],
)
def test_a_score_that_cannot_tell_says_so(key, means, untrained, expected):
    rows = [
        {"variant": name, "seeds": 3, key: mean, f"{key}_spread": 1}
        for name, mean in zip("abc", means, strict=False)
    ]
    assert list(verdicts(rows, {key: untrained}, {key: "T"})) == expected
