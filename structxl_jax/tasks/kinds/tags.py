"""A tag for each word, and the entities that the tags mark."""

import collections
import functools
import itertools
import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from structxl_jax.config.schema import FinetuneConfig
from structxl_jax.data.labelled import class_names
from structxl_jax.data.labelled.batches import Collate, LabelledBatch, collate
from structxl_jax.data.labelled.conll import conll_text
from structxl_jax.data.labelled.entities import (
    OUTSIDE,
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
from structxl_jax.data.labelled.tag_predictions import read_tagged_predictions
from structxl_jax.data.labelled.tag_schemes import in_prefix_form
from structxl_jax.data.labelled.tagged import TaggedTexts
from structxl_jax.errors import InputError
from structxl_jax.models.finetuning import TokenModel
from structxl_jax.tasks import metrics
from structxl_jax.tasks.finetuning import ByRow, FinetuningTask, cross_entropy
from structxl_jax.tasks.kinds import kind
from structxl_jax.tasks.kinds.kind import Found, Kind, Scores
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.text.word_by_word import encode_by_words


class TagsTask(FinetuningTask):
    """A target has each position's tag, counted from 1, and 0 where there is nothing to learn."""

    @property
    def _model(self) -> TokenModel:
        return TokenModel(self.config.model, self.vocab_size, self.head.outputs, self.compute)

    def _row_weights(self, batch: LabelledBatch) -> Array:
        return jnp.sum(batch.target_BT > 0, axis=1, dtype=jnp.float32)

    def _losses(self, outputs: Array, batch: LabelledBatch) -> ByRow:
        return {"label_loss": cross_entropy(outputs, jnp.asarray(batch.target_BT) - 1).sum(axis=1)}

    def _findings(self, outputs: Array, batch: LabelledBatch) -> ByRow:
        return {"tag": outputs.argmax(axis=2), "probability": jax.nn.softmax(outputs).max(axis=2)}


def _conll_file(rows: Sequence[Example], predictions: Sequence[Prediction]) -> str:
    pairs = zip(rows, predictions, strict=True)
    return conll_text((own.get("words", row.word_texts), own["tags"]) for row, own in pairs)


class Tags(TaggedTexts, Kind):
    name, task, usual_task, architecture = "tags", TagsTask, "tag", "ForTokenClassification"
    writers = dict.fromkeys([".conll"], _conll_file)

    def head_for(self, examples: Examples, target: str, training: bool = True) -> Head:
        plain = _has_plain_tags(examples.rows)
        counts = collections.Counter(entity.label for row in examples.rows for entity in entities_in(row))
        names = sorted(counts)
        if training:
            class_names.announce({name: counts[name] for name in names}, "tags" if plain else "entity types")
        has_outside = not plain or counts.total() < sum(len(row.word_W2) for row in examples.rows)
        tags = names if plain else [f"{place}-{name}" for name in names for place in "BI"]
        return examples.head(self.name, [OUTSIDE] * has_outside + tags)

    @property
    def known_tags(self) -> Collection[str]:
        return self.head.labels

    def _head_tags(self, plain: bool) -> tuple[Sequence[str], bool]:
        """The head's labels as `split_tag` reads them, and whether they are plain."""
        tags = self.head.labels if plain else in_prefix_form(self.head.labels)
        return tags, plain or is_plain(tags)

    def targets(self, rows: Sequence[Example]) -> Sequence[Any]:
        """An entity of a type that the model lacks is one that it misses."""
        gold = [entities_in(row) for row in rows]
        labels = {entity.label for own in gold for entity in own}
        tags, plain = self._head_tags(_has_plain_tags(rows) and not labels.isdisjoint(self.head.labels))
        known = {tag if plain else split_tag(tag)[1] for tag in tags} - {OUTSIDE}
        gold = [respelled(own, sorted(known)) for own in gold] if labels - known else gold
        if labels and not any(entity.label in known for own in gold for entity in own):
            raise InputError(
                f"{rows[0].place}: the data has {', '.join(sorted(labels)[:12])}, and the model has "
                f"{', '.join(sorted(known)[:12])}. Rename the tags, or check data.label_column."
            )
        return gold

    def features(self, examples: Examples, tokenizer: Tokenizer, config: FinetuneConfig) -> FeatureSet:
        """Every piece of a word learns its tag. `passage` is the part of a window that it answers for."""
        template, rows = tokenizer.template_for(config.model), examples.rows
        labels, plain = self._head_tags(config.data.tag_scheme == "plain")
        gold = self.targets(rows) if examples.label_column else None
        numbers = {tag: number for number, tag in enumerate(labels, 1)}
        encode = tokenizer.encode_with_offsets
        if config.data.split_words:
            encode = functools.partial(encode_by_words, tokenizer)
        features, begin = [], template.starts([0])[0]
        for index, example in enumerate(rows):
            ids, offset_L2 = encode(example.texts[0])
            tags = tags_of(gold[index], offset_L2, plain) if gold else [""] * len(ids)
            for start, first, last, stop in _windows(len(ids), config.data.length - template.markers(1)):
                row = template.lay_out([ids[start:stop]], tokenizer.special)
                target_L = np.zeros(len(row.token_L), np.int32)
                own = begin + first - start, begin + last - start
                target_L[slice(*own)] = [numbers.get(tag, 0) for tag in tags[first:last]]
                features.append(Feature(index, (row,), target_L, own, offset_L2[first:last]))
        return FeatureSet(rows, features, Cuts())

    def collator(self, features: Sequence[Feature]) -> Collate:
        return lambda own, length: collate(1, length, own, length)

    def predictions(self, encoded: FeatureSet, found: Found, config: FinetuneConfig) -> list[Prediction]:
        windows = itertools.groupby(zip(encoded.features, found, strict=True), lambda own: own[0].example)
        labels, plain = self._head_tags(config.data.tag_scheme == "plain")
        rows = list(map(_with_symbols_apart, encoded.rows)) if config.data.split_words else encoded.rows
        return [self._prediction(rows[number], list(own), labels, plain) for number, own in windows]

    @staticmethod
    def _prediction(
        row: Example, windows: Sequence[tuple[Feature, Any]], labels: Sequence[str], plain: bool
    ) -> Prediction:
        """A word has the tag of its first piece."""
        tag_L, probability_L = (
            np.concatenate([found[name][slice(*feature.passage)] for feature, found in windows])
            for name in ("tag", "probability")
        )
        offset_L2 = np.concatenate([np.reshape(feature.offset_L2, (-1, 2)) for feature, _ in windows])  # type: ignore[arg-type]
        piece_W = offset_L2[:, 1].searchsorted(row.word_W2[:, 0], "right")
        tags, scores = [OUTSIDE] * len(piece_W), np.zeros(len(piece_W))
        for word, piece in enumerate(piece_W.tolist()):
            if piece < len(tag_L) and offset_L2[piece, 0] < row.word_W2[word, 1]:  # or the tokenizer drops it
                tags[word], scores[word] = labels[tag_L[piece]], probability_L[piece]
                place, label = split_tag(tags[word])
                if place and not plain and word and offset_L2[piece, 0] < row.word_W2[word - 1, 1]:
                    tags[word] = f"I-{label}"  # one piece holds both words
        in_words = entities_of(tags, plain)
        entities = in_characters(in_words, row.word_W2)
        listed = [
            own._asdict() | {"text": row.texts[0][own.start : own.end], "score": float(scores[a:b].mean())}
            for own, (a, b, _) in zip(entities, in_words, strict=True)
        ]
        return {"id": row.id, "entities": listed, "tags": tags_of(entities, row.word_W2, plain)} | (
            {} if row.has_words else {"words": row.word_texts}
        )

    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        said = map(entities_in, read_tagged_predictions(name, examples, self))
        return self.score(examples.rows, [{"entities": [entity._asdict() for entity in own]} for own in said])

    def measure(self, rows: Sequence[Example], predictions: Sequence[Prediction]) -> Scores:
        gold, plain = [entities_in(row) for row in rows], _has_plain_tags(rows)
        said = [[Entity(e["start"], e["end"], e["label"]) for e in own["entities"]] for own in predictions]
        types = sorted({entity.label for own in gold for entity in own})
        if not plain or not any(entity.label in types for own in said for entity in own):
            said = [respelled(own, types) for own in said]  # Two plain tags may differ only in case.
        counts = metrics.LabelCounts.of(gold, said, operator.attrgetter("label"))
        right = sum(
            sum(map(operator.eq, *(tags_of(entities, row.word_W2, plain) for entities in both)))
            for row, *both in zip(rows, gold, said, strict=True)
        )
        accuracy = right / max(1, sum(len(row.word_W2) for row in rows))
        return counts.overall | {"accuracy": accuracy}, {"by_label": counts.by_label}

    def inherited(self, params: Mapping[str, Any], trained: Head) -> Mapping[str, Any]:
        return kind.reordered(params, trained, self.head)

    @staticmethod
    def transformers_config(head: Head) -> dict[str, Any]:
        return kind.labels_config(head.labels)

    @classmethod
    def released_head(cls, params: Mapping[str, Any], config: Mapping[str, Any]) -> Head | None:
        is_one = cls.architecture in str(config.get("architectures")) and "classifier" in params
        return Head(cls.name, kind.released_labels(params, config)) if is_one else None


def _with_symbols_apart(row: Example) -> Example:
    """An emoji that touches a name has pieces of its own, and so a tag of its own."""
    text = row.texts[0]
    is_raw = not (row.has_words or text.isascii()) and np.array_equal(row.word_W2, words_of(text))
    return row._replace(word_W2=words_of(text, splits_symbols=True)) if is_raw else row


def _has_plain_tags(rows: Sequence[Example]) -> bool:
    return any(isinstance(row.label, PlainTags) for row in rows)


def _windows(tokens: int, room: int) -> Iterator[tuple[int, int, int, int]]:
    """A window's start, the part that it answers for, and its stop. That part has context on both sides."""
    margin, first = room // 8, 0
    while True:
        start = max(0, min(first - margin, tokens - room))
        stop = min(start + room, tokens)
        last = stop if stop == tokens else stop - margin
        yield start, first, last, stop
        if (first := last) == tokens:
            return
