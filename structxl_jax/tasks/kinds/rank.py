"""A score for each of a query's candidates."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from structxl_jax.config.schema import FinetuneConfig
from structxl_jax.data.labelled.examples import Example, Examples, Head, Prediction
from structxl_jax.data.labelled.features import FeatureSet
from structxl_jax.data.labelled.grades import GRADES, LABELS, Graded
from structxl_jax.data.labelled.numbers import numbers
from structxl_jax.data.labelled.passage_cells import has_negatives, titled
from structxl_jax.data.labelled.prediction_files import TREC, as_word
from structxl_jax.data.labelled.records import Record
from structxl_jax.data.labelled.schema import QUERY_PAIRS, as_text
from structxl_jax.data.labelled.writers import trec_run
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name
from structxl_jax.tasks import metrics
from structxl_jax.tasks.finetuning import SequenceTask
from structxl_jax.tasks.kinds.kind import Found, Scores
from structxl_jax.tasks.kinds.number import Number, OneNumber


class RankTask(SequenceTask):
    pools_by_max = True  # a candidate is as relevant as its best window

    def _loss(self, logits_BC: Array, target_BT: Array) -> Array:
        return optax.sigmoid_binary_cross_entropy(logits_BC[:, 0], jnp.clip(target_BT[:, 0], 0, 1))


def _trec_run(rows: Sequence[Example], predictions: Sequence[Prediction]) -> str:
    seen: dict[tuple[str, str], Example] = {}
    for row in rows:
        if (first := seen.setdefault((as_word(row.group), as_word(row.id)), row)) is not row:
            raise InputError(
                f"{row.place}: this query has a candidate with the id {row.id} already ({first.place}), "
                "and a run file tells candidates apart by id. Name their ids with "
                "--config.data.id_column=NAME, or give an --out that ends in .jsonl."
            )
    return trec_run(rows, predictions)


class Rank(Graded, OneNumber):
    name, task, pair = "ranking", RankTask, "query,candidate"
    usual_texts = QUERY_PAIRS
    usual_labels = ("relevance", *LABELS, *GRADES)
    usual_ids = ("candidate_id", "SentenceID", "passage_id", "doc_id", "pid", "document_id", "id")
    usual_query_ids = ("query_id", "qid", "QuestionID")
    writers = dict.fromkeys(TREC, _trec_run)
    needs_whole_set = True

    def with_texts(self, plain: Example, cells: Sequence[Any], record: Record) -> Example:
        query, candidate = (as_text(cell, record) for cell in cells)
        return plain._replace(
            texts=(query, candidate if self.data.text_columns else titled(candidate, cells, record))
        )

    def key_for_unread(self, name: str, cells: Sequence[Any]) -> str:
        """A score beside the label is that of the search which found the candidates."""
        if has_negatives(name, cells):
            return "text_columns"
        return "label_column" if find_name(self.usual_labels, [name]) else ""

    def head_for(self, examples: Examples, target: str, training: bool = True) -> Head:
        if (top_grade := max(numbers(examples.rows))) <= 0:
            raise InputError(f"{examples.name}: no candidate is relevant. Give some a relevance above 0.")
        return examples.head(self.name, scale=top_grade)

    def inherited(self, params: Mapping[str, Any], trained: Head) -> Mapping[str, Any]:
        """A released reranker passes for a regression."""
        return params if trained.kind in (self.name, Number.name) else {}

    def predictions(self, encoded: FeatureSet, found: Found, config: FinetuneConfig) -> list[Prediction]:
        rows, scores = encoded.rows, [float(own["logits"][0]) for own in found]
        ranks = {index: rank for own in metrics.rankings(rows, scores) for rank, index in enumerate(own, 1)}
        return [
            {"query_id": row.group, "id": row.id, "prediction": scores[index], "rank": ranks[index]}
            for index, row in enumerate(rows)
        ]

    def measure(self, rows: Sequence[Example], predictions: Sequence[Prediction]) -> Scores:
        grades, said = np.array(numbers(rows)), [own["prediction"] for own in predictions]
        ranked = [grades[order] for order in metrics.rankings(rows, said)]
        # No order is better than another for a query with no relevant candidate.
        each = [metrics.ranking_metrics(own, grades.max()) for own in ranked if own.max() > 0]
        names = metrics.ranking_metrics([1], 1)
        means = {name: sum(own[name] for own in each) / max(len(each), 1) for name in names}
        return means, {"queries": len(each), "queries_without_relevant": len(ranked) - len(each)}
