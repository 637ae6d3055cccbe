"""Takes items of any lengths through a model on the devices, in batches of a few shapes."""

import functools
import logging
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import PartitionSpec as P

from structxl_jax.config.schema import ExecutionConfig
from structxl_jax.data import heartbeat
from structxl_jax.data.prefetch import Batch
from structxl_jax.models.encoder import with_layers_apart
from structxl_jax.training.devices.placement import AXES, Placement, memory_limit, put_whole
from structxl_jax.training.runs.state import Params

logger = logging.getLogger(__name__)

QUIET_SECONDS = 60.0
CPU_TOKENS = 1024  # of a batch, a device: with more, activations no longer fit in the cache
_MOST_TOKENS = 1 << 15  # of a batch, an accelerator: its matrix products gain nothing from more
_TOKEN_BYTES = 512 << 10  # generous for Large
_TOKEN_BYTES_LENGTH = 512  # a token of a longer row needs more, for its scores
_UNTOLD_BYTES = 8 << 30  # assumed of a device that does not tell its memory
# Far apart, since an accelerator pads faster than it compiles.
_FEW_ROWS = [16 * 4**power for power in range(16)]
_SHORTEST = 16
_MANY_BATCHES = 32  # from here on, less padding pays for compiling another length
# YNNPACK rearranges a weight matrix in every product. For a few tokens that takes longer than the product.
_FEW_TOKENS, _WITHOUT_YNNPACK = 64, {"xla_cpu_experimental_ynn_fusion_type": ""}

Item = TypeVar("Item")
Result = TypeVar("Result")
Forward = Callable[[Any, Params, Batch], Any]  # pure; its first argument is static, and hashes by value
Planned = tuple[list[int], int, int]  # a batch's items, its row count and its length


