"""The lengths that a training set needs, in the place of those that a config leaves at 0."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from structxl_jax.config.schema import FinetuneConfig, LabelledDataConfig, TaskConfig
from structxl_jax.data.labelled.examples import Examples
from structxl_jax.tasks.kinds.kind import Kind
from structxl_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

# Batches are padded only as their texts need, so this much costs nothing, and later texts may be longer.
_LEAST_LENGTH = 512
_SAMPLED_EXAMPLES = 1000
_CHARACTERS_A_TOKEN = 16  # far more than usual: the rest of a text would not change the answer


def with_lengths(config: FinetuneConfig, length: int, answer: int = 0, question: int = 0) -> FinetuneConfig:
    """Answers and questions get at least BERT's limits."""
    task, data = config.task, config.data
    answer = task.max_answer_tokens or max(answer, TaskConfig.max_answer_tokens)
    question = data.question_length or max(question, LabelledDataConfig.question_length)
    data = replace(data, length=data.length or length, question_length=question)
    return replace(config, task=replace(task, max_answer_tokens=answer), data=data)


def fitted_to_data(
    config: FinetuneConfig, trained_length: int, kind: Kind, tokenizer: Tokenizer, train: Examples
) -> FinetuneConfig:
    rows = train.rows[:: -(-len(train.rows) // _SAMPLED_EXAMPLES)]
    markers, limit = tokenizer.template_for(config.model).markers, trained_length * _CHARACTERS_A_TOKEN

    def tokens(texts: Sequence[str]) -> int:
        return sum(map(len, tokenizer.encode([text[:limit] for text in texts])))

    length, answer, question = trained_length, 0, 0
    if not config.data.length and length > _LEAST_LENGTH:
        # Not all: a few outliers are cheaper in windows.
        need = _enough_for(95, (tokens(own) + markers(len(own)) for row in rows for own in kind.texts(row)))
        length = min(length, max(_LEAST_LENGTH, 1 << (need - 1).bit_length()))
    if not config.task.max_answer_tokens:
        answer = _enough_for(99, (tokens([own.text]) for row in rows for own in row.label[:1]))
    if not config.data.question_length:
        question = _enough_for(100, (tokens(row.texts[1:]) for row in rows))
    if not config.data.length:
        logger.info("The model reads up to %s tokens at once (data.length).", f"{length:,}")
    return with_lengths(config, length, answer, question)


def _enough_for(percent: int, sizes: Iterable[int]) -> int:
    return int(np.percentile(list(sizes) or [0], percent, method="lower"))
