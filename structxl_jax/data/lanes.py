"""Which window a row reads at a step: from a mixture of stores, or from a fixed held-out list."""

import logging
import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from structxl_jax.config import LAYOUT_TOKENS, DataConfig, HeldoutConfig
from structxl_jax.data.hashing import Draws, derive
from structxl_jax.data.order import Runs, RunShape, Window
from structxl_jax.data.store import TokenStore
from structxl_jax.errors import InputError

logger = logging.getLogger(__name__)

_WEIGHT_UNITS = 2**40  # weights are whole numbers, so that the choice of a store is exact at any step


class Source(NamedTuple):
    store: TokenStore
    weight: float


class Reading(NamedTuple):
    """What some rows read at one step."""

    windows: list[Window]
    draws: Draws
    counted_B: np.ndarray  # false for rows that only fill a batch


class Lanes(Protocol):
    def read(self, step: int, rows: np.ndarray) -> Reading: ...


def shares(sources: Sequence[Source]) -> list[float]:
    total = sum(source.weight for source in sources)
    return [source.weight / total for source in sources]


def log_frequencies(sources: Sequence[Source]) -> np.ndarray:
    """Of each piece among the training text's possible targets, with one added to every count."""
    mixed = np.zeros(sources[0].store.tokenizer.size)
    for source, share in zip(sources, shares(sources), strict=True):
        counts = np.where(source.store.tokenizer.is_special, 0, source.store.token_counts) + 1
        mixed += share * counts / counts.sum()
    return np.log(mixed).astype(np.float32)


class TrainingLanes:
    """Each row reads one run after another, and the mixture chooses the store for each run."""

    def __init__(self, sources: Sequence[Source], data: DataConfig, batch_size: int, seed: int) -> None:
        self._batch_size, self._seed = batch_size, seed
        self._units = [max(1, round(share * _WEIGHT_UNITS)) for share in shares(sources)]
        self.run_windows = min(
            _windows_per_run(source.store, share, data, batch_size)
            for source, share in zip(sources, shares(sources), strict=True)
        )
        if data.memory_length and self.run_windows == 1 < data.run_windows:
            logger.warning(
                "a store has only one window of text for each of its rows, so the memory stays empty. "
                "Lower train.batch_size, or add text."
            )
        self.runs = [
            Runs(source.store.train, data, self.run_windows, derive(seed, "order", index))
            for index, source in enumerate(sources)
        ]

    def read(self, step: int, rows: np.ndarray) -> Reading:
        turn, index = divmod(step, self.run_windows)
        chosen = (self._choose(turn * self._batch_size + row) for row in rows.tolist())
        windows = [self.runs[source].window(run, index) for source, run in chosen]
        return Reading(windows, Draws(derive(self._seed, "row", step, rows)), np.ones(len(rows), bool))

    def _choose(self, slot: int) -> tuple[int, int]:
        """The store of the slot, and how many earlier slots had that store."""
        remaining = sum(self._units)
        for source, units in enumerate(self._units[:-1]):
            earlier = slot * units // remaining
            if (slot + 1) * units // remaining > earlier:
                return source, earlier
            slot, remaining = slot - earlier, remaining - units
        return len(self._units) - 1, slot


def _windows_per_run(store: TokenStore, share: float, data: DataConfig, batch_size: int) -> int:
    shape, tokens = RunShape(data), store.train.num_tokens
    windows = shape.windows_per_run(data.run_windows, tokens, max(1, math.ceil(batch_size * share - 1e-9)))
    if windows:
        return windows
    largest_batch = int(shape.windows_in(tokens) * shape.directions / share)
    cure = (
        f"Set --config.train.batch_size={largest_batch} or less"
        if largest_batch
        else f"Set --config.data.length={tokens + LAYOUT_TOKENS} or less and lower the batch"
    )
    raise InputError(
        f"{store.path}: {tokens:,} tokens of training text are too few for a batch of {batch_size} rows "
        f"of length {data.length}. {cure}, or add text."
    )


class HeldoutLanes:
    """A fixed list of runs, the same for any seed. A step is a window's index, and a row is a run's."""

    def __init__(self, store: TokenStore, data: DataConfig, heldout: HeldoutConfig) -> None:
        fitting = RunShape(data).windows_per_run(heldout.run_windows, store.heldout.num_tokens, lanes=1)
        self.run_windows = max(1, min(fitting, heldout.windows or fitting))
        self._runs = Runs(store.heldout, data, self.run_windows, derive("heldout order"))
        self.run_count = min(
            self._runs.per_epoch, heldout.windows // self.run_windows or self._runs.per_epoch
        )

    def read(self, step: int, rows: np.ndarray) -> Reading:
        windows = [self._runs.window(run % self.run_count, step) for run in rows.tolist()]
        return Reading(windows, Draws(derive("heldout row", step, rows)), rows < self.run_count)
