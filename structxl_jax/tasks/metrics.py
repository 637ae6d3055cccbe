"""The benchmarks' metrics, as shares of 1. An undefined one, such as a constant's correlation, is 0.

They use NumPy alone, since importing scikit-learn or scipy.stats would add a second to every command.
"""

import collections
import re
import string
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from structxl_jax.data.labelled.examples import Example

DEPTH = 20
SEARCH_DEPTH = 100
SEARCH_METRICS = ("ndcg@10", "recall@100", "mrr")
_TREC_TOP_GRADE = 4
_LEAST_EXAMPLES_PER_SLACK = 10
_ARTICLE = re.compile(r"\b(a|an|the)\b")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def class_metrics(gold: ArrayLike, predicted: ArrayLike, classes: int) -> dict[str, float]:
    """`f1` is the mean over the classes that occur, and `last_f1` the last class's."""
    gold, predicted = np.asarray(gold, int), np.asarray(predicted, int)
    true, predicted, right = (
        np.bincount(values, minlength=classes).astype(float)
        for values in (gold, predicted, gold[gold == predicted])
    )
    total, f1 = len(gold), 2 * right / np.maximum(true + predicted, 1)
    spread = np.sqrt((total**2 - predicted @ predicted) * (total**2 - true @ true))
    return {
        "accuracy": right.sum() / total,
        "f1": f1[true + predicted > 0].mean(),
        "last_f1": f1[-1],
        "matthews": (right.sum() * total - true @ predicted) / spread if spread else 0.0,
    }


class LabelCounts(NamedTuple):
    """How often each label is true, is predicted, and is both."""

    gold: collections.Counter[str]
    predicted: collections.Counter[str]
    right: collections.Counter[str]

    @classmethod
    def of(
        cls,
        gold: Iterable[Collection[Hashable]],
        predicted: Iterable[Collection[Hashable]],
        label: Callable[[Any], str],
    ) -> Self:
        """From each example's items: labels, or things that have one."""
        counts = cls(collections.Counter(), collections.Counter(), collections.Counter())
        for true, chosen in zip(gold, predicted, strict=True):
            for counter, items in zip(counts, (true, chosen, set(true) & set(chosen)), strict=True):
                counter.update(map(label, items))
        return counts

    @property
    def overall(self) -> dict[str, float]:
        return _precision_recall_f1(*(counter.total() for counter in self))

    @property
    def by_label(self) -> dict[str, dict[str, float]]:
        """In percent, for the labels that occur."""
        return {
            label: {
                name: 100 * share
                for name, share in _precision_recall_f1(*(counter[label] for counter in self)).items()
            }
            | {"examples": self.gold[label]}
            for label in sorted(
                self.gold + self.predicted, key=lambda name: (name.isdecimal() * len(name), name)
            )
        }

    @property
    def mean_f1(self) -> float:
        return float(np.mean([scores["f1"] for scores in self.by_label.values()] or 0)) / 100


def _precision_recall_f1(gold: int, predicted: int, right: int) -> dict[str, float]:
    return {
        "precision": right / max(predicted, 1),
        "recall": right / max(gold, 1),
        "f1": 2 * right / max(gold + predicted, 1),
    }


def correlations(gold: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    return {"pearson": _pearson(gold, predicted), "spearman": _pearson(_ranks(gold), _ranks(predicted))}


def _pearson(left: ArrayLike, right: ArrayLike) -> float:
    return float(np.corrcoef(np.array([left, right]))[0, 1]) if np.ptp(left) and np.ptp(right) else 0.0


def _ranks(values: ArrayLike) -> np.ndarray:
    """Ties share their mean rank."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[which]


def rankings(examples: Sequence[Example], scores: Sequence[float]) -> list[list[int]]:
    """Each query's candidates, best first. As in trec_eval, a tie goes to the later id."""
    queries = collections.defaultdict(list)
    for index, example in enumerate(examples):
        queries[example.group].append(index)
    return [
        sorted(indices, key=lambda i: (scores[i], str(examples[i].id)), reverse=True)
        for indices in queries.values()
    ]


def ranking_metrics(grades: ArrayLike, top_grade: float) -> dict[str, float]:
    """Of one query that has a relevant candidate, from the grades in ranked order."""
    grades = np.maximum(grades, 0)
    rank = np.arange(1, len(grades) + 1)
    hits, discount = rank[grades > 0], (rank <= DEPTH) / np.log2(rank + 1)
    top_grade = max(_TREC_TOP_GRADE, top_grade)
    satisfied = 2.0 ** (grades - top_grade) - 2.0**-top_grade
    reached = np.cumprod([1, *(1 - satisfied[:-1])])
    return {
        "map": (rank[: len(hits)] / hits).mean(),
        "mrr": 1 / hits[0],
        f"ndcg@{DEPTH}": grades @ discount / (np.sort(grades)[::-1] @ discount),
        f"err@{DEPTH}": (reached * satisfied / rank)[:DEPTH].sum(),
    }


def search_metrics(queries: Iterable[Sequence[tuple[float, int]]]) -> dict[str, float]:
    return dict(zip(SEARCH_METRICS, np.mean([*map(query_metrics, queries)], axis=0), strict=True))


def query_metrics(relevant: Sequence[tuple[float, int]]) -> tuple[float, float, float]:
    """trec_eval's, from the rank and grade of each relevant passage. One that is not found ranks infinite."""
    if not relevant:
        return 0, 0, 0
    rank, grade = np.array(relevant, float).T
    best = np.sort(grade)[::-1][:10]
    ndcg = (grade / np.log2(rank + 1))[rank <= 10].sum() / (best / np.log2(np.arange(len(best)) + 2)).sum()
    return ndcg, (rank <= SEARCH_DEPTH).mean(), 1 / rank.min()


def relevant_ranks(grades: Mapping[Any, int], ranks: Mapping[Any, float]) -> list[tuple[float, int]]:
    """Of one query, from the grades of the judged passages and the ranks of those that were found."""
    return [(ranks.get(passage, np.inf), grade) for passage, grade in grades.items() if grade > 0]


def answer_metrics(answers: Sequence[str], predicted: str | None, unanswerable: bool) -> tuple[float, float]:
    """Exact match and F1 against the nearest answer, as SQuAD 1.1 and 2.0 define them."""
    if predicted is None:
        return 0.0, 0.0
    chosen, gold = _answer_words(predicted), [_answer_words(answer) for answer in answers]
    gold = ([words for words in gold if words] if unanswerable else gold) or [[]]

    def f1(words: list[str]) -> float:
        if not words and not chosen:
            return float(unanswerable)
        return (
            2
            * (collections.Counter(words) & collections.Counter(chosen)).total()
            / (len(words) + len(chosen))
        )

    return float(chosen in gold), max(map(f1, gold))


def _answer_words(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def fitted_threshold(
    threshold_T: np.ndarray, score_T: np.ndarray, usual: float, examples: int, slack: float
) -> float | None:
    """The threshold nearest to `usual` whose score is within `slack` examples' worth of the best.

    None if the set is so small that the slack is over a tenth of it.
    """
    if examples < _LEAST_EXAMPLES_PER_SLACK * slack:
        return None
    good_T = threshold_T[score_T >= score_T.max() - slack / examples]
    return float(good_T[abs(good_T - usual).argmin()])
