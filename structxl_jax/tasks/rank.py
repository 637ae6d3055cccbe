"""A score for each of a query's candidates: reranking with a cross-encoder."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from structxl_jax.data.labelled.examples import Example, Examples, Head, Prediction
from structxl_jax.data.labelled.features import FeatureSet
from structxl_jax.data.labelled.grades import GRADES, LABELS, checked_pairs, with_grade
from structxl_jax.data.labelled.numbers import numbers
from structxl_jax.data.labelled.pairs import has_negatives, titled
from structxl_jax.data.labelled.prediction_files import TREC, read_predicted_numbers
from structxl_jax.data.labelled.records import Record
from structxl_jax.data.labelled.schema import QUERY_PAIRS, as_text
from structxl_jax.data.labelled.writers import trec_text
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name
from structxl_jax.tasks import metrics
from structxl_jax.tasks.base import Outputs, Scores
from structxl_jax.tasks.number import Number
from structxl_jax.tasks.sequence import SequenceTask
from structxl_jax.training.runs.state import Params


class Rank(SequenceTask):
    """The head learns each candidate's grade, as a share of the highest, by binary cross-entropy."""

    name, title, pair = "ranking", "ranking", "query,candidate"
    config_keys = "data.long_text data.label_names data.query_id_column"
    usual_texts = QUERY_PAIRS
    usual_labels = ("relevance", *LABELS, *GRADES)
    usual_ids = ("candidate_id", "SentenceID", "passage_id", "doc_id", "pid", "document_id", "id")
    usual_query_ids = ("query_id", "qid", "QuestionID")
    writers = dict.fromkeys(TREC, trec_text)
    predicts_one_number = needs_whole_set = usually_pairs = True
    pools_by_max = True  # a candidate is as relevant as its best window

    def with_texts(self, plain: Example, cells: Sequence[Any], record: Record) -> Example:
        query, candidate = (as_text(cell, record) for cell in cells)
        return plain._replace(
            texts=(query, candidate if self.data.text_columns else titled(candidate, cells, record))
        )

    def key_for_unread(self, name: str, cells: Sequence[Any]) -> str:
        """A score beside the label may stay unread: it is that of the search which found the candidates."""
        if has_negatives(name, cells):
            return "text_columns"
        return "label_column" if find_name(self.usual_labels, [name]) else ""

    def example(self, plain: Example, record: Record, label_column: str) -> Example:
        return with_grade(plain, record, label_column, self.data)

    def checked(self, examples: Examples) -> Examples:
        return checked_pairs(examples, self.data)

    def head_for(self, examples: Examples, training: bool = True) -> Head:
        if (top_grade := max(numbers(examples.rows))) <= 0:
            raise InputError(f"{examples.name}: no candidate is relevant. Give some a relevance above 0.")
        return examples.head(self.name, scale=top_grade)

    def targets(self, examples: Sequence[Example]) -> Sequence[Any]:
        return numbers(examples)

    def inherited_head(self, params: Params, trained: Head) -> Params:
        """A released reranker cannot be told from a regression."""
        return params if trained.name in (self.name, Number.name) else {}

    def loss(self, logits_BC: Array, target_BT: Array) -> Array:
        return optax.sigmoid_binary_cross_entropy(logits_BC[:, 0], jnp.clip(target_BT[:, 0], 0, 1))

    def predictions(self, encoded: FeatureSet, outputs: Outputs) -> list[Prediction]:
        examples, scores = encoded.examples, [float(output["logits"][0]) for output in outputs]
        orders = metrics.rankings(examples, scores)
        ranks = {index: rank for order in orders for rank, index in enumerate(order, 1)}
        return [
            {"query_id": example.group, "id": example.id, "prediction": scores[index], "rank": ranks[index]}
            for index, example in enumerate(examples)
        ]

    def raw_scores(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scores:
        grade_N, scores = np.array(numbers(examples)), [record["prediction"] for record in predictions]
        ranked = [grade_N[order] for order in metrics.rankings(examples, scores)]
        # No order is better than another for a query with no relevant candidate.
        by_query = [metrics.ranking_metrics(grades, grade_N.max()) for grades in ranked if grades.max() > 0]
        names = metrics.ranking_metrics([1], 1)
        means = {name: sum(query[name] for query in by_query) / max(len(by_query), 1) for name in names}
        return means, {"queries": len(by_query), "queries_without_relevant": len(ranked) - len(by_query)}

    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        return self.score(examples.rows, read_predicted_numbers(name, examples))

    @staticmethod
    def transformers_config(head: Head) -> dict[str, Any]:
        return Number.transformers_config(head)
