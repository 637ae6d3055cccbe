"""Unlabelled texts for a given model: what its task is, and how that reads a user's files."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from structxl_jax.config.schema import UnlabelledDataConfig
from structxl_jax.data.labelled.examples import Example
from structxl_jax.data.labelled.reader import read_blocks
from structxl_jax.data.unlabelled import Texts, read_texts
from structxl_jax.errors import InputError
from structxl_jax.inference.configs import tuned_config
from structxl_jax.interop.model import LoadedModel
from structxl_jax.interop.task_heads import trained_head
from structxl_jax.tasks.base import FinetuningTask
from structxl_jax.tasks.registry import task_for

_EXAMPLES_AT_A_TIME = 1024


def predicting_task(model: LoadedModel) -> FinetuningTask | None:
    """None for a model whose job is vectors or hidden tokens."""
    if not (head := trained_head(model)):
        return None
    config = tuned_config(model, {})
    task = task_for(config.task, head, config.data)
    return task.for_model(config, model.vocab_size, model.embedder, "cpu") if task.has_head else None


def reads_pairs(model: LoadedModel, data: UnlabelledDataConfig) -> bool:
    """A released classifier does not say, so it reads pairs if two columns are named."""
    if not (task := predicting_task(model)):
        return False
    if columns := task.head.text_columns:
        return len(columns) > 1
    is_cross_encoder = task.predicts_one_number and bool(model.score_activation)
    return task.usually_pairs or is_cross_encoder or data.text_columns.count(",") == 1


def texts_for(model: LoadedModel, names: Sequence[str], data: UnlabelledDataConfig) -> Iterator[Texts]:
    """A file that `predict` takes is read as it reads it, and any other as `embed` does."""
    if not (task := predicting_task(model)):
        return read_texts(names, data, model.tokenizer)

    def as_predicted(name: str, keys: dict[str, Any]) -> Iterator[Example] | None:
        reading = {key: value for key, value in keys.items() if key not in ("length", "buckets")}
        finder = task.column_finder(dataclasses.replace(task.data, **reading))
        blocks = read_blocks(name, finder, False, _EXAMPLES_AT_A_TIME)
        try:
            first = next(blocks)
        except InputError:
            if task.reads_words and not task.usually_pairs:  # its columns of tags would pass for texts
                raise
            return None
        return (example for block in itertools.chain([first], blocks) for example in block.rows)

    return read_texts(names, data, model.tokenizer, as_predicted)
