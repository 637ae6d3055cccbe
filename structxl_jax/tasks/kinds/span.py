"""An answer that is a stretch of the question's passage."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from structxl_jax.config.schema import FinetuneConfig
from structxl_jax.data.labelled.batches import LabelledBatch
from structxl_jax.data.labelled.benchmarks import benchmark_named
from structxl_jax.data.labelled.examples import Answer, Example, Examples, Head, Prediction
from structxl_jax.data.labelled.features import Feature, FeatureSet
from structxl_jax.data.labelled.passages import span_features
from structxl_jax.data.labelled.prediction_files import read_predictions
from structxl_jax.data.labelled.records import Record
from structxl_jax.data.labelled.schema import ABOUT_A_PASSAGE, as_text, field
from structxl_jax.data.labelled.writers import json_text
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name
from structxl_jax.models.finetuning import SpanModel, SpanScores
from structxl_jax.models.functional import take_positions
from structxl_jax.tasks import metrics
from structxl_jax.tasks.finetuning import ByRow, FinetuningTask, cross_entropy
from structxl_jax.tasks.kinds.kind import Found, Kind, Scores
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.training.task import Noise

_INDEPENDENT_BEAM = 20  # BERT's; such starts cost nothing
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")  # kana and Han characters


class SpanTask(FinetuningTask):
    @property
    def loss_coefficients(self) -> dict[str, float]:
        return {"span_loss": 1.0} | ({"answerability_loss": 0.5} if self.config.conditional_end else {})

    @property
    def _model(self) -> SpanModel:
        return SpanModel(self.config.model, self.vocab_size, self.config.conditional_end, self.compute)

    def _inputs(self, batch: LabelledBatch, noise: Noise | None, predicting: bool) -> tuple[Any, ...]:
        rows, dropout = self._rows_and_dropout(batch, noise)
        beam = self.config.task.beam if self.config.conditional_end else _INDEPENDENT_BEAM
        gold_B = jnp.asarray(batch.target_BT[:, 0], jnp.int32)
        return rows, _in_passage(batch), gold_B, beam if predicting else 0, dropout

    def _losses(self, outputs: SpanScores, batch: LabelledBatch) -> ByRow:
        start_B, end_B = jnp.asarray(batch.target_BT).T
        both_B = cross_entropy(outputs.start_BL, start_B) + cross_entropy(outputs.end_BKL[:, 0], end_B)
        if not self.config.conditional_end:
            return {"span_loss": both_B / 2}
        has_none_B = (start_B < batch.passage_B2[:, 0]) | (start_B >= batch.passage_B2[:, 1])
        answerability_B = optax.sigmoid_binary_cross_entropy(outputs.no_answer_B, has_none_B)
        return {"span_loss": both_B / 2, "answerability_loss": answerability_B}

    def _findings(self, outputs: SpanScores, batch: LabelledBatch) -> ByRow:
        """The window's best span: by the sum of its logits, or of XLNet's log probabilities."""
        start_BL, start_BK, end_BKL = outputs.start_BL, outputs.start_BK[:, 1:], outputs.end_BKL[:, 1:]
        if self.config.conditional_end:
            start_BL, end_BKL = jax.nn.log_softmax(start_BL), jax.nn.log_softmax(end_BKL)
        in_passage_BL, length = _in_passage(batch), start_BL.shape[1]
        reach_BKL = jnp.arange(length) - start_BK[..., None]
        is_span_BKL = (reach_BKL >= 0) & (reach_BKL < self.config.task.max_answer_tokens)
        is_span_BKL &= in_passage_BL[:, None] & take_positions(in_passage_BL, start_BK)[..., None]
        score_BKL = jnp.where(is_span_BKL, take_positions(start_BL, start_BK)[..., None] + end_BKL, -jnp.inf)
        flat = score_BKL.reshape(len(start_BL), -1)
        which_B, end_B = jnp.divmod(flat.argmax(axis=1), length)
        start_B = take_positions(start_BK, which_B[:, None])[:, 0]
        return {"start": start_B, "end": end_B, "score": flat.max(axis=1), "no_answer": outputs.no_answer_B}


def _in_passage(batch: LabelledBatch) -> Array:
    place_L = jnp.arange(batch.token_BCL.shape[2])
    return (place_L >= batch.passage_B2[:, :1]) & (place_L < batch.passage_B2[:, 1:])


def _squad_file(rows: Sequence[Example], predictions: Sequence[Prediction]) -> str:
    answers = {str(record["id"]): record["prediction"] for record in predictions}
    return json_text(answers if len(answers) == len(predictions) else predictions)


class Span(Kind):
    name, task, usual_task = "span", SpanTask, "squad:v1.1"
    usual_texts, usual_labels, pair = ABOUT_A_PASSAGE, ("answers", "answer"), "passage,question"
    writers = dict.fromkeys([".json"], _squad_file)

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

    def targets(self, rows: Sequence[Example]) -> Sequence[Any]:
        return [row.label for row in rows]  # which tokens they are, only `features` can tell

    def features(self, examples: Examples, tokenizer: Tokenizer, config: FinetuneConfig) -> FeatureSet:
        return FeatureSet(examples.rows, *span_features(examples.rows, tokenizer, config))

    def cure_for_cuts(self, config: FinetuneConfig) -> str:
        return "Only questions are: raise data.question_length, and data.length to over twice that."

    def predictions(self, encoded: FeatureSet, found: Found, config: FinetuneConfig) -> list[Prediction]:
        windows = itertools.groupby(zip(encoded.features, found, strict=True), lambda own: own[0].example)
        return [_best_answer(encoded.rows[number], list(own), config) for number, own in windows]

    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        records = read_predictions(name, examples, may_lack=True)
        said = (str(own.fields["prediction"] or "") if own.fields else None for own in records)
        return self.score(examples.rows, [{"prediction": answer} for answer in said])

    def measure(self, rows: Sequence[Example], predictions: Sequence[Prediction]) -> Scores:
        exact_match, f1 = self._scored(rows, [own["prediction"] for own in predictions]).mean(axis=0)
        shares = {"exact_match": exact_match, "f1": f1}
        if not all("no_answer_score" in prediction for prediction in predictions):
            return shares, {}
        threshold_T, f1_T = self._f1_by_threshold(rows, predictions)
        return shares, {
            "best_f1": 100 * float(f1_T.max()),
            "best_threshold": float(threshold_T[f1_T.argmax()]),
        }

    @property
    def threshold_key(self) -> str:
        return "no_answer_threshold" if self.benchmark.unanswerable else ""

    def threshold_scores(
        self, encoded: FeatureSet, found: Found, config: FinetuneConfig
    ) -> tuple[np.ndarray, np.ndarray]:
        """F1, also at the threshold that the config has, which then stays unless another is better."""
        predictions, usual = self.predictions(encoded, found, config), config.task.no_answer_threshold
        threshold_T, f1_T = self._f1_by_threshold(encoded.rows, predictions)
        answered = np.unique([own["no_answer_score"] for own in predictions]).searchsorted(usual, "right")
        return np.append(threshold_T, usual), np.append(f1_T, f1_T[answered])

    def _f1_by_threshold(
        self, rows: Sequence[Example], predictions: Sequence[Prediction]
    ) -> tuple[np.ndarray, np.ndarray]:
        """From a threshold that declines every question to one that answers them all."""
        declined = self._scored(rows, [""] * len(rows))[:, 1]
        gain = self._scored(rows, [prediction["span"] for prediction in predictions])[:, 1] - declined
        scores, which = np.unique([p["no_answer_score"] for p in predictions], return_inverse=True)
        # Halfway between two scores, so that rounding on other devices does not cross it.
        edges = np.concatenate([scores[:1] - 2, scores, scores[-1:] + 2])
        gains = np.cumsum([0, *np.bincount(which, gain)])
        return (edges[:-1] + edges[1:]) / 2, (declined.sum() + gains) / len(rows)

    def _scored(self, rows: Sequence[Example], said: Sequence[str]) -> np.ndarray:
        """Each answer's exact match and F1."""

        def of_one(row: Example, answer: str) -> tuple[float, float]:
            in_words = _with_spaces if _is_unspaced("".join(row.texts[1:])) else str
            gold = [in_words(own.text) for own in row.label]
            return metrics.answer_metrics(gold, in_words(answer), self.benchmark.unanswerable)

        return np.array([of_one(*pair) for pair in zip(rows, said, strict=True)])

    @classmethod
    def released_head(cls, params: Mapping[str, Any], config: Mapping[str, Any]) -> Head | None:
        return Head(cls.name) if params.keys() & {"independent_span", "conditional_span"} else None


