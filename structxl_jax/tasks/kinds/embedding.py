"""A vector for each text: near its passage's, or as near another text's as a score says."""

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from structxl_jax.config.schema import FinetuneConfig, LabelledDataConfig
from structxl_jax.data.labelled.batches import Collate
from structxl_jax.data.labelled.beir import Collection, is_judgments
from structxl_jax.data.labelled.benchmarks import SIMILARITY_SCORES
from structxl_jax.data.labelled.columns import ColumnFinder
from structxl_jax.data.labelled.examples import Example, Examples, Head, Prediction
from structxl_jax.data.labelled.features import Cuts, Feature, FeatureSet, encoded_texts
from structxl_jax.data.labelled.grades import judged_passages, refuse_classes
from structxl_jax.data.labelled.numbers import numbers
from structxl_jax.data.labelled.pairs import TextPairs
from structxl_jax.data.labelled.passage_cells import negative_columns
from structxl_jax.data.labelled.prediction_files import matched, read_predicted_labels
from structxl_jax.data.labelled.search_runs import hit_records, rank_in, require_untied
from structxl_jax.errors import InputError
from structxl_jax.models.encoder import Compute
from structxl_jax.tasks import metrics
from structxl_jax.tasks.embedder import Embedder, Role
from structxl_jax.tasks.embedding import EmbeddingTask, SimilarityTask, collate_pairs, in_turns
from structxl_jax.tasks.kinds.kind import Found, Kind, Scores
from structxl_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_COSINES_AT_A_TIME = 1 << 24


