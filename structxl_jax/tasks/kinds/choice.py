"""One of a question's options, each of which is read with the passage."""

import re
import string
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import jax.numpy as jnp
from jax import Array

from structxl_jax.data.labelled.batches import LabelledBatch
from structxl_jax.data.labelled.examples import Example, Head
from structxl_jax.data.labelled.records import Record
from structxl_jax.data.labelled.schema import ABOUT_A_PASSAGE, as_text, field
from structxl_jax.errors import InputError
from structxl_jax.files.names import find_name
from structxl_jax.models.functional import MASKED
from structxl_jax.tasks.finetuning import ByRow, SequenceTask
from structxl_jax.tasks.kinds.classes import OneOfSeveral
from structxl_jax.tasks.kinds.kind import classifier_outputs


class ChoiceTask(SequenceTask):
    def _findings(self, outputs: Array, batch: LabelledBatch) -> ByRow:
        return {"logits": jnp.where(batch.length_BC > 0, outputs.reshape(batch.length_BC.shape), MASKED)}


class Choice(OneOfSeveral):
    name, task, usual_task, architecture = "choice", ChoiceTask, "race", "ForMultipleChoice"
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
        own = super().example(plain, record, label_column)
        level = next((level for level in ("middle", "high") if str(own.id).startswith(level)), "")
        return own._replace(texts=(*own.texts, *(as_text(option, record) for option in options)), group=level)

    def names(self, example: Example) -> Sequence[str]:
        return string.ascii_uppercase[: len(example.texts) - 2]

    def targets(self, rows: Sequence[Example]) -> Sequence[Any]:
        return [_option_of(row, self.names(row)) for row in rows]

    def texts(self, example: Example) -> Sequence[Sequence[str]]:
        """An option fills the question's gap, or follows the question."""
        passage, question, *options = example.texts
        before, *after = re.split("_+", question, maxsplit=1)
        return [(passage, before + own + after[0] if after else f"{question} {own}") for own in options]

    @classmethod
    def released_head(cls, params: Mapping[str, Any], config: Mapping[str, Any]) -> Head | None:
        is_named = cls.architecture in str(config.get("architectures"))
        return Head(cls.name) if is_named and classifier_outputs(params) == 1 else None


def _option_of(row: Example, letters: Sequence[str]) -> int:
    for index, letter in enumerate(letters):
        if row.label.upper() in (letter, str(index)):
            return index
    raise InputError(f'{row.place}: the answer is "{row.label:.40}". Give a letter from A to {letters[-1]}.')
