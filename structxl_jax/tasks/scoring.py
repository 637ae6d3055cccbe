"""Scores predictions against examples' labels, in percent. They may be ours or come from a file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from structxl_jax.data.labelled.benchmarks import REGRESSION_SCORES, Benchmark
from structxl_jax.data.labelled.examples import Example, Head
from structxl_jax.data.labelled.labels import targets
from structxl_jax.data.labelled.prediction_files import Prediction
from structxl_jax.tasks import metrics


def score_names(benchmark: Benchmark, head: Head) -> tuple[str, ...]:
    return REGRESSION_SCORES if head.kind == "regression" else benchmark.scores


def score(
    examples: Sequence[Example], predictions: Sequence[Prediction], benchmark: Benchmark, head: Head
) -> dict[str, Any]:
    said = [prediction["prediction"] for prediction in predictions]
    extras: dict[str, Any] = {}
    if head.kind == "span":
        shares, extras = _span(examples, predictions, benchmark.unanswerable)
    elif head.kind == "ranking":
        shares, extras = _ranking(examples, np.array(targets(examples, head)), said)
    elif head.kind == "regression":
        gold = np.array(targets(examples, head))
        shares = metrics.correlations(gold, said)
        extras["rmse"] = float(np.sqrt(np.mean((gold - said) ** 2)))
    else:
        gold = np.array(targets(examples, head))
        chosen = np.array(targets([e._replace(label=s) for e, s in zip(examples, said, strict=True)], head))
        shares = metrics.class_metrics(gold, chosen, len(head.labels) or max(*gold, *chosen) + 1)
        shares["f1"] = shares["last_f1" if benchmark.labels else "f1"]
        groups = np.array([example.group for example in examples])
        for group in sorted(set(groups.tolist()) - {""}):
            extras[f"{group}_accuracy"] = 100 * float(np.mean((gold == chosen)[groups == group]))
    percents = {name: 100 * float(shares[name]) for name in score_names(benchmark, head) if name in shares}
    return {"examples": len(examples), **percents, **extras}


def _ranking(
    examples: Sequence[Example], grades: np.ndarray, scores: Sequence[float]
) -> tuple[dict[str, float], dict[str, Any]]:
    ranked = [grades[order] for order in metrics.rankings(examples, scores)]
    # No order is better than another for a query with no relevant candidate.
    each = [metrics.ranking_metrics(own, grades.max()) for own in ranked if own.max() > 0]
    names = metrics.ranking_metrics([1], 1)
    means = {name: sum(own[name] for own in each) / max(len(each), 1) for name in names}
    return means, {"queries": len(each), "queries_without_relevant": len(ranked) - len(each)}


def _span(
    examples: Sequence[Example], predictions: Sequence[Prediction], unanswerable: bool
) -> tuple[dict[str, float], dict[str, Any]]:
    def scored(said: Sequence[str]) -> np.ndarray:
        pairs = zip(examples, said, strict=True)
        return np.array(
            [metrics.answer_metrics([a.text for a in e.label], s, unanswerable) for e, s in pairs]
        )

    exact_match, f1 = scored([prediction["prediction"] for prediction in predictions]).mean(axis=0)
    shares = {"exact_match": exact_match, "f1": f1}
    if not all("no_answer_score" in prediction for prediction in predictions):
        return shares, {}
    declined = scored([""] * len(examples))[:, 1]
    gain = scored([prediction["span"] for prediction in predictions])[:, 1] - declined
    thresholds, which = np.unique([p["no_answer_score"] for p in predictions], return_inverse=True)
    gains = np.cumsum([0, *np.bincount(which, gain)])
    # Halfway between two scores, so that rounding on other devices does not cross it.
    edges = np.concatenate([thresholds[:1] - 2, thresholds, thresholds[-1:] + 2])
    best = int(gains.argmax())
    best_f1 = 100 * float(declined.sum() + gains[best]) / len(examples)
    return shares, {"best_f1": best_f1, "best_threshold": float(edges[best : best + 2].mean())}