def _is_unspaced(question: str) -> bool:
    """Whether it is asked in Chinese or Japanese. An English one that quotes some is scored as SQuAD does."""
    return len(_UNSPACED.findall(question)) > len(_UNSPACED.sub(" ", question).split())


def _with_spaces(answer: str) -> str:
    """Each such character counts as a word, and punctuation as nothing, as in MLQA's scores."""
    bare = "".join(own for own in answer if not unicodedata.category(own).startswith("P"))
    return _UNSPACED.sub(r" \g<0> ", bare)


def _best_answer(
    example: Example, windows: Sequence[tuple[Feature, Any]], config: FinetuneConfig
) -> Prediction:
    feature, best = max(windows, key=lambda window: window[1]["score"])
    score = float(best["score"])
    start = end = 0
    if np.isfinite(score) and feature.offset_L2 is not None:  # an empty passage has no span
        start = int(feature.offset_L2[best["start"] - feature.passage[0], 0])
        end = int(feature.offset_L2[best["end"] - feature.passage[0], 1])
    else:
        score = 0.0
    span = example.texts[0][start:end].rstrip()
    record = {"id": example.id, "prediction": span, "start": start, "end": start + len(span), "score": score}
    if not benchmark_named(config.task.name).unanswerable:
        return record
    # One window that holds the answer is enough. BERT's head weighs CLS against the best span.
    no_answer = float(min(own["no_answer"] for _, own in windows)) - (0 if config.conditional_end else score)
    declined = {"prediction": ""} if no_answer > config.task.no_answer_threshold else {}
    return record | declined | {"span": span, "no_answer_score": no_answer}


def _answers(value: Any, passage: str, record: Record) -> tuple[Answer, ...]:
    """From SQuAD's list of answers, TFDS's lists of their fields, or one answer's text."""
    own_start = record.fields.get(find_name(["answer_start"], list(record.fields))) or 0
    listed: Sequence[Any] = value if isinstance(value, list) else [{"text": value, "answer_start": own_start}]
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
