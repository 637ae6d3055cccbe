"""Hard negatives that are mined for plain pairs."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import structxl_jax as sx
from structxl_jax.jobs.finetuning import negatives
from structxl_jax.retrieval.dense import DenseIndex
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.embedding import Embedding
from tests.finetuning.small import QUICK
from tests.search.small import made_up


def mined(pairs, vectors, count=2):
    """With a model whose vectors are given. No two texts share a word, so BM25 has no say."""

    def embed(texts, *_):
        return np.array([vectors[text] for text in texts], np.float32)

    def index(corpus):
        rows = np.arange(len(corpus) + 1)
        return DenseIndex(embed(d.text for d in corpus), None, rows, lambda left, right: left @ right.T)

    model = SimpleNamespace(vectors=embed, index=index, embedder=Embedder())
    passages = list(dict.fromkeys(passage for _, passage in pairs))
    return [[passages[place] for place in places] for places in negatives.mine(pairs, passages, model, count)]


def test_the_negatives_are_the_best_passages_that_are_unlikely_to_be_right():
    scores = {"right": 0.8, "better": 0.9, "close": 0.78, "second": 0.7, "hard": 0.6, "easier": 0.3, "far": 0}
    axes = np.eye(len(scores) + 1)
    vectors = {
        text: s * axes[-1] + (1 - s * s) ** 0.5 * axes[n] for n, (text, s) in enumerate(scores.items())
    }
    vectors |= {"copy": 0.72 * axes[-1] + 0.69 * axes[0], "query": axes[-1], "other": axes[2]}
    pairs = [("query", "right"), ("query", "second"), *(("other", text) for text in [*scores, "copy"])]
    first, *_, last = mined(pairs, vectors)
    assert first == ["hard", "easier"] and last == []


def test_a_large_set_is_searched_in_pools(monkeypatch):
    monkeypatch.setattr(negatives, "_POOL", 3)
    vectors = {
        f"{kind}{n}": np.eye(6)[n] + 0.1 * np.arange(6) * (kind == "q") for n in range(6) for kind in "pq"
    }
    found = mined([(f"q{n}", f"p{n}") for n in range(6)], vectors, count=1)
    assert found == [["p4"], ["p5"], ["p4"], ["p5"], ["p2"], ["p3"]]


def test_a_run_trains_on_negatives_from_its_training_set_and_resumes_with_the_same(
    model, tmp_path, monkeypatch
):
    pairs = [{"query": " ".join(text.split()[:3]), "passage": text} for text in made_up(24)]
    keys = QUICK | {"train.steps": 1, "data.length": 16, "task.mined_negatives": 1}
    read, features = [], Embedding.features
    monkeypatch.setattr(Embedding, "features", lambda *given: read.append(given[1].rows) or features(*given))

    def trained_on(run):
        read.clear()
        sx.finetune("embed", pairs[:20], model, run, dev=pairs[20:], overrides=keys)
        return [row.texts for row in read[0]]

    texts = trained_on(tmp_path / "run")
    found = {text for row in texts for text in row[2:]}
    assert len(found) > 3 and found <= {pair["passage"] for pair in pairs[:20]}
    assert json.loads((tmp_path / "run/negatives.json").read_text())["format_version"] == 1
    shutil.rmtree(tmp_path / "run/checkpoints/1")
    monkeypatch.setattr(negatives, "mine", lambda *_: pytest.fail("mined again"))
    assert trained_on(tmp_path / "run") == texts
