"""Vectors for search: each query's should be nearest to its passage's."""

import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from structxl_jax.config.schema import LabelledDataConfig, ModelConfig
from structxl_jax.data.labelled import grades, pairs
from structxl_jax.data.labelled.batches import Collate, Tokens, padded_tokens, padded_vectors
from structxl_jax.data.labelled.beir import Collection, is_judgments
from structxl_jax.data.labelled.columns import ColumnFinder
from structxl_jax.data.labelled.examples import Example, Examples, Head, Prediction
from structxl_jax.data.labelled.features import Cuts, Feature, FeatureSet, encoded_texts
from structxl_jax.data.labelled.numbers import numbers
from structxl_jax.data.labelled.prediction_files import hit_records, matched, rank_in, require_untied
from structxl_jax.data.labelled.records import Reading, Record
from structxl_jax.data.labelled.schema import PAIRS, Names
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name
from structxl_jax.models.encoder import Encoder
from structxl_jax.models.functional import MASKED
from structxl_jax.models.pooling import DENSE, EmbeddingModel, Pooling, TextBatch, embed
from structxl_jax.tasks import metrics, search
from structxl_jax.tasks.base import (
    HELD_TOKENS_A_ROW,
    ByRow,
    FinetuningTask,
    Outputs,
    Scores,
    cross_entropy,
    in_parts,
    init_network,
    rows_and_dropout,
    sample_rows,
)
from structxl_jax.tasks.embedder import Embedder, Role
from structxl_jax.tasks.frozen import FrozenEncoder
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.training.runs.state import Params
from structxl_jax.training.task import Noise, Term

logger = logging.getLogger(__name__)

_COSINES_AT_A_TIME = 1 << 24
_USUAL_PERCENT = 90  # so many of the examples have all their negatives in each step
_CANDIDATES_SEED = np.uint32(0x9E3779B9)  # so that anchors and candidates get different dropout


class PairBatch(NamedTuple):
    """Anchors are padded apart, since queries are short. The first of a row's candidates is the right one."""

    anchors: Tokens
    candidates: Tokens
    first_B2: np.ndarray  # where pooling starts in the anchor, and in each candidate
    key_BC: np.ndarray  # of the anchor, then of each candidate: equal for equal texts, and 0 for padding
    score_B: np.ndarray


class Vectors(NamedTuple):
    vector_BCD: Array  # of length 1; the anchor's is first
    key_BC: Array
    score_B: Array


