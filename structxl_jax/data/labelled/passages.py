"""Slides windows over a question's passage."""

from collections.abc import Iterator, Sequence

import numpy as np

from structxl_jax.config.schema import FinetuneConfig
from structxl_jax.data.labelled.benchmarks import benchmark_named
from structxl_jax.data.labelled.examples import Example
from structxl_jax.data.labelled.features import Cuts, Feature
from structxl_jax.errors import InputError
from structxl_jax.text.tokenizer import Tokenizer


def span_features(
    examples: Sequence[Example], tokenizer: Tokenizer, config: FinetuneConfig
) -> tuple[list[Feature], Cuts]:
    """No passage is cut, only a long question. A window without the whole answer points at CLS."""
    data, template = config.data, tokenizer.template_for(config.model)
    passage_first, room = template.cls_last or config.conditional_end, data.length - template.markers(2)
    features, cuts, passage = [], Cuts(), None
    for index, example in enumerate(examples):
        if example.texts[0] != passage:
            passage = example.texts[0]
            ids, offset_L2 = tokenizer.encode_with_offsets(passage)
        whole = tokenizer.encode_with_offsets(example.texts[1])[0]
        question = whole[: min(data.question_length, room // 2)]
        cuts.add(len(ids) + len(whole), len(ids) + len(question))
        answer = _answer_tokens(example, offset_L2, config) if example.label is not None else None
        begin = template.starts([len(question), 0])[0 if passage_first else 1]
        for start, stop in _windows(len(ids), room - len(question), data.stride):
            parts = [ids[start:stop], question]
            row = template.lay_out(parts if passage_first else parts[::-1], tokenizer.special)
            first = last = template.pooled_position(len(row.token_L))
            if answer and start <= answer[0] and answer[1] < stop:
                first, last = (begin + token - start for token in answer)
            place = (begin, begin + stop - start)
            features.append(Feature(index, (row,), (first, last), place, offset_L2[start:stop]))
    return features, cuts


def _windows(tokens: int, room: int, stride: int) -> Iterator[tuple[int, int]]:
    # Never further than half a window, so that an answer near one window's edge is whole in the next.
    step = max(1, min(stride, room // 2))
    for start in range(0, max(tokens - room, 0) + step, step):
        yield start, min(start + room, tokens)


def _answer_tokens(example: Example, offset_L2: np.ndarray, config: FinetuneConfig) -> tuple[int, int] | None:
    if not example.label:
        if benchmark_named(config.task.name).unanswerable:
            return None
        raise InputError(
            f"{example.place}: the question has no answer. Use --config squad:v2.0 for such sets."
        )
    text, start = example.label[0]
    if start < 0:
        raise InputError(f'{example.place}: the answer "{text:.60}" is not in the passage. Copy it exactly.')
    inside = np.flatnonzero((offset_L2[:, 1] > start) & (offset_L2[:, 0] < start + len(text)))
    return (int(inside[0]), int(inside[-1])) if len(inside) else None