class Embedding(TextPairs, Kind):
    name, task, usual_task, architecture = "embedding", EmbeddingTask, "embed", "Model"
    needs_whole_set = True

    def column_finder(self, data: LabelledDataConfig) -> ColumnFinder:
        """Another set may have negatives or not, whatever the training set had."""
        trained = self.head.text_columns
        needed = (*trained[:2], *(name for name in trained[2:] if not negative_columns((name,))))
        head = dataclasses.replace(self.head, text_columns=needed)
        return dataclasses.replace(super().column_finder(data), head=head)

    def checked(self, examples: Examples) -> Examples:
        examples = super().checked(examples)
        if not examples.label_column:
            return examples
        if not self.needs_label and set(numbers(examples.rows)) == {1}:  # as good as no label
            return examples._replace(
                rows=[row._replace(label=None) for row in examples.rows], label_column=""
            )
        if self.head.text_columns and examples.label_column != self.head.label_column:  # a dev set
            refuse_classes(examples, "name the column relevance")
        return examples

    def head_for(self, examples: Examples, target: str, training: bool = True) -> Head:
        if target not in ("auto", "number"):
            raise InputError(
                f"config: task.target is {target}, but a pair's label is a number. Leave it out."
            )
        if target == "auto" and examples.label_column not in ("", self.head.label_column):
            refuse_classes(examples, "pass --config.task.target=number")
        if not examples.label_column or (self.name == Embedding.name and not self.benchmark.other_kinds):
            return examples.head(Embedding.name)
        if len(set(Similarity(self.benchmark, self.head).targets(examples.rows))) < 2:
            raise InputError(
                f'{examples.name}: "{examples.label_column}" is {examples.rows[0].label} for all pairs. '
                "Add pairs with other scores, or if all are matches, pass "
                f"--config.data.ignore_columns={examples.label_column}."
            )
        return examples.head(Similarity.name)

    def trained_embedder(self, config: FinetuneConfig) -> Embedder:
        """Training on shorter texts leaves the model its length."""
        embedder = self.embedder
        if config.data.length > (embedder.longest or 0):
            embedder = dataclasses.replace(embedder, length=config.data.length, document_length=None)
        settings = {**embedder.settings, "similarity_fn_name": "cosine"}
        return dataclasses.replace(embedder, normalize=True, settings=settings)

    def new_task(self, config: FinetuneConfig, vocab_size: int, compute: Compute) -> Any:
        self.embedder.require_known()
        return dataclasses.replace(super().new_task(config, vocab_size, compute), embedder=self.embedder)  # type: ignore[call-arg]

    def started(self, fresh: Mapping[str, Any], features: Sequence[Feature]) -> Mapping[str, Any]:
        if self.embedder.similarity != "cosine":
            logger.info(
                "The model's similarity is %s. It is trained and scored by cosine, and its export says so.",
                self.embedder.similarity,
            )
        if long_rows := {own.example for own in features if own.is_alternative}:
            logger.info(
                "A step reads %d of a query's negatives. Where there are more (%s in all), each epoch reads "
                "the next ones.",
                *(max(len(own.rows) for own in features) - 2, f"{len(long_rows):,}"),
            )
        return fresh

    def roles(self, embedder: Embedder) -> tuple[Role, Role]:
        """Of the anchor, and of the other texts."""
        return embedder.queries, embedder.documents

    def targets(self, rows: Sequence[Example]) -> Sequence[Any]:
        if rows[0].label is not None:
            judged_passages(rows)
        return [0.0] * len(rows)

    def texts(self, example: Example) -> Sequence[Sequence[str]]:
        roles = self.roles(self.embedder)
        return [[self.embedder.prepared(roles[n > 0].prompt, text)] for n, text in enumerate(example.texts)]

    def features(self, examples: Examples, tokenizer: Tokenizer, config: FinetuneConfig) -> FeatureSet:
        if config.data.long_text != "cut":
            raise InputError("config: texts are cut for this task. Set data.long_text=cut.")
        rows, embedder, template = examples.rows, self.embedder, tokenizer.template_for(config.model)
        roles, length = self.roles(self.trained_embedder(config)), config.data.length
        rooms = [min(length, role.length or length) - template.markers(1) for role in roles]
        prompts = tokenizer.encode([embedder.prepared(role.prompt, "") for role in roles])
        anchor, candidate = (0 if embedder.pools_prompt or not ids else len(ids) + 1 for ids in prompts)
        scores = self.targets(rows) if examples.label_column else [0.0] * len(rows)
        features, cuts, keys = [], Cuts(), dict[str, int]()
        for index, whole in enumerate(encoded_texts(map(self.texts, rows), tokenizer)):
            kept = [embedder.cut(ids, rooms[n > 0]) for n, (ids,) in enumerate(whole)]
            cuts.add(sum(len(ids) for (ids,) in whole), sum(map(len, kept)))
            target = [scores[index], *(keys.setdefault(text, len(keys) + 1) for text in rows[index].texts)]
            laid_out = tuple(template.lay_out([ids], tokenizer.special) for ids in kept)
            features.append(Feature(index, laid_out, np.array(target), (anchor, candidate)))
        return FeatureSet(rows, in_turns(features, config.task.negatives), cuts)

    def collator(self, features: Sequence[Feature]) -> Collate:
        longest = max(len(own.rows[0].token_L) for own in features)
        return functools.partial(
            collate_pairs, max(len(own.rows) for own in features), -(-longest // 16) * 16
        )

    def with_corpus(self, examples: Examples) -> Examples:
        """A BEIR folder's pairs get their ids, and its passages follow in the order of theirs."""
        if not is_judgments(examples.name):
            return examples
        collection = Collection(examples.name, self.data.encoding)
        rows = [
            row._replace(id=own.passage, group=own.query)
            for row, (own, _) in zip(examples.rows, collection.matches(), strict=True)
        ]
        corpus = [Example(examples.name, key, ("", text)) for key, text in sorted(collection.passages())]
        return examples._replace(rows=rows + corpus)

    def predictions(self, encoded: FeatureSet, found: Found, config: FinetuneConfig) -> list[Prediction]:
        """The rank is that of the example's passage among all of the set's. A tie goes to the later one."""
        vectors: list[list[np.ndarray]] = [[] for _ in encoded.rows]
        for feature, output in zip(encoded.features, found, strict=True):
            vectors[feature.example].extend(output["vectors"][2 * feature.is_alternative : len(feature.rows)])
        rows = list(zip(encoded.rows, vectors, strict=True))
        passages: dict[str | int, np.ndarray] = {}
        if has_corpus := bool(encoded.rows[0].group):
            passages = {row.id: own[1] for row, own in rows if not row.group}
            rows = rows[: -len(passages)]
        else:
            for row, own in rows:
                passages |= zip(row.texts[1:], own[1:], strict=True)
        places, passage_ND = {key: n for n, key in enumerate(passages)}, np.array(list(passages.values()))
        own_matches = {row.group for row, _ in rows if row.group == row.id}
        predictions, size = [], max(1, _COSINES_AT_A_TIME // len(places))
        for block in (rows[start : start + size] for start in range(0, len(rows), size)):
            cosine_BN = np.array([own[0] for _, own in block]) @ passage_ND.T
            for (row, _), cosine_N in zip(block, cosine_BN, strict=True):
                if has_corpus and row.group in places and row.group not in own_matches:
                    cosine_N[places[row.group]] = -np.inf  # as `Collection.own_passage` has it
                cosine = cosine_N[place := places[row.id if has_corpus else row.texts[1]]]
                rank = (cosine_N[:place] > cosine).sum() + (cosine_N[place:] >= cosine).sum()
                ids = {"query_id": row.group, "id": row.id} if has_corpus else {"id": row.id}
                predictions.append(ids | {"prediction": float(cosine), "rank": max(1, int(rank))})
        return predictions

    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        hits = [
            own._replace(
                fields={"rank": rank_in(own)} | {key: own.fields[key] for key in own.fields.keys() & {"id"}}
            )
            for own in hit_records(name)
        ]
        hits = list(matched(hits, examples, name))
        require_untied(
            (row.texts[0], row.texts[1], own) for row, own in zip(examples.rows, hits, strict=True)
        )
        return self.score(examples.rows, [dict(own.fields) for own in hits])

    def measure(self, rows: Sequence[Example], predictions: Sequence[Prediction]) -> Scores:
        ranks = {
            row.texts[:2]: own["rank"] if own["rank"] <= metrics.SEARCH_DEPTH else np.inf
            for row, own in zip(rows, predictions, strict=True)
        }
        queries = [
            [(ranks[query, passage], grade) for passage, grade in grades.items()]
            for query, grades in judged_passages(rows).items()
        ]
        passages = {text for row in rows for text in row.texts[1:]}
        return metrics.search_metrics(queries), {"queries": len(queries), "passages": len(passages)}


class Similarity(Embedding):
    name, task, score_names = "similarity", SimilarityTask, SIMILARITY_SCORES
    needs_label, needs_whole_set = True, False

    def identity(self, example: Example) -> Sequence[str]:
        return example.texts

    def trained_embedder(self, config: FinetuneConfig) -> Embedder:
        """It has read all texts alike, so queries and documents are no longer told apart."""
        embedder = self.embedder
        default, prompts = (embedder.settings.get(key) for key in ("default_prompt_name", "prompts"))
        kept = {"prompts": {name: own for name, own in prompts.items() if name == default}} if prompts else {}
        alike = dataclasses.replace(
            embedder,
            settings={**embedder.settings, **kept},
            length=embedder.longest,
            query_length=None,
            document_length=None,
        )
        return Embedding(self.benchmark, self.head, alike).trained_embedder(config)

    def roles(self, embedder: Embedder) -> tuple[Role, Role]:
        return embedder.plain, embedder.plain

    def targets(self, rows: Sequence[Example]) -> Sequence[Any]:
        if several := next((row for row in rows if len(row.texts) > 2), None):
            raise InputError(f"{several.place}: a score is for two texts. Name two in data.text_columns.")
        return numbers(rows)

    def with_corpus(self, examples: Examples) -> Examples:
        return examples

    def predictions(self, encoded: FeatureSet, found: Found, config: FinetuneConfig) -> list[Prediction]:
        pairs = zip(encoded.features, found, strict=True)
        cosines = (float(own["vectors"][0] @ own["vectors"][1]) for f, own in pairs if not f.is_alternative)
        return [{"id": row.id, "prediction": own} for row, own in zip(encoded.rows, cosines, strict=True)]

    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        said = numbers(read_predicted_labels(name, examples, self.benchmark))
        return self.score(examples.rows, [{"prediction": value} for value in said])

    def measure(self, rows: Sequence[Example], predictions: Sequence[Prediction]) -> Scores:
        return metrics.correlations(self.targets(rows), [own["prediction"] for own in predictions]), {}