class Embedding(FinetuningTask):
    """An example's texts are an anchor, its passage and any negatives.

    Each anchor picks its passage from all of the batch's. So a row's loss depends on the other rows, and the
    training step calls `encode` and `compare` in the place of `measure`.
    """

    name, title, default_benchmark, architecture = "embedding", "--config embed", "embed", "Model"
    least_steps, most_rate_gain = 50, 1.0
    config_keys = "data.label_names task.scale task.negatives task.mined_negatives task.train_dense"
    config_targets = ("number",)
    has_head, needs_label, needs_whole_set = False, False, True
    usual_texts = (
        *((anchor, passage) for anchor in pairs.ANCHORS for passage in (*pairs.POSITIVES, "context")),
        *PAIRS,
        ("anchor", "passage"),
        ("title", "text"),
    )
    usual_labels = (*grades.SCORES, *grades.LABELS, *grades.GRADES)

    # Reading

    def column_finder(self, data: LabelledDataConfig) -> ColumnFinder:
        """Another set may have negatives or not, whatever the training set had."""
        trained = self.head.text_columns
        needed = (*trained[:2], *(name for name in trained[2:] if not pairs.negative_columns((name,))))
        return replace(super().column_finder(data), head=replace(self.head, text_columns=needed))

    def records(self, name: str, reading: Reading) -> Iterable[Record]:
        if is_judgments(name):
            return pairs.judged_pairs(name, reading.encoding)
        return super().records(name, reading)

    def flattened(self, record: Record) -> Iterable[Record]:
        return pairs.pairs_in(record, self.data)

    def find_label(self, wanted: Sequence[str], names: Sequence[str]) -> str:
        """In MRPC's layout `Quality` says whether two texts match. Elsewhere it may judge a text alone."""
        is_mrpc = not self.data.label_column and find_name(["#1 ID"], names)
        return find_name([*wanted, "quality"] if is_mrpc else wanted, names)

    def is_optional(self, columns: Names, position: int) -> bool:
        return position > 1 or super().is_optional(columns, position)

    def key_for_unread(self, name: str, cells: Sequence[Any]) -> str:
        is_read = pairs.negative_columns((name,)) or pairs.positive_columns((name,))
        if is_read or find_name(["is_impossible"], [name]):
            return ""
        if pairs.has_negatives(name, cells):
            return "text_columns"
        return "label_column" if grades.looks_like_label(name, cells) else ""

    def with_texts(self, plain: Example, cells: Sequence[Any], record: Record) -> Example:
        return plain._replace(texts=pairs.pair_texts(cells, record, self.data))

    def example(self, plain: Example, record: Record, label_column: str) -> Example:
        return grades.with_grade(plain, record, label_column, self.data)

    def checked(self, examples: Examples) -> Examples:
        pairs.require_passages(examples)
        examples = grades.checked_pairs(examples, self.data)
        if not examples.label_column:
            return examples
        if not self.needs_label and set(numbers(examples.rows)) == {1}:  # as good as no label
            unlabelled = [example._replace(label=None) for example in examples.rows]
            return examples._replace(rows=unlabelled, label_column="")
        if self.head.text_columns and examples.label_column != self.head.label_column:  # a dev set
            grades.refuse_classes(examples, "name the column relevance")
        return examples

    def identity(self, example: Example) -> Sequence[str]:
        return example.texts[:1]

    def split_keys(self, example: Example) -> Sequence[str]:
        return example.texts[:2]

    def head_for(self, examples: Examples, training: bool = True) -> Head:
        """Pairs with a score are for `Similarity`, unless the benchmark takes scores for grades."""
        target, benchmark = self.config.target, self.benchmark
        if target not in ("auto", "number"):
            raise InputError(
                f"config: task.target is {target}, but a pair's label is a number. Leave it out."
            )
        if target == "auto" and examples.label_column not in ("", self.head.label_column):
            grades.refuse_classes(examples, "pass --config.task.target=number")
        name = benchmark.other_heads.get("number", self.name) if examples.label_column else Embedding.name
        if name != Embedding.name and len(set(grades.pair_scores(examples.rows))) < 2:
            raise InputError(
                f'{examples.name}: "{examples.label_column}" is {examples.rows[0].label} for all pairs. '
                "Add pairs with other scores, or if all are matches, pass "
                f"--config.data.ignore_columns={examples.label_column}."
            )
        return examples.head(name)

    def with_corpus(self, examples: Examples) -> Examples:
        """A BEIR folder's pairs get their ids, and its passages follow in the order of theirs."""
        if not is_judgments(examples.name):
            return examples
        collection = Collection(examples.name, self.data.encoding)
        judged = [
            example._replace(id=judgment.passage, group=judgment.query)
            for example, (judgment, _) in zip(examples.rows, collection.matches(), strict=True)
        ]
        corpus = [Example(examples.name, key, ("", text)) for key, _, text in sorted(collection.documents())]
        return examples._replace(rows=judged + corpus)

    # Features and batches

    def targets(self, examples: Sequence[Example]) -> Sequence[Any]:
        if examples[0].label is not None:
            grades.judged_passages(examples)
        return [0.0] * len(examples)

    def roles(self, embedder: Embedder) -> tuple[Role, Role]:
        """Of the anchor, and of the other texts."""
        return embedder.queries, embedder.documents

    def texts(self, example: Example) -> Sequence[Sequence[str]]:
        roles = self.roles(self.embedder)
        return [[self.embedder.prepared(roles[n > 0].prompt, text)] for n, text in enumerate(example.texts)]

    def features(self, examples: Examples, tokenizer: Tokenizer) -> FeatureSet:
        """A feature's target is its score, then its texts' keys. Its passage says where pooling starts."""
        self.embedder.require_supported()
        if self.embedder.lexical:
            raise InputError("predict cannot apply an adapted model's lexical vectors. Use search or embed.")
        if self.data.long_text != "cut":
            raise InputError("config: texts are cut for this task. Set data.long_text=cut.")
        listed, embedder, template = examples.rows, self.embedder, tokenizer.template_for(self.model)
        roles, length = self.roles(self.trained_embedder()), self.data.length
        rooms = [min(length, role.length or length) - template.markers(1) for role in roles]
        anchor, candidate = (_first_pooled(embedder, role, tokenizer) for role in roles)
        scores = self.targets(listed) if examples.label_column else [0.0] * len(listed)
        features, cuts, keys = [], Cuts(), dict[str, int]()
        for index, whole in enumerate(encoded_texts(map(self.texts, listed), tokenizer)):
            kept = [embedder.cut(ids, rooms[n > 0]) for n, (ids,) in enumerate(whole)]
            cuts.add(sum(len(ids) for (ids,) in whole), sum(map(len, kept)))
            target = [scores[index], *(keys.setdefault(text, len(keys) + 1) for text in listed[index].texts)]
            rows = tuple(template.lay_out([ids], tokenizer.special) for ids in kept)
            features.append(Feature(index, rows, np.array(target), (anchor, candidate)))
        return FeatureSet(listed, _with_negatives_in_turns(features, self.config.negatives), cuts)

    def collator(self, features: Sequence[Feature]) -> Collate:
        longest = max(len(feature.rows[0].token_L) for feature in features)
        texts = max(len(feature.rows) for feature in features)
        return functools.partial(_collate_pairs, texts, -(-longest // 16) * 16)

    # The model and its loss

    @property
    def network(self) -> EmbeddingModel:
        pooling = replace(pooling_of(self.embedder), normalize=True)
        return EmbeddingModel(self.model, self.vocab_size, pooling, self.compute)

    def init_params(self, key: Array) -> Params:
        encoder = init_network(Encoder(self.model, self.vocab_size, self.compute), key, sample_rows())
        learns_dense = self.embedder.dense and self.config.train_dense
        return {"encoder": encoder} | ({DENSE: self.embedder.dense_params} if learns_dense else {})

    def started_head(self, fresh: Params, features: Sequence[Feature]) -> Params:
        if self.embedder.similarity != "cosine":
            logger.info(
                "The model's similarity is %s. It is trained and scored by cosine, and its export says so.",
                self.embedder.similarity,
            )
        if divided := {feature.example for feature in features if feature.is_alternative}:
            logger.info(
                "A step reads %d of a query's negatives. Where there are more (%s in all), each epoch reads "
                "the next ones.",
                *(max(len(feature.rows) for feature in features) - 2, f"{len(divided):,}"),
            )
        return fresh

    def encode(self, params: Params, batch: PairBatch, noise: Noise | None) -> Vectors:
        # Dense layers that do not learn are constants.
        vectors = functools.partial(embed, self.network, {DENSE: self.embedder.dense_params, **params})

        def side(tokens: Tokens, first_B: np.ndarray, noise: Noise | None) -> Array:
            examples, options, length = tokens.token_BCL.shape
            rows, dropout = rows_and_dropout(tokens, noise, self.model.dropout)
            texts = TextBatch.of_whole_texts(
                rows.token_BL, rows.segment_BL, rows.present_BL, jnp.repeat(first_B, options)
            )
            most_rows = examples * HELD_TOKENS_A_ROW // length if noise else examples * options
            return in_parts(vectors, texts, dropout, most_rows).reshape(examples, options, -1)

        other_noise = noise and noise._replace(step_seed=noise.step_seed ^ _CANDIDATES_SEED)
        anchor_B1D = side(batch.anchors, batch.first_B2[:, 0], noise)
        candidate_BCD = side(batch.candidates, batch.first_B2[:, 1], other_noise)
        vector_BCD = jnp.concatenate([anchor_B1D, candidate_BCD], axis=1)
        return Vectors(vector_BCD, jnp.asarray(batch.key_BC), jnp.asarray(batch.score_B))

    def compare(self, local: Vectors, whole: Vectors, rows_B: Array) -> dict[str, Term]:
        """The loss of this device's rows. N counts the whole batch's candidates, and M its rows."""
        key_N, anchor_B1 = whole.key_BC[:, 1:].ravel(), local.key_BC[:, :1]
        vector_ND = whole.vector_BCD[:, 1:].reshape(len(key_N), -1)
        cosine_BN = jnp.matmul(local.vector_BCD[:, 0], vector_ND.T, precision="highest")
        # These are not negatives: the anchor itself, and any text that some row gives as its passage.
        same_anchor_BM, is_passage_MN = anchor_B1 == whole.key_BC[:, 0], whole.key_BC[:, 1:2] == key_N
        answers_BN = same_anchor_BM.astype(jnp.float32) @ is_passage_MN.astype(jnp.float32) > 0
        right_B = rows_B * (local.key_BC.shape[1] - 1)
        counts_BN = ~answers_BN & (key_N != anchor_B1) & (key_N > 0)
        counts_BN |= right_B[:, None] == jnp.arange(len(key_N))
        loss_B = cross_entropy(jnp.where(counts_BN, self.config.scale * cosine_BN, MASKED), right_B)
        is_real_B = anchor_B1[:, 0] > 0
        return {"label_loss": Term(jnp.where(is_real_B, loss_B, 0).sum(), is_real_B.sum(dtype=jnp.float32))}

    def row_weights(self, batch: PairBatch) -> Array:
        return jnp.asarray(batch.key_BC[:, 0] > 0, jnp.float32)

    def measure(
        self, params: Params, carry: None, batch: PairBatch, noise: Noise | None
    ) -> tuple[dict[str, Term], None]:
        vectors = self.encode(params, batch, noise)
        return self.compare(vectors, vectors, jnp.arange(len(vectors.score_B))), None

    def forward(self, params: Params, batch: PairBatch, noise: Noise | None, predicting: bool) -> ByRow:
        return {"vectors": self.encode(params, batch, noise).vector_BCD}

    def predict(self, params: Params, batch: PairBatch) -> ByRow:
        """There is no loss, since it would depend on how the examples fall into batches."""
        return self.forward(params, batch, None, predicting=True)

    # Predictions and scores

    def predictions(self, encoded: FeatureSet, outputs: Outputs) -> list[Prediction]:
        """The cosine of each pair, and the rank of its passage among all of the set's."""
        vectors: list[list[np.ndarray]] = [[] for _ in encoded.examples]
        for feature, output in zip(encoded.features, outputs, strict=True):
            vectors[feature.example].extend(output["vectors"][2 * feature.is_alternative : len(feature.rows)])
        embedded = list(zip(encoded.examples, vectors, strict=True))
        passages: dict[str | int, np.ndarray] = {}
        if has_corpus := bool(encoded.examples[0].group):
            passages = {example.id: vector_CD[1] for example, vector_CD in embedded if not example.group}
            embedded = embedded[: -len(passages)]
        else:
            for example, vector_CD in embedded:
                passages |= zip(example.texts[1:], vector_CD[1:], strict=True)
        places, passage_ND = {key: n for n, key in enumerate(passages)}, np.array(list(passages.values()))
        may_find_itself = {example.group for example, _ in embedded if example.group == example.id}
        predictions, size, order_N = [], max(1, _COSINES_AT_A_TIME // len(places)), np.arange(len(places))
        for block in (embedded[start : start + size] for start in range(0, len(embedded), size)):
            cosine_BN = np.array([vector_CD[0] for _, vector_CD in block]) @ passage_ND.T
            for (example, _), cosine_N in zip(block, cosine_BN, strict=True):
                if has_corpus and example.group in places and example.group not in may_find_itself:
                    cosine_N[places[example.group]] = -np.inf  # see `Collection.excluded_passage`
                place = places[example.id if has_corpus else example.texts[1]]
                ids = {"query_id": example.group, "id": example.id} if has_corpus else {"id": example.id}
                rank = search.rank_of(place, cosine_N, order_N)
                predictions.append(ids | {"prediction": float(cosine_N[place]), "rank": rank})
        return predictions

    def raw_scores(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scores:
        ranks = {
            example.texts[:2]: record["rank"] if record["rank"] <= metrics.SEARCH_DEPTH else np.inf
            for example, record in zip(examples, predictions, strict=True)
        }
        queries = [
            [(ranks[query, passage], grade) for passage, grade in judged.items()]
            for query, judged in grades.judged_passages(examples).items()
        ]
        passages = {text for example in examples for text in example.texts[1:]}
        return metrics.search_metrics(queries), {"queries": len(queries), "passages": len(passages)}

    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        hits = [
            hit._replace(
                fields={"rank": rank_in(hit)} | {key: hit.fields[key] for key in hit.fields.keys() & {"id"}}
            )
            for hit in hit_records(name)
        ]
        hits = matched(hits, examples, name)
        judged = zip(examples.rows, hits, strict=True)
        require_untied((example.texts[0], example.texts[1], hit) for example, hit in judged)
        return self.score(examples.rows, [dict(hit.fields) for hit in hits])

    def score_vectors(self, encoder: FrozenEncoder, examples: Examples) -> dict[str, Any]:
        return search.score_search(encoder, self.embedder, search.SearchSet.of_table(examples))

    def frozen_scorer(self, train: Examples, dev: Examples) -> Callable[[FrozenEncoder], dict[str, Any]]:
        return lambda encoder: self.score_vectors(encoder, dev)

    def trained_embedder(self) -> Embedder:
        """Training on shorter texts leaves the model its length."""
        embedder = self.embedder
        if self.data.length > (embedder.longest or 0):
            embedder = replace(embedder, length=self.data.length, document_length=None)
        return embedder.with_cosine()


def pooling_of(embedder: Embedder) -> Pooling:
    activations = tuple(layer.activation for layer in embedder.dense)
    return Pooling(embedder.poolings, activations, embedder.truncate_dim, embedder.normalize)


def text_features(
    texts: Iterable[str],
    tokenizer: Tokenizer,
    model: ModelConfig,
    embedder: Embedder,
    role: Role,
    length: int,
) -> list[Feature]:
    """Of unlabelled texts, cut at `length`. With `collate_texts` they make training batches for `embed`."""
    template, first = tokenizer.template_for(model), _first_pooled(embedder, role, tokenizer)
    encoded = encoded_texts(([[embedder.prepared(role.prompt, text)]] for text in texts), tokenizer)
    kept = (embedder.cut(ids, length - template.markers(1)) for ((ids,),) in encoded)
    return [
        Feature(n, (template.lay_out([ids], tokenizer.special),), (), (first, 0))
        for n, ids in enumerate(kept)
    ]


def collate_texts(features: Sequence[Feature | None], length: int) -> TextBatch:
    """A row that only fills the batch has a `stop_B` of 0."""
    tokens = padded_tokens([feature.rows if feature else () for feature in features], 1, length)
    first_B = np.array([feature.passage[0] if feature else 0 for feature in features], np.int32)
    present_BL = np.arange(length) < tokens.length_BC
    return TextBatch.of_whole_texts(tokens.token_BCL[:, 0], tokens.segment_BCL[:, 0], present_BL, first_B)


def _first_pooled(embedder: Embedder, role: Role, tokenizer: Tokenizer) -> int:
    """As in sentence-transformers, a prompt that is left out of pooling takes one special token with it."""
    (ids,) = tokenizer.encode([embedder.prepared(role.prompt, "")])
    return 0 if embedder.pools_prompt or not ids else len(ids) + 1


def _with_negatives_in_turns(features: list[Feature], most_negatives: int) -> list[Feature]:
    """A batch is padded to its widest feature, so one with unusually many negatives is divided."""
    if not most_negatives:
        return features
    usual = np.percentile([len(feature.rows) - 2 for feature in features], _USUAL_PERCENT, method="higher")
    width, divided = int(np.clip(usual, 1, most_negatives)), []
    for feature in features:
        for start in range(2, max(len(feature.rows), 3), width):
            rows, target = feature.rows[:2] + feature.rows[start : start + width], np.ravel(feature.target)
            target = np.concatenate([target[:3], target[1 + start : 1 + start + width]])
            divided.append(feature._replace(rows=rows, target=target, is_alternative=start > 2))
    return divided


def _collate_pairs(
    texts: int, longest_anchor: int, features: Sequence[Feature | None], length: int
) -> PairBatch:
    rows = [feature.rows if feature else () for feature in features]
    target_BT = padded_vectors(
        [feature.target if feature else () for feature in features], 1 + texts, np.float64
    )
    return PairBatch(
        padded_tokens([listed[:1] for listed in rows], 1, min(length, longest_anchor)),
        padded_tokens([listed[1:] for listed in rows], texts - 1, length),
        padded_vectors([feature.passage if feature else () for feature in features], 2, np.int32),
        target_BT[:, 1:].astype(np.int32),
        target_BT[:, 0].astype(np.float32),
    )
