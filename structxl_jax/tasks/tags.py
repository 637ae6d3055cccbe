"""A tag for each word, and the entities that the tags mark."""

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from structxl_jax.data.labelled import class_names, tagged
from structxl_jax.data.labelled.annotation_tools import annotated_texts
from structxl_jax.data.labelled.batches import Collate, Tokens, padded_tokens, padded_vectors
from structxl_jax.data.labelled.conll import conll_text
from structxl_jax.data.labelled.entities import (
    OUTSIDE,
    SENTENCE_ID,
    Entity,
    PlainTags,
    entities_in,
    entities_of,
    in_characters,
    is_plain,
    respelled,
    split_tag,
    tags_of,
    words_of,
)
from structxl_jax.data.labelled.examples import Example, Examples, Head, Prediction
from structxl_jax.data.labelled.features import Cuts, Feature, FeatureSet
from structxl_jax.data.labelled.records import Reading, Record
from structxl_jax.data.labelled.tag_predictions import read_tagged_predictions
from structxl_jax.data.labelled.tag_schemes import in_prefix_form
from structxl_jax.errors import InputError
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.finetuning import TokenModel
from structxl_jax.models.streams import Rows
from structxl_jax.tasks import metrics
from structxl_jax.tasks.agreement import Agreement, same_tag
from structxl_jax.tasks.base import (
    ByRow,
    FinetuningTask,
    Outputs,
    Scores,
    apply_network,
    cross_entropy,
    head_labels,
    init_network,
    labels_config,
    reordered_classifier,
    rows_and_dropout,
    sample_rows,
)
from structxl_jax.tasks.frozen import FrozenEncoder, fit_logistic
from structxl_jax.text.fast_tokenizer import encode_by_words
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.training.runs.state import Params
from structxl_jax.training.task import Noise


class TagBatch(NamedTuple):
    tokens: Tokens
    tag_BL: np.ndarray  # counted from 1, and 0 where there is nothing to learn


def _conll_file(examples: Sequence[Example], predictions: Sequence[Prediction]) -> str:
    pairs = zip(examples, predictions, strict=True)
    return conll_text((record.get("words", example.word_texts), record["tags"]) for example, record in pairs)


