"""`evaluate --config retrieve` scores what `search` finds."""

import numpy as np
import pytest
import scipy.stats

import structxl_jax as sx
from structxl_jax.data.labelled.beir import Collection
from structxl_jax.jobs.evaluations.statistics import paired_interval
from structxl_jax.retrieval import corpus
from tests.faults.pair_files import write_beir
from tests.interop.embedders import write_cross_encoder
from tests.interop.folders import command, refusal
from tests.search.small import collection

METRICS = {"ndcg@10": "ndcg_cut_10", "recall@100": "recall_100", "mrr": "recip_rank"}


def runs(folder, model, reranker=None):
    for name in ["bm25", "truncated", "dense", "hybrid", *["reranked"] * bool(reranker)]:
        method = {"rerank": reranker} if name == "reranked" else {"method": name}
        (queries,) = folder.glob("queries.*")
        yield (
            name,
            sx.search(folder, model=model, queries=queries, out=f"{model}.{name}.trec", **method)["out"],
        )


def test_each_row_has_the_scores_of_that_methods_run(model, tmp_path, capsys):
    folder, reranker = collection(tmp_path / "set", longest=30), write_cross_encoder(tmp_path / "reranker")
    words = ["evaluate", "--config", "retrieve", "--data", folder, "--model", model, "--rerank", reranker]
    _, scores, printed = command(capsys, *words)
    for name, run in runs(folder, model, reranker):
        expected = sx.evaluate("retrieve", folder, predictions=run)
        assert scores["methods"][name] == pytest.approx({key: expected[key] for key in METRICS}), name
    assert len({row["ndcg@10"] for row in scores["methods"].values()}) == 5
    gain = scores["differences"]["hybrid - dense"]
    assert gain["mrr"] == pytest.approx(
        scores["methods"]["hybrid"]["mrr"] - scores["methods"]["dense"]["mrr"]
    )
    assert "{:+.2f} to {:+.2f}".format(*gain["ndcg@10_interval"]) in printed


def test_a_corpus_past_the_limit_still_gets_the_models_own_scores(model, tmp_path, monkeypatch):
    folder = collection(tmp_path / "set", longest=30)
    whole = sx.evaluate("retrieve", folder, model)
    monkeypatch.setattr(corpus, "MAX_DOCUMENTS", 39)
    streamed = sx.evaluate("retrieve", folder, model)
    assert "methods" not in streamed and streamed == pytest.approx({key: whole[key] for key in streamed})


def test_no_method_lets_a_query_find_itself(model, tmp_path):
    folder = write_beir(tmp_path / "set", {"a": "w7 w8"}, {"a": "w7 w8", "b": "w7"}, [("a", "b", 1)])
    scores = sx.evaluate("retrieve", folder, model)
    assert [row["mrr"] for row in scores["methods"].values()] == [100] * 3
    assert scores["differences"]["dense - bm25"]["mrr_interval"] == []


def test_the_interval_is_that_of_the_paired_t_test():
    first, noise = np.random.default_rng(0).random((2, 9))
    expected = scipy.stats.ttest_rel(first + noise, first).confidence_interval()
    assert paired_interval(noise) == pytest.approx(list(expected))


def test_a_flag_of_search_is_refused_elsewhere(model, capsys):
    words = ["evaluate", "--config", "classify", "--data", "any.csv", "--model", model, "--baseline", model]
    assert "--baseline would have no effect" in refusal(capsys, *words)


@pytest.mark.full
def test_the_table_equals_pytrec_evals_and_bm25_its_known_scores(model, tmp_path, public_data):
    import pytrec_eval

    def by_query(folder, run):
        grades = Collection(str(folder / "qrels/test.tsv")).grades
        with open(run) as lines:  # noqa: PTH123
            scored = pytrec_eval.RelevanceEvaluator(grades, METRICS.values()).evaluate(
                pytrec_eval.parse_run(lines)
            )
        return {
            ours: 100 * np.array([scored[query][theirs] for query in grades])
            for ours, theirs in METRICS.items()
        }

    folder = collection(tmp_path / "set", longest=30)
    scores, theirs = (
        sx.evaluate("retrieve", folder, model),
        {n: by_query(folder, run) for n, run in runs(folder, model)},
    )
    for name, expected in theirs.items():
        assert scores["methods"][name] == pytest.approx({key: each.mean() for key, each in expected.items()})
    interval = scipy.stats.ttest_rel(theirs["dense"]["mrr"], theirs["bm25"]["mrr"]).confidence_interval()
    assert scores["differences"]["dense - bm25"]["mrr_interval"] == pytest.approx(list(interval))
    for name, known in [("cranfield", 37.3), ("scifact", 68.6)]:
        folder, run = public_data / name, tmp_path / f"{name}.trec"
        sx.search(folder, queries=folder / "queries.jsonl", method="bm25", out=run)
        assert by_query(folder, run)["ndcg@10"].mean() == pytest.approx(known, abs=0.5)