def ladder_length(length: int, window: int) -> int:
    """16, 32, 64, ... tokens up to one window, then 2, 4, 8, ... windows."""
    if length > window:
        return window << ((length - 1) // window).bit_length()
    return min(max(_SHORTEST, 1 << (length - 1).bit_length()), window)


@functools.lru_cache(maxsize=64)
def _compiled(
    forward: Forward, model: Hashable, execution: ExecutionConfig | None, is_small: bool
) -> Callable[..., Any]:
    """Cached, so that loading the same architecture again, or evaluating again, does not trace again."""
    function, options = functools.partial(forward, model), _small_options() if is_small else None
    if execution is None:
        return jax.jit(function, compiler_options=options)
    placement = Placement(execution)
    # The rows are divided among the devices, and every host gets all results.
    mapped = placement.shard_map(function, (P(), P(AXES)), P(AXES))
    return jax.jit(mapped, out_shardings=placement.replicated, compiler_options=options)


@functools.cache
def _small_options() -> dict[str, str] | None:
    """XLA calls the option experimental, and refuses one that it does not know."""
    try:
        jax.jit(lambda: 0, compiler_options=_WITHOUT_YNNPACK).lower().compile()
    except jax.errors.JaxRuntimeError:
        return None
    return _WITHOUT_YNNPACK


def for_inference(params: Params, placement: Placement | None) -> Params:
    """As `on_devices`, for a model's weights that will only be applied."""
    is_on_cpu = (placement.platform if placement else jax.default_backend()) == "cpu"
    is_on_host = all(isinstance(stack, np.ndarray) for stack in params["encoder"]["layers"].values())
    return on_devices(with_layers_apart(params) if is_on_cpu and is_on_host else params, placement)


def on_devices(params: Params, placement: Placement | None) -> Params:
    """In float32. Arrays that already lie where they belong are not copied."""
    params = jax.tree.map(lambda leaf: leaf.astype(np.float32, copy=False), params)
    if placement is None:
        return jax.device_put(params)
    is_on_host = any(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(params))
    put = put_whole if is_on_host and jax.process_count() > 1 else jax.device_put
    return put(params, placement.split_weights(params))


@dataclass(frozen=True)
class Batcher:
    """The shapes follow from the lengths alone, so that hosts agree and a resumed run rounds as it did."""

    window: int
    most_rows: int  # on CPUs. An accelerator gets as many as its memory allows.
    placement: Placement | None = None  # None: the default device
    texts_per_item: int = 1

    def plan(self, lengths: Sequence[int]) -> Iterator[Planned]:
        """One item a row. The longest come first."""
        order, done = np.argsort(np.negative(lengths), kind="stable").tolist(), 0
        while done < len(order):
            length = ladder_length(lengths[order[done]], self.window)
            is_many = len(order) >= _MANY_BATCHES * self._full_rows(length)
            if is_many and _SHORTEST < length <= self.window and lengths[order[done]] <= length * 3 // 4:
                length = length * 3 // 4
            full = self._full_rows(length)
            # A few items do not pay for a full batch.
            if self.is_on_cpu:
                rows = full if 2 * len(order) >= full else 1
            else:
                rows = min(full, next(few for few in _FEW_ROWS if few >= min(full, len(order) - done)))
            rows = self.whole_rows(rows)
            yield order[done : done + rows], rows, length
            done += rows

    @property
    def devices(self) -> int:
        return self.placement.device_count if self.placement else 1

    @property
    def is_on_cpu(self) -> bool:
        return self._memory_bytes is None

    def whole_rows(self, rows: int) -> int:
        return self.placement.whole_rows(rows) if self.placement else rows

    @functools.cached_property
    def _memory_bytes(self) -> int | None:
        """Of one accelerator. None on a CPU."""
        return self.placement.memory_limit if self.placement else memory_limit(jax.local_devices()[:1])

    def _full_rows(self, length: int) -> int:
        if self.is_on_cpu:
            return max(1, min(self.most_rows, CPU_TOKENS * self.devices // length))
        token_bytes = _TOKEN_BYTES * max(1, length // _TOKEN_BYTES_LENGTH)
        fitting = (self._memory_bytes or _UNTOLD_BYTES) // token_bytes
        # A power of two, so that devices whose free memory differs a little round alike.
        tokens = min(_MOST_TOKENS, 1 << max(1, fitting).bit_length() - 1)
        return self.devices * max(1, tokens // (length * self.texts_per_item))

    def overlapped(self, function: Callable[[Item], Result], blocks: Iterable[Item]) -> Iterator[Result]:
        """As `map`. An accelerator works on one block while the caller's thread makes the next."""
        if self.is_on_cpu:
            yield from map(function, blocks)
            return
        device = jax.config.jax_default_device  # type: ignore[attr-defined]  # each thread has its own

        def on_device(block: Item) -> Result:
            with jax.default_device(device):
                return function(block)

        with ThreadPoolExecutor(1) as worker:
            running: list[Future[Result]] = []
            for block in blocks:
                running.append(worker.submit(on_device, block))
                if len(running) > 1:
                    yield running.pop(0).result()
            yield from (last.result() for last in running)

    def __call__(
        self,
        forward: Forward,
        model: Hashable,
        params: Params,
        items: Sequence[Any],
        lengths: Sequence[int],
        collate: Callable[[Sequence[Any], int], Batch],
    ) -> Iterator[tuple[int, Any]]:
        """Each item's index and its row of the results, as they come. Every host must call this alike.

        `collate` pads items to a length. It gets None for a row that only fills the batch.
        """
        return self.run(forward, model, params, items, self.plan(lengths), collate)

    def run(
        self,
        forward: Forward,
        model: Hashable,
        params: Params,
        items: Sequence[Any],
        plan: Iterable[Planned],
        collate: Callable[[Sequence[Any], int], Batch],
    ) -> Iterator[tuple[int, Any]]:
        placement, running = self.placement, iter(())
        done, reported_at = 0, time.monotonic()
        for chosen, rows, length in plan:
            is_small = self.is_on_cpu and rows * length * self.texts_per_item <= _FEW_TOKENS * self.devices
            compiled = _compiled(forward, model, placement and placement.execution, is_small)
            local = placement.local_rows(rows) if placement else range(rows)
            batch = collate([items[chosen[row]] if row < len(chosen) else None for row in local], length)
            started = compiled(params, placement.put_rows(batch) if placement else batch)
            heartbeat.beat()
            yield from running  # a batch late, so that the devices never wait
            if time.monotonic() - reported_at >= QUIET_SECONDS:
                logger.info("predicting: %d of %d rows", done, len(items))
                reported_at = time.monotonic()
            running, done = _by_item(chosen, started), done + len(chosen)
        yield from running


def _by_item(chosen: Sequence[int], results: Any) -> Iterator[Any]:
    leaves, structure = jax.tree.flatten(jax.device_get(results))
    for row, index in enumerate(chosen):
        yield index, jax.tree.unflatten(structure, [leaf[row] for leaf in leaves])
