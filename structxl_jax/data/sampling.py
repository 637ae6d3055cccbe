"""Chooses the window that each row reads at a step: from a mixture of stores, or from held-out text.

`order.py` says what windows and sequences are.
"""

import logging
import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from structxl_jax.config.schema import LAYOUT_TOKENS, PretrainConfig
from structxl_jax.data.hashing import Draws, derive
from structxl_jax.data.mixture import WeightedStore, shares
from structxl_jax.data.order import PassageOrder, SequenceOrder, Window, WindowTiling
from structxl_jax.data.store import TokenStore
from structxl_jax.errors import InputError

logger = logging.getLogger(__name__)

_WEIGHT_UNITS = 2**40  # weights are whole numbers, so that the choice of a store is exact at any step


class SampledWindows(NamedTuple):
    """One window for each of some rows, and the rows' random numbers."""

    windows: list[Window]
    draws: Draws
    counted_B: np.ndarray  # false for rows that only pad a batch


class WindowSampler(Protocol):
    def sample(self, step: int, rows: np.ndarray) -> SampledWindows: ...


class TrainingSampler:
    """Each row reads one sequence after another, each from the store that the mixture chooses for it.

    A turn is the steps for which a row stays with one store: the length of the longest sequence. A store
    that is too small for sequences of that length fills its turns with several shorter ones.
    """

    def __init__(self, sources: Sequence[WeightedStore], config: PretrainConfig) -> None:
        self._batch_size, self._seed = config.train.batch_size, config.seed
        self._directions = WindowTiling(config.data).directions
        self._units = [max(1, round(share * _WEIGHT_UNITS)) for share in shares(sources)]
        splits = [source.store.train for source in sources]
        keys = [derive(config.seed, "order", index) for index in range(len(sources))]
        self.orders: Sequence[SequenceOrder | PassageOrder]
        if _rows_are_pairs(config):
            self.orders = [
                PassageOrder(split, config.data, key) for split, key in zip(splits, keys, strict=True)
            ]
        else:
            self.orders = [
                SequenceOrder(split, config.data, windows, key)
                for split, windows, key in zip(splits, _sequence_windows(sources, config), keys, strict=True)
            ]
        for index, share in enumerate(shares(sources)):
            _require_a_sequence_for_each_row(sources[index].store, share, self.orders[index], config)
        self.turn_windows = max(order.sequence_windows for order in self.orders)

    def sample(self, step: int, rows: np.ndarray) -> SampledWindows:
        windows = [self._window(step, row) for row in rows.tolist()]
        return SampledWindows(windows, Draws(derive(self._seed, "row", step, rows)), np.ones(len(rows), bool))

    def _window(self, step: int, row: int) -> Window:
        # Rows start at different places in their first turn, so that not all memories are reset at once.
        turn, place = divmod(step + row * self.turn_windows // self._batch_size, self.turn_windows)
        source, earlier_turns = self._choose_store(turn * self._batch_size + row)
        order = self.orders[source]
        sequence_in_turn, index = divmod(place, order.sequence_windows)
        earlier_in_direction, direction = divmod(earlier_turns, self._directions)
        number = earlier_in_direction * (self.turn_windows // order.sequence_windows) + sequence_in_turn
        return order.window(number * self._directions + direction, index, first_index=max(0, index - step))

    def _choose_store(self, slot: int) -> tuple[int, int]:
        """The store for a slot, which counts the turns of all rows, and how many earlier slots had it."""
        remaining = sum(self._units)
        for source, units in enumerate(self._units[:-1]):
            earlier = slot * units // remaining
            if (slot + 1) * units // remaining > earlier:
                return source, earlier
            slot, remaining = slot - earlier, remaining - units
        return len(self._units) - 1, slot


class HeldoutSampler:
    """A fixed list of sequences, the same for any seed. Row r reads sequence r, and step s its window s."""

    def __init__(self, store: TokenStore, config: PretrainConfig) -> None:
        heldout, key = config.heldout, derive("heldout order")
        self._order: SequenceOrder | PassageOrder
        if _rows_are_pairs(config):
            self._order = PassageOrder(store.heldout, config.data, key)
        else:
            wanted = min(heldout.run_windows, heldout.windows or heldout.run_windows)
            windows = WindowTiling(config.data).windows_per_sequence(wanted, store.heldout.num_tokens, rows=1)
            self._order = SequenceOrder(store.heldout, config.data, windows, key)
        self.sequence_windows, available = self._order.sequence_windows, self._order.per_epoch
        self.sequence_count = min(available, heldout.windows // self.sequence_windows or available)

    def sample(self, step: int, rows: np.ndarray) -> SampledWindows:
        windows = [self._order.window(row % self.sequence_count, step) for row in rows.tolist()]
        return SampledWindows(windows, Draws(derive("heldout row", step, rows)), rows < self.sequence_count)


def _rows_are_pairs(config: PretrainConfig) -> bool:
    return config.data.reuse_length == 0 and config.objective.sentence_classes > 0


def _rows_of_share(share: float, config: PretrainConfig) -> int:
    return max(1, math.ceil(config.train.batch_size * share - 1e-9))


def _sequence_windows(sources: Sequence[WeightedStore], config: PretrainConfig) -> list[int]:
    """For each store, the windows in a sequence: the most that its text allows and that divide a turn."""
    data, tiling = config.data, WindowTiling(config.data)
    fitting = [
        tiling.windows_per_sequence(
            data.run_windows, source.store.train.num_tokens, _rows_of_share(share, config)
        )
        for source, share in zip(sources, shares(sources), strict=True)
    ]
    return [max(count for count in range(1, most + 1) if max(fitting) % count == 0) for most in fitting]


def _require_a_sequence_for_each_row(
    store: TokenStore, share: float, order: SequenceOrder | PassageOrder, config: PretrainConfig
) -> None:
    data, tokens = config.data, store.train.num_tokens
    has_a_window = isinstance(order, PassageOrder) or tokens >= WindowTiling(data).window_length
    if not has_a_window or order.per_epoch < _rows_of_share(share, config):
        cure = (
            f"Set --config.train.batch_size={int(order.per_epoch / share)} or less"
            if has_a_window
            else f"Set --config.data.length={tokens + LAYOUT_TOKENS} or less and lower train.batch_size"
        )
        raise InputError(
            f"{store.path}: {tokens:,} tokens of training text are too few for a batch of "
            f"{config.train.batch_size} rows of length {data.length}. {cure}, or add text."
        )
    remembered = (order.sequence_windows - 1) * data.reuse_length
    if remembered < data.memory_length and order.sequence_windows < data.run_windows:
        logger.warning(
            "%s has so little text for each row of a batch that the memory is reset when it holds %d of its "
            "%d tokens (data.memory_length). Lower train.batch_size, or add text.",
            *(store.path, remembered, data.memory_length),
        )
