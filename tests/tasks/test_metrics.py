"""Each metric against the library that its field uses."""

import shutil

import numpy as np
import pytest
import scipy.stats
import sklearn.metrics

from structxl_jax.config.schema import TaskConfig
from structxl_jax.data.labelled.benchmarks import BENCHMARKS
from structxl_jax.data.labelled.examples import Answer, Example, Head
from structxl_jax.tasks.registry import task_for


def scored(task, head, gold, said, **columns):
    rows = [
        Example("", n, (), str(label))._replace(**{k: v[n] for k, v in columns.items()})
        for n, label in enumerate(gold)
    ]
    return task_for(TaskConfig(task), head).score(rows, [{"prediction": value} for value in said])


@pytest.mark.parametrize(
    ("task", "classes", "average"), [("classify", 5, "macro"), ("glue:mrpc", 2, "binary")]
)
@pytest.mark.parametrize("seed", range(5))
def test_classification_matches_scikit_learn(task, classes, average, seed):
    random = np.random.default_rng(seed)
    gold = random.integers(0, classes, 12)
    said = np.where(random.random(12) < 0.5, gold, random.integers(0, classes, 12)) * (seed > 0)
    ours = scored(task, Head("classification", tuple(map(str, range(classes)))), gold, map(str, said))
    theirs = {
        "accuracy": sklearn.metrics.accuracy_score(gold, said),
        "f1": sklearn.metrics.f1_score(gold, said, average=average, zero_division=0),
        "matthews": sklearn.metrics.matthews_corrcoef(gold, said),
    }
    del ours["by_label"], ours["confusion"]
    assert ours.pop("commonest_accuracy") == pytest.approx(100 * scipy.stats.mode(gold).count / 12)
    assert ours == pytest.approx(
        {"examples": 12} | {name: 100 * theirs[name] for name in BENCHMARKS[task].scores}
    )


def test_correlations_match_scipy_with_ties():
    random = np.random.default_rng(0)
    gold = random.integers(0, 11, 200) / 2
    said = np.round(gold + random.normal(size=200))
    ours = scored("glue:stsb", Head("regression"), gold, said)
    assert ours["pearson"] == pytest.approx(100 * scipy.stats.pearsonr(gold, said)[0])
    assert ours["spearman"] == pytest.approx(100 * scipy.stats.spearmanr(gold, said)[0])
    assert ours["rmse"] == pytest.approx(sklearn.metrics.root_mean_squared_error(gold, said))
    assert scored("glue:stsb", Head("regression"), gold, [1.0] * 200)["pearson"] == 0


@pytest.mark.parametrize("name", ["map", "mrr", "ndcg@20", "err@20"])
def test_ranking_matches_ir_measures_with_grades_and_ties(name):
    import ir_measures

    if name == "err@20" and not shutil.which("perl"):
        pytest.skip("ir-measures computes ERR in Perl")
    random = np.random.default_rng(0)
    queries, grades = random.integers(1, 9, 300), random.choice(5, 300, p=[0.7, 0.1, 0.1, 0.05, 0.05])
    grades[queries == 8] = 0
    scores = np.round(grades / 3 + random.normal(size=300), 1).tolist()
    ours = scored("rank", Head("ranking"), grades, scores, group=list(map(str, queries)))
    kept = [n for n in range(300) if queries[n] != 8]
    measure = ir_measures.parse_measure(
        {"map": "AP", "mrr": "RR", "ndcg@20": "nDCG@20", "err@20": "ERR@20"}[name]
    )
    theirs = measure.calc_aggregate(
        [ir_measures.Qrel(str(queries[n]), str(n), int(grades[n])) for n in kept],
        [ir_measures.ScoredDoc(str(queries[n]), str(n), scores[n]) for n in kept],
    )
    assert ours[name] == pytest.approx(100 * theirs, abs=1e-3)
    assert (ours["queries"], ours["queries_without_relevant"]) == (7, 1)


def test_the_best_threshold_gives_the_best_f1():
    rows = [
        Example("", n, (), (Answer("red fox", 0),) * answered) for n, answered in enumerate([1, 0, 1, 0, 0])
    ]
    spans = ["the Red fox!", "hen", "fox", "hen", "hen"]
    said = [
        {"prediction": "", "span": span, "no_answer_score": at}
        for span, at in zip(spans, [1, 4, 2, 5, 3], strict=True)
    ]
    ours = task_for(TaskConfig("squad:v2.0")).score(rows, said)
    assert (ours["f1"], ours["best_f1"], ours["best_threshold"]) == pytest.approx(
        (60, 100 * (4 + 2 / 3) / 5, 2.5)
    )
