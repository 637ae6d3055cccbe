"""Which window a row reads at a step: from a mixture of stores, or from a fixed held-out list."""

import logging
import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from structxl_jax.config.schema import LAYOUT_TOKENS, PretrainConfig
from structxl_jax.data.hashing import Draws, derive
from structxl_jax.data.order import Runs, RunShape, Window
from structxl_jax.data.passages import Passages
from structxl_jax.data.store import TokenStore
from structxl_jax.errors import InputError

logger = logging.getLogger(__name__)

_WEIGHT_UNITS = 2**40  # weights are whole numbers, so that the choice of a store is exact at any step


class WeightedStore(NamedTuple):
    store: TokenStore
    weight: float


class Reading(NamedTuple):
    """What some rows read at one step."""

    windows: list[Window]
    draws: Draws
    counted_B: np.ndarray  # false for rows that only fill a batch


class Lanes(Protocol):
    def read(self, step: int, rows: np.ndarray) -> Reading: ...


def shares(sources: Sequence[WeightedStore]) -> list[float]:
    total = sum(source.weight for source in sources)
    return [source.weight / total for source in sources]


def log_frequencies(sources: Sequence[WeightedStore]) -> np.ndarray:
    """Of each piece among the training text's possible targets, with one added to every count."""
    mixed = np.zeros(sources[0].store.tokenizer.size)
    for source, share in zip(sources, shares(sources), strict=True):
        counts = np.where(source.store.tokenizer.is_special, 0, source.store.token_counts) + 1
        mixed += share * counts / counts.sum()
    return np.log(mixed).astype(np.float32)


class TrainingLanes:
    """Each row takes one turn after another. A turn is one run, from the store that the mixture chooses.

    A store too small for such runs fills its turns with several shorter ones.
    """

    def __init__(self, sources: Sequence[WeightedStore], config: PretrainConfig) -> None:
        self._batch_size, self._seed = config.train.batch_size, config.seed
        self._directions = RunShape(config.data).directions
        self._units = [max(1, round(share * _WEIGHT_UNITS)) for share in shares(sources)]
        stores = [source.store for source in sources]
        keys = [derive(config.seed, "order", index) for index in range(len(sources))]
        self.runs: Sequence[Runs | Passages]
        if _rows_are_pairs(config):
            self.runs = [
                Passages(store.train, config.data, key) for store, key in zip(stores, keys, strict=True)
            ]
        else:
            self.runs = [
                Runs(store.train, config.data, windows, key)
                for store, windows, key in zip(stores, _run_windows(sources, config), keys, strict=True)
            ]
        for index, share in enumerate(shares(sources)):
            _require_a_run_for_each_lane(stores[index], share, self.runs[index], config)
        self.turn_windows = max(runs.run_windows for runs in self.runs)

    def read(self, step: int, rows: np.ndarray) -> Reading:
        windows = [self._window(step, row) for row in rows.tolist()]
        return Reading(windows, Draws(derive(self._seed, "row", step, rows)), np.ones(len(rows), bool))

    def _window(self, step: int, row: int) -> Window:
        # Lanes begin at different places in their first turn, so that they do not all forget at once.
        turn, place = divmod(step + row * self.turn_windows // self._batch_size, self.turn_windows)
        source, earlier_turns = self._choose(turn * self._batch_size + row)
        runs = self.runs[source]
        chained, index = divmod(place, runs.run_windows)
        earlier_alike, direction = divmod(earlier_turns, self._directions)
        number = earlier_alike * (self.turn_windows // runs.run_windows) + chained
        return runs.window(number * self._directions + direction, index, first_index=max(0, index - step))

    def _choose(self, slot: int) -> tuple[int, int]:
        """The store of the slot, and how many earlier slots had that store."""
        remaining = sum(self._units)
        for source, units in enumerate(self._units[:-1]):
            earlier = slot * units // remaining
            if (slot + 1) * units // remaining > earlier:
                return source, earlier
            slot, remaining = slot - earlier, remaining - units
        return len(self._units) - 1, slot


class HeldoutLanes:
    """A fixed list of runs, the same for any seed. A step is a window's index, and a row is a run's."""

    def __init__(self, store: TokenStore, config: PretrainConfig) -> None:
        heldout, key = config.heldout, derive("heldout order")
        self._runs: Runs | Passages
        if _rows_are_pairs(config):
            self._runs = Passages(store.heldout, config.data, key)
        else:
            wanted = min(heldout.run_windows, heldout.windows or heldout.run_windows)
            windows = RunShape(config.data).windows_per_run(wanted, store.heldout.num_tokens, lanes=1)
            self._runs = Runs(store.heldout, config.data, windows, key)
        self.run_windows, available = self._runs.run_windows, self._runs.per_epoch
        self.run_count = min(available, heldout.windows // self.run_windows or available)

    def read(self, step: int, rows: np.ndarray) -> Reading:
        windows = [self._runs.window(run % self.run_count, step) for run in rows.tolist()]
        return Reading(windows, Draws(derive("heldout row", step, rows)), rows < self.run_count)


def _rows_are_pairs(config: PretrainConfig) -> bool:
    return config.data.reuse_length == 0 and config.objective.sentence_classes > 0


def _lane_count(share: float, config: PretrainConfig) -> int:
    return max(1, math.ceil(config.train.batch_size * share - 1e-9))


def _run_windows(sources: Sequence[WeightedStore], config: PretrainConfig) -> list[int]:
    """For each store, the longest run that it has enough of and that divides the longest of all."""
    data, shape = config.data, RunShape(config.data)
    fitting = [
        shape.windows_per_run(data.run_windows, source.store.train.num_tokens, _lane_count(share, config))
        for source, share in zip(sources, shares(sources), strict=True)
    ]
    return [max(count for count in range(1, most + 1) if max(fitting) % count == 0) for most in fitting]


def _require_a_run_for_each_lane(
    store: TokenStore, share: float, runs: Runs | Passages, config: PretrainConfig
) -> None:
    data, tokens = config.data, store.train.num_tokens
    has_a_window = isinstance(runs, Passages) or tokens >= RunShape(data).window_length
    if not has_a_window or runs.per_epoch < _lane_count(share, config):
        cure = (
            f"Set --config.train.batch_size={int(runs.per_epoch / share)} or less"
            if has_a_window
            else f"Set --config.data.length={tokens + LAYOUT_TOKENS} or less and lower the batch"
        )
        raise InputError(
            f"{store.path}: {tokens:,} tokens of training text are too few for a batch of "
            f"{config.train.batch_size} rows of length {data.length}. {cure}, or add text."
        )
    remembered = (runs.run_windows - 1) * data.reuse_length
    if remembered < data.memory_length and runs.run_windows < data.run_windows:
        logger.warning(
            "%s has so little text for each of its rows that their memory never holds more than %d of its %d "
            "tokens. Lower train.batch_size, or add text.",
            *(store.path, remembered, data.memory_length),
        )
