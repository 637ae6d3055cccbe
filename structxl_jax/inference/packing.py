"""Packs texts into rows for a CPU, on which a token of padding costs as much as any other."""

import bisect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from structxl_jax.config.schema import ModelConfig
from structxl_jax.inference.batching import CPU_TOKENS, Batcher, Planned, ladder_length
from structxl_jax.inference.windows import Window, pad_packed
from structxl_jax.models.pooling import EmbeddingModel, embed_packed
from structxl_jax.training.runs.state import Params

_LEAST_LENGTH = 128  # of a row, if there is that much text: a shorter one is hard to fill
_SHORTEST_TEXT = 4  # a row has a slot for each so many tokens
_FEW_BATCHES = 4  # below this, rows go one at a time, since the last batch would be much of the work
_COMPILE_COST = 2.6e9  # compiling a shape takes as long as so many tokens, over layers * width²
_ATTENTION_WIDTHS = 4.5  # in a row this many widths long, attention costs as much as all else


def embedded(
    batcher: Batcher, model: EmbeddingModel, params: Params, windows: Sequence[Window], first: int
) -> Iterator[tuple[Window, np.ndarray]]:
    """Each window with its vector, in no order. On an accelerator each has a row to itself."""
    lengths, packs = (
        [len(window.token_L) for window in windows],
        batcher.is_on_cpu and model.config.traits.packs,
    )
    indices, plan = (
        pack(lengths, model.config, batcher)
        if packs
        else ([[n] for n in range(len(windows))], batcher.plan(lengths))
    )
    rows = [[windows[index] for index in row] for row in indices]

    def collate(chosen: Sequence[Any], length: int) -> Any:
        return pad_packed(chosen, length, slots(length) if packs else 1, first)

    for row, vector_SD in batcher.run(embed_packed, model, params, rows, plan, collate):
        yield from zip(rows[row], vector_SD, strict=False)


def slots(length: int) -> int:
    """The most texts of a row."""
    return -(-length // _SHORTEST_TEXT)


def pack(
    lengths: Sequence[int], config: ModelConfig, batcher: Batcher
) -> tuple[list[list[int]], list[Planned]]:
    """The texts of each row, and the batches of those rows.

    A row takes the longest text that fits, until none does. Rows become shorter only once the present
    length has wasted as much as compiling another costs, so a short job has one shape.
    """
    waiting = sorted((length, -index) for index, length in enumerate(lengths))
    total, window = sum(lengths), max(batcher.window, _LEAST_LENGTH)
    length = ladder_length(max([*lengths, min(total, _LEAST_LENGTH)]), window)
    rows: list[list[int]] = []
    batches: list[Planned] = []
    wasted, batch_tokens = 0.0, CPU_TOKENS * batcher.devices

    def cost(tokens: int) -> float:
        return tokens * (1 + tokens / (_ATTENTION_WIDTHS * config.width))

    while waiting:
        tighter = _rounded_up(max(waiting[-1][0], _LEAST_LENGTH))
        foreseen = wasted + cost(length) - cost(tighter) * length / tighter  # in the next row's attention
        if tighter < length and foreseen * config.layers * config.width**2 > _COMPILE_COST * batcher.devices:
            length, wasted = tighter, 0.0
        count = batcher.whole_rows(
            max(1, batch_tokens // length) if total >= _FEW_BATCHES * batch_tokens else 1
        )
        first = len(rows)
        while waiting and len(rows) < first + count:
            rows.append(_filled_row(waiting, length))
            wasted += cost(length) - sum(cost(lengths[index]) for index in rows[-1])
        batches.append((list(range(first, len(rows))), count, length))
    return rows, batches


def _filled_row(waiting: list[tuple[int, int]], length: int) -> list[int]:
    row, room = list[int](), length
    while len(row) < slots(length) and (fitting := bisect.bisect_left(waiting, (room + 1,))):
        size, negated = waiting.pop(fitting - 1)
        row.append(-negated)
        room -= size
    return row


def _rounded_up(length: int) -> int:
    """To 128, 160, 192, 224, 256, 320, ..."""
    step = 1 << (length - 1).bit_length() - 3
    return -(-length // step) * step
