"""One of a question's options, each of which is read with the passage."""

import re
import string
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from jax import Array

from structxl_jax.data.labelled.examples import Example, Examples, Head, Prediction
from structxl_jax.data.labelled.features import FeatureSet
from structxl_jax.data.labelled.prediction_files import read_predicted_labels
from structxl_jax.data.labelled.records import Record
from structxl_jax.data.labelled.schema import ABOUT_A_PASSAGE, as_text, field
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name
from structxl_jax.tasks.base import Outputs, Scores, cross_entropy
from structxl_jax.tasks.class_files import score_labels
from structxl_jax.tasks.classes import commonest, most_probable, with_predicted_labels
from structxl_jax.tasks.sequence import SequenceTask, classifier_outputs
from structxl_jax.training.runs.health import guesses
from structxl_jax.training.runs.state import Params


class Choice(SequenceTask):
    """An example's texts are the passage, the question and the options. Its label is a letter."""

    name, title, default_benchmark, architecture = "choice", "multiple choice", "race", "ForMultipleChoice"
    usually_pairs = True
    config_keys = "data.long_text task.top"
    usual_texts, usual_labels, pair = ABOUT_A_PASSAGE, ("answer", "label"), "passage,question"

    def flattened(self, record: Record) -> Iterable[Record]:
        """RACE holds an article's questions in one record."""
        fields = record.fields
        if "questions" not in fields or "options" not in fields:
            yield record
            return
        name = as_text(fields.get("id") or fields.get("example_id") or PurePath(record.place).name, record)
        for index, question in enumerate(fields["questions"]):
            asked = {"id": f"{name}-{index}", "question": question, "options": fields["options"][index]}
            asked |= {"answer": fields["answers"][index]} if fields.get("answers") else {}
            yield Record(f"{record.place}, question {index + 1}", {"article": fields["article"], **asked})

    def example(self, plain: Example, record: Record, label_column: str) -> Example:
        options = field(record, find_name(["options", "choices"], list(record.fields)) or "options")
        if not isinstance(options, list | tuple) or not 2 <= len(options) <= 26:
            raise InputError(
                f"{record.place}: the options are {options!r:.40}. Give a list of 2 to 26 strings."
            )
        example = super().example(plain, record, label_column)
        level = next((level for level in ("middle", "high") if str(example.id).startswith(level)), "")
        texts = (*example.texts, *(as_text(option, record) for option in options))
        return example._replace(texts=texts, group=level)

    def targets(self, examples: Sequence[Example]) -> Sequence[Any]:
        return [_option_number(example) for example in examples]

    def texts(self, example: Example) -> Sequence[Sequence[str]]:
        """An option fills the question's gap, or follows the question."""
        passage, question, *options = example.texts
        before, *after = re.split("_+", question, maxsplit=1)
        return [
            (passage, before + option + after[0] if after else f"{question} {option}") for option in options
        ]

    def loss(self, logits_BC: Array, target_BT: Array) -> Array:
        return cross_entropy(logits_BC, target_BT[:, 0])

    def predictions(self, encoded: FeatureSet, outputs: Outputs) -> list[Prediction]:
        return [
            most_probable(example, output["logits"], _letters(example), self.config.top)
            for example, output in zip(encoded.examples, outputs, strict=True)
        ]

    def raw_scores(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scores:
        is_right = np.equal(
            self.targets(examples), self.targets(with_predicted_labels(examples, predictions))
        )
        groups = np.array([example.group for example in examples])
        levels = sorted(set(groups.tolist()) - {""})
        by_level = {f"{level}_accuracy": 100 * float(is_right[groups == level].mean()) for level in levels}
        return {"accuracy": is_right.mean()}, commonest(self.targets(examples)) | by_level

    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        return score_labels(self, examples, read_predicted_labels(name, examples, self.benchmark))

    def failure(self, scores: Mapping[str, Any]) -> str | None:
        return guesses(scores)

    @classmethod
    def released_head(cls, params: Params, config: Mapping[str, Any]) -> Head | None:
        is_named = cls.architecture in str(config.get("architectures"))
        return Head(cls.name) if is_named and classifier_outputs(params) == 1 else None


def _letters(example: Example) -> str:
    return string.ascii_uppercase[: len(example.texts) - 2]


def _option_number(example: Example) -> int:
    for index, letter in enumerate(letters := _letters(example)):
        if example.label.upper() in (letter, str(index)):
            return index
    raise InputError(
        f'{example.place}: the answer is "{example.label:.40}". Give a letter from A to {letters[-1]}.'
    )
