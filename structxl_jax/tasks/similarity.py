"""Vectors for pairs with a score: the higher the score, the higher the two texts' cosine."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from structxl_jax.data.labelled.benchmarks import SIMILARITY_SCORES
from structxl_jax.data.labelled.examples import Example, Examples, Prediction
from structxl_jax.data.labelled.features import FeatureSet
from structxl_jax.data.labelled.grades import pair_scores
from structxl_jax.data.labelled.prediction_files import read_predicted_numbers
from structxl_jax.models.functional import MASKED
from structxl_jax.tasks import metrics, search
from structxl_jax.tasks.base import Outputs, Scores
from structxl_jax.tasks.embedder import Embedder, Role
from structxl_jax.tasks.embedding import Embedding, Vectors
from structxl_jax.tasks.frozen import FrozenEncoder
from structxl_jax.training.task import Term


class Similarity(Embedding):
    """It reads and encodes as `Embedding` does, but treats both texts alike."""

    name, score_names = "similarity", SIMILARITY_SCORES
    config_keys = Embedding.config_keys.replace("task.mined_negatives ", "")
    needs_label, needs_whole_set = True, False

    def identity(self, example: Example) -> Sequence[str]:
        return example.texts

    def with_corpus(self, examples: Examples) -> Examples:
        return examples

    def targets(self, examples: Sequence[Example]) -> Sequence[Any]:
        return pair_scores(examples)

    def roles(self, embedder: Embedder) -> tuple[Role, Role]:
        return embedder.plain, embedder.plain

    def compare(self, local: Vectors, whole: Vectors, rows_B: Array) -> dict[str, Term]:
        """CoSENT: of any two pairs, the one with the higher score should have the higher cosine."""
        cosine_M = self.config.scale * (whole.vector_BCD[:, 0] * whole.vector_BCD[:, 1]).sum(axis=1)
        is_real_M = whole.key_BC[:, 0] > 0
        is_lower_MM = (whole.score_B[:, None] < whole.score_B) & is_real_M[:, None] & is_real_M
        excess_MM = jnp.where(is_lower_MM, cosine_M[:, None] - cosine_M, MASKED)
        rows = (local.key_BC[:, 0] > 0).sum(dtype=jnp.float32)
        return {"label_loss": Term(rows * jax.nn.softplus(jax.nn.logsumexp(excess_MM)), rows)}

    def predictions(self, encoded: FeatureSet, outputs: Outputs) -> list[Prediction]:
        pairs = zip(encoded.features, outputs, strict=True)
        vectors = (output["vectors"] for feature, output in pairs if not feature.is_alternative)
        return [
            {"id": example.id, "prediction": float(vector_CD[0] @ vector_CD[1])}
            for example, vector_CD in zip(encoded.examples, vectors, strict=True)
        ]

    def raw_scores(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scores:
        return metrics.correlations(
            self.targets(examples), [record["prediction"] for record in predictions]
        ), {}

    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        return self.score(examples.rows, read_predicted_numbers(name, examples))

    def score_vectors(self, encoder: FrozenEncoder, examples: Examples) -> dict[str, Any]:
        similarities = search.pair_similarities(encoder, self.embedder, examples)
        return self.score(examples.rows, [{"prediction": similarity} for similarity in similarities])

    def trained_embedder(self) -> Embedder:
        """Training has read all texts alike, so the model no longer tells queries from documents."""
        embedder = self.embedder
        default, prompts = (embedder.settings.get(key) for key in ("default_prompt_name", "prompts"))
        kept = (
            {"prompts": {name: text for name, text in prompts.items() if name == default}} if prompts else {}
        )
        settings = {**embedder.settings, **kept}
        alike = replace(
            embedder, settings=settings, length=embedder.longest, query_length=None, document_length=None
        )
        return Embedding.trained_embedder(replace(self, embedder=alike))
