"""An answer that is a span of the question's passage, as in SQuAD."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from structxl_jax.data.labelled.batches import Collate, Tokens, padded_tokens, padded_vectors
from structxl_jax.data.labelled.examples import Answer, Example, Examples, Head, Prediction
from structxl_jax.data.labelled.features import Cuts, Feature, FeatureSet
from structxl_jax.data.labelled.prediction_files import read_predictions
from structxl_jax.data.labelled.records import Record
from structxl_jax.data.labelled.schema import ABOUT_A_PASSAGE, as_text, field
from structxl_jax.data.labelled.writers import json_text
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.finetuning import SpanModel, SpanScores
from structxl_jax.models.functional import take_positions
from structxl_jax.models.streams import Rows
from structxl_jax.tasks import metrics
from structxl_jax.tasks.agreement import SAME_START, Agreement
from structxl_jax.tasks.base import (
    ByRow,
    FinetuningTask,
    Outputs,
    Scores,
    apply_network,
    cross_entropy,
    init_network,
    rows_and_dropout,
    sample_rows,
)
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.training.runs.state import Params
from structxl_jax.training.task import Noise

_INDEPENDENT_BEAM = 20  # BERT's. With its head, more starts cost nothing.
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")  # kana and Han characters


class SpanBatch(NamedTuple):
    tokens: Tokens
    passage_B2: np.ndarray  # where the passage starts and stops
    answer_B2: np.ndarray  # the answer's first and last token; CLS in a window without it
    weight_B: np.ndarray  # 0 in rows that only fill the batch


@jax.tree_util.register_static
class _Beam(int):
    """How many starts are tried. It decides shapes, so `jit` must not trace it."""


def _squad_file(examples: Sequence[Example], predictions: Sequence[Prediction]) -> str:
    answers = {str(record["id"]): record["prediction"] for record in predictions}
    return json_text(answers if len(answers) == len(predictions) else predictions)


class Span(FinetuningTask):
    """An example's texts are the passage and the question. Its label is a tuple of answers."""

    name, title, default_benchmark = "span", "squad", "squad:v1.1"
    config_keys = "task.span_head task.max_answer_tokens task.beam data.stride data.question_length"
    usual_texts, usual_labels, pair = ABOUT_A_PASSAGE, ("answers", "answer"), "passage,question"
    reads_words = usually_pairs = True
    ends_in_logits = False
    writers = dict.fromkeys([".json"], _squad_file)
    advice_for_cuts = (
        "Only questions are cut. Raise data.question_length, and data.length to over twice that."
    )

    def flattened(self, record: Record) -> Iterable[Record]:
        """SQuAD holds an article's questions in one record."""
        if "paragraphs" not in record.fields:
            yield record
        for paragraph in record.fields.get("paragraphs", ()):
            for asked in paragraph["qas"]:
                place = f"{record.place}, question {asked['id']}"
                yield Record(place, {"context": paragraph["context"], **asked})

    def example(self, plain: Example, record: Record, label_column: str) -> Example:
        """No text is stripped: an answer's place is counted in the passage as it stands."""
        answers = _answers(field(record, label_column), plain.texts[0], record) if label_column else None
        return plain._replace(label=answers)

    def targets(self, examples: Sequence[Example]) -> Sequence[Any]:
        return [example.label for example in examples]  # only `features` can tell which tokens they are

    def features(self, examples: Examples, tokenizer: Tokenizer) -> FeatureSet:
        """Windows slide over the passage, so none of it is cut."""
        data, template = self.data, tokenizer.template_for(self.model)
        passage_first, room = template.cls_last or self.has_conditional_end, data.length - template.markers(2)
        features, cuts, passage = [], Cuts(), None
        for index, example in enumerate(examples.rows):
            if example.texts[0] != passage:
                passage = example.texts[0]
                ids, offset_L2 = tokenizer.encode_with_offsets(passage)
            whole = tokenizer.encode_with_offsets(example.texts[1])[0]
            question = whole[: min(data.question_length, room // 2)]
            cuts.add(len(ids) + len(whole), len(ids) + len(question))
            answer = self._answer_tokens(example, offset_L2) if example.label is not None else None
            begin = template.starts([len(question), 0])[0 if passage_first else 1]
            for start, stop in _windows(len(ids), room - len(question), data.stride):
                parts = [ids[start:stop], question]
                row = template.lay_out(parts if passage_first else parts[::-1], tokenizer.special)
                first = last = template.pooled_position(len(row.token_L))
                if answer and start <= answer[0] and answer[1] < stop:
                    first, last = (begin + token - start for token in answer)
                place = (begin, begin + stop - start)
                features.append(Feature(index, (row,), (first, last), place, offset_L2[start:stop]))
        return FeatureSet(examples.rows, features, cuts)

    def _answer_tokens(self, example: Example, offset_L2: np.ndarray) -> tuple[int, int] | None:
        if not example.label:
            if self.benchmark.unanswerable:
                return None
            raise InputError(
                f"{example.place}: the question has no answer. Use --config squad:v2.0 for such sets."
            )
        text, start = example.label[0]
        if start < 0:
            raise InputError(
                f'{example.place}: the answer "{text:.60}" is not in the passage. Copy it exactly.'
            )
        inside = np.flatnonzero((offset_L2[:, 1] > start) & (offset_L2[:, 0] < start + len(text)))
        return (int(inside[0]), int(inside[-1])) if len(inside) else None

    def collator(self, features: Sequence[Feature]) -> Collate:
        return _collate

    @property
    def has_conditional_end(self) -> bool:
        """Whether the head is XLNet's, whose end depends on the start, and not BERT's."""
        head = self.config.span_head
        return head == "conditional" or (head == "auto" and self.model.traits.pools_last)

    @property
    def network(self) -> SpanModel:
        return SpanModel(self.model, self.vocab_size, self.has_conditional_end, self.compute)

    def init_params(self, key: Array) -> Params:
        rows = sample_rows()
        return init_network(
            self.network, key, rows, rows.present_BL, rows.token_BL[:, 0], _Beam(0), Dropout.off()
        )

    @property
    def loss_coefficients(self) -> dict[str, float]:
        return {"span_loss": 1.0} | ({"answerability_loss": 0.5} if self.has_conditional_end else {})

    def forward(self, params: Params, batch: SpanBatch, noise: Noise | None, predicting: bool) -> ByRow:
        rows, dropout = rows_and_dropout(batch.tokens, noise, self.model.dropout)
        position_L, (start_B, end_B) = jnp.arange(rows.token_BL.shape[1]), jnp.asarray(batch.answer_B2).T
        in_passage_BL = (position_L >= batch.passage_B2[:, :1]) & (position_L < batch.passage_B2[:, 1:])
        beam = self.config.beam if self.has_conditional_end else _INDEPENDENT_BEAM
        scores = apply_network(
            self.network, params, rows, in_passage_BL, start_B, _Beam(beam if predicting else 0), dropout
        )
        both_B = cross_entropy(scores.start_BL, start_B) + cross_entropy(scores.end_BKL[:, 0], end_B)
        losses = {"span_loss": both_B / 2}
        if self.has_conditional_end:
            has_none_B = (start_B < batch.passage_B2[:, 0]) | (start_B >= batch.passage_B2[:, 1])
            losses["answerability_loss"] = optax.sigmoid_binary_cross_entropy(scores.no_answer_B, has_none_B)
        return losses | self._best_span(scores, in_passage_BL) if predicting else losses

    def head_logits(self, params: Params, rows: Rows, hidden_BLD: Array | None) -> Array:
        """Of the start and the end. A conditional end is that of an answer that starts the row."""
        first_B = jnp.zeros(len(rows.token_BL), jnp.int32)
        scores = apply_network(
            self.network, params, rows, rows.present_BL, first_B, _Beam(0), Dropout.off(), hidden_BLD
        )
        both_BL2 = jnp.stack([scores.start_BL, scores.end_BKL[:, 0]], axis=2)
        return jnp.where(rows.present_BL[..., None], both_BL2, 0)

    @property
    def agreement(self) -> Agreement:
        return SAME_START

    def _best_span(self, scores: SpanScores, in_passage_BL: Array) -> ByRow:
        """Of each window: by the sum of its logits, or of XLNet's log probabilities."""
        start_BL, start_BK, end_BKL = scores.start_BL, scores.start_BK[:, 1:], scores.end_BKL[:, 1:]
        if self.has_conditional_end:
            start_BL, end_BKL = jax.nn.log_softmax(start_BL), jax.nn.log_softmax(end_BKL)
        length = start_BL.shape[1]
        reach_BKL = jnp.arange(length) - start_BK[..., None]
        is_span_BKL = (reach_BKL >= 0) & (reach_BKL < self.config.max_answer_tokens)
        is_span_BKL &= in_passage_BL[:, None] & take_positions(in_passage_BL, start_BK)[..., None]
        score_BKL = jnp.where(is_span_BKL, take_positions(start_BL, start_BK)[..., None] + end_BKL, -jnp.inf)
        flat = score_BKL.reshape(len(start_BL), -1)
        which_B, end_B = jnp.divmod(flat.argmax(axis=1), length)
        start_B = take_positions(start_BK, which_B[:, None])[:, 0]
        return {"start": start_B, "end": end_B, "score": flat.max(axis=1), "no_answer": scores.no_answer_B}

    def predictions(self, encoded: FeatureSet, outputs: Outputs) -> list[Prediction]:
        by_example = itertools.groupby(
            zip(encoded.features, outputs, strict=True), lambda pair: pair[0].example
        )
        return [self._best_answer(encoded.examples[index], list(windows)) for index, windows in by_example]

    def _best_answer(self, example: Example, windows: Sequence[tuple[Feature, Any]]) -> Prediction:
        feature, best = max(windows, key=lambda window: window[1]["score"])
        score = float(best["score"])
        start = end = 0
        if np.isfinite(score) and feature.offset_L2 is not None:  # an empty passage has no span
            start = int(feature.offset_L2[best["start"] - feature.passage[0], 0])
            end = int(feature.offset_L2[best["end"] - feature.passage[0], 1])
        else:
            score = 0.0
        span = example.texts[0][start:end].rstrip()
        record = {
            "id": example.id,
            "prediction": span,
            "start": start,
            "end": start + len(span),
            "score": score,
        }
        if not self.benchmark.unanswerable:
            return record
        # One window that holds the answer is enough. BERT's head weighs CLS against the best span.
        no_answer = float(min(output["no_answer"] for _, output in windows))
        no_answer -= 0 if self.has_conditional_end else score
        declined = {"prediction": ""} if no_answer > self.config.no_answer_threshold else {}
        return record | declined | {"span": span, "no_answer_score": no_answer}

    @property
    def threshold_key(self) -> str:
        return "no_answer_threshold" if self.benchmark.unanswerable else ""

    def threshold_scores(self, encoded: FeatureSet, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """F1. The config's threshold is among them, so that it stays unless another is better."""
        predictions, usual = self.predictions(encoded, outputs), self.config.no_answer_threshold
        threshold_T, f1_T = self._f1_by_threshold(encoded.examples, predictions)
        answered = np.unique([record["no_answer_score"] for record in predictions]).searchsorted(
            usual, "right"
        )
        return np.append(threshold_T, usual), np.append(f1_T, f1_T[answered])

    def raw_scores(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scores:
        exact_match, f1 = self._answer_scores(
            examples, [record["prediction"] for record in predictions]
        ).mean(axis=0)
        shares = {"exact_match": exact_match, "f1": f1}
        if not all("no_answer_score" in prediction for prediction in predictions):
            return shares, {}
        threshold_T, f1_T = self._f1_by_threshold(examples, predictions)
        return shares, {
            "best_f1": 100 * float(f1_T.max()),
            "best_threshold": float(threshold_T[f1_T.argmax()]),
        }

    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        records = read_predictions(name, examples, may_lack=True)
        predicted = (str(record.fields["prediction"] or "") if record.fields else None for record in records)
        return self.score(examples.rows, [{"prediction": answer} for answer in predicted])

    def _f1_by_threshold(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> tuple[np.ndarray, np.ndarray]:
        """From a threshold that declines every question to one that answers them all."""
        declined = self._answer_scores(examples, [""] * len(examples))[:, 1]
        gain = (
            self._answer_scores(examples, [prediction["span"] for prediction in predictions])[:, 1] - declined
        )
        scores, which = np.unique([p["no_answer_score"] for p in predictions], return_inverse=True)
        # Halfway between two scores, so that rounding on other devices does not cross it.
        edges = np.concatenate([scores[:1] - 2, scores, scores[-1:] + 2])
        gains = np.cumsum([0, *np.bincount(which, gain)])
        return (edges[:-1] + edges[1:]) / 2, (declined.sum() + gains) / len(examples)

    def _answer_scores(self, examples: Sequence[Example], predicted: Sequence[str]) -> np.ndarray:
        """Each answer's exact match and F1."""

        def of_one(example: Example, answer: str) -> tuple[float, float]:
            in_words = _with_spaces if _is_unspaced("".join(example.texts[1:])) else str
            gold = [in_words(known.text) for known in example.label]
            return metrics.answer_metrics(gold, in_words(answer), self.benchmark.unanswerable)

        return np.array([of_one(*pair) for pair in zip(examples, predicted, strict=True)])

    @classmethod
    def released_head(cls, params: Params, config: Mapping[str, Any]) -> Head | None:
        return Head(cls.name) if params.keys() & {"independent_span", "conditional_span"} else None


def _is_unspaced(question: str) -> bool:
    """Whether it is asked in Chinese or Japanese. An English one that quotes some is scored as SQuAD does."""
    return len(_UNSPACED.findall(question)) > len(_UNSPACED.sub(" ", question).split())


def _with_spaces(answer: str) -> str:
    """Each such character counts as a word, and punctuation as nothing, as in MLQA's scores."""
    bare = "".join(character for character in answer if not unicodedata.category(character).startswith("P"))
    return _UNSPACED.sub(r" \g<0> ", bare)


def _collate(features: Sequence[Feature | None], length: int) -> SpanBatch:
    return SpanBatch(
        padded_tokens([feature.rows if feature else () for feature in features], 1, length),
        padded_vectors([feature.passage if feature else () for feature in features], 2, np.int32),
        padded_vectors([feature.target if feature else () for feature in features], 2, np.int32),
        np.array([feature is not None for feature in features], np.float32),
    )


def _windows(tokens: int, room: int, stride: int) -> Iterator[tuple[int, int]]:
    # Never further than half a window, so that an answer near one window's edge is whole in the next.
    step = max(1, min(stride, room // 2))
    for start in range(0, max(tokens - room, 0) + step, step):
        yield start, min(start + room, tokens)


def _answers(value: Any, passage: str, record: Record) -> tuple[Answer, ...]:
    """From SQuAD's list of answers, TFDS's lists of their fields, or one answer's text."""
    given_start = record.fields.get(find_name(["answer_start"], list(record.fields))) or 0
    listed: Sequence[Any] = (
        value if isinstance(value, list) else [{"text": value, "answer_start": given_start}]
    )
    try:
        if isinstance(value, Mapping):
            starts = value.get("answer_start") or [0] * len(value["text"])
            listed = [{"text": t, "answer_start": s} for t, s in zip(value["text"], starts, strict=True)]
        given = [
            (a["text"], int(float(a.get("answer_start", 0)))) if isinstance(a, Mapping) else (a, 0)
            for a in listed
        ]
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f'{record.place}: unreadable answers. Give a list of {{"text": ..., "answer_start": ...}}.'
        ) from error
    return tuple(
        _located(text, start, passage) for raw, start in given if (text := as_text(raw, record)).strip()
    )


def _located(text: str, start: int, passage: str) -> Answer:
    """Annotation tools often count a character or two differently, so the nearest occurrence is taken."""
    found = (match.start() for match in re.finditer(f"(?={re.escape(text)})", passage))
    if start < 0 or not passage.startswith(text, start):
        start = min(found, key=lambda place: abs(place - start), default=-1)
    return Answer(text, start)