class Tags(FinetuningTask):
    """An example's label is a tuple: of tags, one a word, or of entities in characters."""

    name, title, default_benchmark, architecture = "tags", "tagging", "tag", "ForTokenClassification"
    config_keys = "data.label_names data.tag_scheme data.span_* data.split_words"
    least_steps, most_rate_gain, reads_words = 500, 2.0, True
    usual_texts, usual_labels = tagged.TEXT_COLUMNS, tagged.LABEL_COLUMNS
    usual_ids = (*FinetuningTask.usual_ids, SENTENCE_ID)
    writers = dict.fromkeys([".conll"], _conll_file)

    def records(self, name: str, reading: Reading) -> Iterable[Record]:
        return tagged.tagged_records(name, reading, self.data, self.head.labels)

    def flattened(self, record: Record) -> Iterable[Record]:
        return (Record(record.place, fields) for fields in annotated_texts(record.fields))

    def key_for_unread(self, name: str, cells: Sequence[Any]) -> str:
        return "label_column" if tagged.holds_unread_spans(name, cells) else ""

    def outranks(self, cells: Sequence[Any], label_cells: Sequence[Any]) -> bool:
        return tagged.entities_outrank(cells, label_cells)

    def with_texts(self, plain: Example, cells: Sequence[Any], record: Record) -> Example:
        return tagged.with_text(plain, cells, record)

    def example(self, plain: Example, record: Record, label_column: str) -> Example:
        return tagged.with_marks(plain, record, label_column, self.data)

    def checked(self, examples: Examples) -> Examples:
        return tagged.checked_tags(examples, self.data)

    def head_for(self, examples: Examples, training: bool = True) -> Head:
        plain = _has_plain_tags(examples.rows)
        counts = collections.Counter(
            entity.label for example in examples.rows for entity in entities_in(example)
        )
        names = sorted(counts)
        if training:
            class_names.announce({name: counts[name] for name in names}, "tags" if plain else "entity types")
        has_outside = not plain or counts.total() < sum(len(example.word_W2) for example in examples.rows)
        tags = names if plain else [f"{place}-{name}" for name in names for place in "BI"]
        return examples.head(self.name, [OUTSIDE] * has_outside + tags)

    def _head_tags(self, plain: bool) -> tuple[Sequence[str], bool]:
        """The head's labels as `split_tag` reads them, and whether they are plain."""
        tags = self.head.labels if plain else in_prefix_form(self.head.labels)
        return tags, plain or is_plain(tags)

    def targets(self, examples: Sequence[Example]) -> Sequence[Any]:
        """Each example's entities. One of a type that the model lacks counts as missed."""
        gold = [entities_in(example) for example in examples]
        labels = {entity.label for entities in gold for entity in entities}
        tags, plain = self._head_tags(_has_plain_tags(examples) and not labels.isdisjoint(self.head.labels))
        known = {tag if plain else split_tag(tag)[1] for tag in tags} - {OUTSIDE}
        gold = [respelled(entities, sorted(known)) for entities in gold] if labels - known else gold
        if labels and not any(entity.label in known for entities in gold for entity in entities):
            raise InputError(
                f"{examples[0].place}: the data has {', '.join(sorted(labels)[:12])}, and the model has "
                f"{', '.join(sorted(known)[:12])}. Rename the tags, or check data.label_column."
            )
        return gold

    def features(self, examples: Examples, tokenizer: Tokenizer) -> FeatureSet:
        """Every piece of a word learns its tag. A feature's `passage` is the part that its window tags."""
        template, listed = tokenizer.template_for(self.model), examples.rows
        labels, plain = self._head_tags(self.data.tag_scheme == "plain")
        gold = self.targets(listed) if examples.label_column else None
        numbers = {tag: number for number, tag in enumerate(labels, 1)}
        encode = tokenizer.encode_with_offsets
        if self.data.split_words:
            encode = functools.partial(encode_by_words, tokenizer)
        features, begin = [], template.starts([0])[0]
        for index, example in enumerate(listed):
            ids, offset_L2 = encode(example.texts[0])
            tags = tags_of(gold[index], offset_L2, plain) if gold else [""] * len(ids)
            for start, first, last, stop in _windows(len(ids), self.data.length - template.markers(1)):
                row = template.lay_out([ids[start:stop]], tokenizer.special)
                target_L = np.zeros(len(row.token_L), np.int32)
                part = begin + first - start, begin + last - start
                target_L[slice(*part)] = [numbers.get(tag, 0) for tag in tags[first:last]]
                features.append(Feature(index, (row,), target_L, part, offset_L2[first:last]))
        return FeatureSet(listed, features, Cuts())

    def collator(self, features: Sequence[Feature]) -> Collate:
        return _collate

    @property
    def network(self) -> TokenModel:
        return TokenModel(self.model, self.vocab_size, self.head.outputs, self.compute)

    def init_params(self, key: Array) -> Params:
        return init_network(self.network, key, sample_rows(), Dropout.off())

    def inherited_head(self, params: Params, trained: Head) -> Params:
        return reordered_classifier(params, trained, self.head)

    def forward(self, params: Params, batch: TagBatch, noise: Noise | None, predicting: bool) -> ByRow:
        logits_BLC = apply_network(
            self.network, params, *rows_and_dropout(batch.tokens, noise, self.model.dropout)
        )
        losses = {"label_loss": cross_entropy(logits_BLC, jnp.asarray(batch.tag_BL) - 1).sum(axis=1)}
        if not predicting:
            return losses
        return losses | {
            "tag": logits_BLC.argmax(axis=2),
            "probability": jax.nn.softmax(logits_BLC).max(axis=2),
        }

    def row_weights(self, batch: TagBatch) -> Array:
        return jnp.sum(batch.tag_BL > 0, axis=1, dtype=jnp.float32)

    def predictions(self, encoded: FeatureSet, outputs: Outputs) -> list[Prediction]:
        by_example = itertools.groupby(
            zip(encoded.features, outputs, strict=True), lambda pair: pair[0].example
        )
        labels, plain = self._head_tags(self.data.tag_scheme == "plain")
        examples = (
            list(map(_with_symbols_apart, encoded.examples)) if self.data.split_words else encoded.examples
        )
        return [
            self._prediction(examples[index], list(windows), labels, plain) for index, windows in by_example
        ]

    @staticmethod
    def _prediction(
        example: Example, windows: Sequence[tuple[Feature, Any]], labels: Sequence[str], plain: bool
    ) -> Prediction:
        """A word has the tag of its first piece."""
        tag_L, probability_L = (
            np.concatenate([output[name][slice(*feature.passage)] for feature, output in windows])
            for name in ("tag", "probability")
        )
        offset_L2 = np.concatenate([np.reshape(feature.offset_L2, (-1, 2)) for feature, _ in windows])  # type: ignore[arg-type]
        piece_W = offset_L2[:, 1].searchsorted(example.word_W2[:, 0], "right")
        tags, scores = [OUTSIDE] * len(piece_W), np.zeros(len(piece_W))
        for word, piece in enumerate(piece_W.tolist()):
            if (
                piece < len(tag_L) and offset_L2[piece, 0] < example.word_W2[word, 1]
            ):  # or the tokenizer drops it
                tags[word], scores[word] = labels[tag_L[piece]], probability_L[piece]
                place, label = split_tag(tags[word])
                if place and not plain and word and offset_L2[piece, 0] < example.word_W2[word - 1, 1]:
                    tags[word] = f"I-{label}"  # one piece holds both words
        in_words = entities_of(tags, plain)
        entities = in_characters(in_words, example.word_W2)
        listed = [
            entity._asdict()
            | {"text": example.texts[0][entity.start : entity.end], "score": float(scores[a:b].mean())}
            for entity, (a, b, _) in zip(entities, in_words, strict=True)
        ]
        return {"id": example.id, "entities": listed, "tags": tags_of(entities, example.word_W2, plain)} | (
            {} if example.has_words else {"words": example.word_texts}
        )

    def raw_scores(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scores:
        gold, plain = [entities_in(example) for example in examples], _has_plain_tags(examples)
        predicted = [
            [Entity(e["start"], e["end"], e["label"]) for e in record["entities"]] for record in predictions
        ]
        types = sorted({entity.label for entities in gold for entity in entities})
        # Two plain tags may differ only in case, so those are respelled only if none matches.
        if not plain or not any(entity.label in types for entities in predicted for entity in entities):
            predicted = [respelled(entities, types) for entities in predicted]
        counts = metrics.LabelCounts.of(gold, predicted, operator.attrgetter("label"))
        right = sum(
            sum(map(operator.eq, *(tags_of(entities, example.word_W2, plain) for entities in both)))
            for example, *both in zip(examples, gold, predicted, strict=True)
        )
        accuracy = right / max(1, sum(len(example.word_W2) for example in examples))
        return counts.overall | {"accuracy": accuracy}, {"by_label": counts.by_label}

    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        predicted = map(entities_in, read_tagged_predictions(name, examples, self.data))
        return self.score(examples.rows, [_as_prediction(entities) for entities in predicted])

    def head_logits(self, params: Params, rows: Rows, hidden_BLD: Array | None) -> Array:
        return apply_network(self.network, params, rows, Dropout.off(), hidden_BLD)

    @property
    def agreement(self) -> Agreement:
        tags, plain = self._head_tags(self.data.tag_scheme == "plain")
        return same_tag(None if plain or OUTSIDE not in tags else tags.index(OUTSIDE))

    def frozen_scorer(self, train: Examples, dev: Examples) -> Callable[[FrozenEncoder], dict[str, Any]]:
        """Logistic regression on each word's mean state."""
        plain = is_plain(self.head.labels)

        def scores(encoder: FrozenEncoder) -> dict[str, Any]:
            def states(examples: Examples) -> list[np.ndarray]:
                texts = [example.texts[0] for example in examples.rows]
                return encoder.word_states(texts, [example.word_W2 for example in examples.rows])

            gold = zip(train.rows, self.targets(train.rows), strict=True)
            tags = [tag for example, entities in gold for tag in tags_of(entities, example.word_W2, plain)]
            classify = fit_logistic(np.concatenate(states(train)), tags)
            predicted = (
                in_characters(entities_of(classify(state_WD), plain), example.word_W2)
                for example, state_WD in zip(dev.rows, states(dev), strict=True)
            )
            return self.score(dev.rows, [_as_prediction(entities) for entities in predicted])

        return scores

    @staticmethod
    def transformers_config(head: Head) -> dict[str, Any]:
        return labels_config(head.labels)

    @classmethod
    def released_head(cls, params: Params, config: Mapping[str, Any]) -> Head | None:
        is_one = cls.architecture in str(config.get("architectures")) and "classifier" in params
        return Head(cls.name, head_labels(params, config)) if is_one else None


def _collate(features: Sequence[Feature | None], length: int) -> TagBatch:
    return TagBatch(
        padded_tokens([feature.rows if feature else () for feature in features], 1, length),
        padded_vectors([feature.target if feature else () for feature in features], length, np.int32),
    )


def _as_prediction(entities: Iterable[Entity]) -> Prediction:
    return {"entities": [entity._asdict() for entity in entities]}


def _with_symbols_apart(example: Example) -> Example:
    """An emoji that touches a name has pieces of its own, and so a tag of its own."""
    text = example.texts[0]
    is_raw = not (example.has_words or text.isascii()) and np.array_equal(example.word_W2, words_of(text))
    return example._replace(word_W2=words_of(text, splits_symbols=True)) if is_raw else example


def _has_plain_tags(examples: Sequence[Example]) -> bool:
    return any(isinstance(example.label, PlainTags) for example in examples)


def _windows(tokens: int, room: int) -> Iterator[tuple[int, int, int, int]]:
    """A window's start, the part that it tags, and its stop. That part has context on both sides."""
    margin, first = room // 8, 0
    while True:
        start = max(0, min(first - margin, tokens - room))
        stop = min(start + room, tokens)
        last = stop if stop == tokens else stop - margin
        yield start, first, last, stop
        if (first := last) == tokens:
            return
