"""The step compiled for devices, in two ways: jit over a mesh, and pmap."""

import abc
import functools
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from structxl_jax.config.schema import OptimizerConfig, TrainConfig
from structxl_jax.data.prefetch import Batch
from structxl_jax.errors import InputError
from structxl_jax.models.shards import as_parts, as_shards
from structxl_jax.training.devices.empty_arrays import hide_if_empty, restore_empty
from structxl_jax.training.devices.placement import AXES, Placement, put_whole
from structxl_jax.training.optimizer import UpdateScales, learning_rate, update_direction
from structxl_jax.training.runs.state import Params, TrainState
from structxl_jax.training.step import Dials, Gradient, Requests, StepMetrics, apply_gradient, global_gradient
from structxl_jax.training.task import Task

NO_REQUESTS = Requests()


def step_seed(seed: int, step: int) -> Any:
    """The uint32 that a step's dropout is drawn from."""
    return np.random.SeedSequence([seed, step]).generate_state(1)[0]


class Trainer(abc.ABC):
    """Makes a state and advances it. It needs no run directory.

    A state between steps is in the strategy's own layout. `to_global` and `from_global` convert to and from
    the one that checkpoints and evaluation use: global arrays with the shardings of `abstract_state`.
    """

    def __init__(
        self,
        task: Task,
        placement: Placement,
        optimizer: OptimizerConfig,
        train: TrainConfig,
        seed: int,
        update_scales: UpdateScales | None = None,
    ) -> None:
        placement.require_divisible(train.batch_size)
        self.task, self.placement, self.train, self.seed = task, placement, train, seed
        self.rate = functools.partial(learning_rate, optimizer, train.steps)
        self._direction = update_direction(optimizer, update_scales)
        self._gradient = functools.partial(global_gradient, task, placement.execution.accumulation)
        # To skip a step, a select would copy both moments on a CPU, and a branch would stall a GPU.
        self._update = functools.partial(apply_gradient, self._direction, placement.platform == "cpu")
        self._init_params = jax.jit(lambda seed: task.init_params(jax.random.key(seed)))
        self._put_requests = functools.cache(self._requests_by_device)

    @functools.cached_property
    def abstract_state(self) -> TrainState:
        """Each leaf's shape, dtype and sharding."""
        shapes = jax.eval_shape(self._complete, self._init_params.eval_shape(np.uint32(0)))
        params, optimizer = self.placement.split_weights((shapes.params, shapes.optimizer))
        shardings = TrainState(params, optimizer, jax.tree.map(lambda _: self.placement.by_row, shapes.carry))
        return jax.tree.map(_described, shapes, shardings)

    @property
    def shardings(self) -> TrainState:
        return jax.tree.map(lambda leaf: leaf.sharding, self.abstract_state)

    @property
    def parameter_count(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.abstract_state.params))

    @property
    def local_rows(self) -> np.ndarray:
        """The rows of the global batch that this host builds."""
        return self.placement.local_rows(self.train.batch_size)

    def init_state(self, params: Params | None = None) -> TrainState:
        """A state at step 0, with fresh parameters or a copy of the given ones, made already sharded."""
        if params is None:
            fresh = jax.jit(
                lambda seed: self._complete(self._init_params(seed)), out_shardings=self.shardings
            )
            return self.from_global(fresh(np.uint32(self.seed)))
        params = jax.tree.map(_conformed, self.abstract_state.params, params)
        complete = jax.jit(self._complete, out_shardings=self.shardings)
        return self.from_global(complete(put_whole(params, self.shardings.params)))

    def step(
        self, state: TrainState, batch: Batch, step: int, requests: Requests = NO_REQUESTS
    ) -> tuple[TrainState, StepMetrics]:
        """Starts the update after `step` finished ones, on this host's rows. `state` is used up."""
        dials = Dials(step_seed(self.seed, step), np.float32(self.rate(step)))
        return self._compiled_step(state, self._put_rows(batch), dials, self._put_requests(requests))

    def fetch(self, metrics: StepMetrics) -> StepMetrics:
        """Waits for a step's metrics, and gives them as NumPy scalars."""
        return jax.tree.map(lambda x: x.flat[0], jax.device_get(metrics))

    @abc.abstractmethod
    def trace(self, batch: Batch) -> jax.stages.Traced:
        """The step, traced for batches like this one, of any row count. Nothing is allocated."""

    def to_global(self, state: TrainState) -> TrainState:
        return self._global(self.abstract_state, state)

    def global_params(self, state: TrainState) -> Params:
        return self._global(self.abstract_state.params, state.params)

    @abc.abstractmethod
    def _global(self, like: Any, tree: Any) -> Any: ...

    @abc.abstractmethod
    def from_global(self, state: TrainState) -> TrainState: ...

    @property
    @abc.abstractmethod
    def _compiled_step(self) -> Any: ...

    @abc.abstractmethod
    def _put_rows(self, batch: Batch) -> Batch: ...

    def _complete(self, params: Params) -> TrainState:
        return TrainState(params, self._direction.init(params), self.task.init_carry(self.train.batch_size))

    def _requests_by_device(self, requests: Requests) -> Requests:
        devices = len(self.placement.mesh.local_devices)
        return self._put_rows(Requests(*(np.full(devices, wanted, np.float32) for wanted in requests)))


class MeshTrainer(Trainer):
    @functools.cached_property
    def _compiled_step(self) -> Any:
        rows, whole = P(AXES), P()
        specs = jax.tree.map(lambda sharding: sharding.spec, self.shardings.params)

        # Inside shard_map a model sees plain local arrays, so it needs no annotations.
        def own_gradient(params: Params, *others: Any) -> Any:
            return as_parts(self._gradient(AXES, as_shards(params, specs), *others))

        gradient_specs = Gradient(specs, whole, whole)  # type: ignore[arg-type]
        gradient_of = self.placement.shard_map(
            own_gradient, (specs, rows, rows, whole, rows), (gradient_specs, rows)
        )

        def train_step(state: TrainState, batch: Batch, dials: Dials, requests: Requests) -> Any:
            gradient, carry = gradient_of(state.params, state.carry, batch, dials.seed, requests)
            return self._update(state._replace(carry=carry), gradient, dials.rate)

        by_row, replicated = self.placement.by_row, self.placement.replicated
        return jax.jit(
            train_step,
            in_shardings=(self.shardings, by_row, replicated, by_row),
            out_shardings=(self.shardings, replicated),
            donate_argnums=0,
            compiler_options=self.placement.compiler_options,
        )

    def trace(self, batch: Batch) -> jax.stages.Traced:
        def with_rows(count: int, tree: Any) -> Any:
            shaped = functools.partial(jax.ShapeDtypeStruct, sharding=self.placement.by_row)
            return jax.tree.map(lambda x: shaped((count, *x.shape[1:]), x.dtype), tree)

        requests = with_rows(self.placement.device_count, Requests(np.float32(0), np.float32(0)))
        batch = with_rows(self.train.batch_size, batch)
        return self._compiled_step.trace(
            self.abstract_state, batch, Dials(np.uint32(0), np.float32(0)), requests
        )

    def _global(self, like: Any, tree: Any) -> Any:
        return tree

    def from_global(self, state: TrainState) -> TrainState:
        return state

    def _put_rows(self, batch: Batch) -> Batch:
        return self.placement.put_rows(batch)


class PmapTrainer(Trainer):
    """Every leaf has a leading axis over this host's devices."""

    @functools.cached_property
    def _compiled_step(self) -> Any:
        def train_step(state: TrainState, batch: Batch, dials: Dials, requests: Requests) -> Any:
            batch = restore_empty(batch)
            gradient, carry = self._gradient("data", state.params, state.carry, batch, dials.seed, requests)
            return self._update(state._replace(carry=carry), gradient, dials.rate)

        devices = list(self.placement.mesh.devices.flat)
        return jax.pmap(train_step, "data", in_axes=(0, 0, None, 0), devices=devices, donate_argnums=0)

    def trace(self, batch: Batch) -> jax.stages.Traced:
        raise InputError("config: only the mesh can be compiled ahead. Set execution.strategy=mesh.")

    def _global(self, like: Any, tree: Any) -> Any:
        def joined(like: jax.ShapeDtypeStruct, stacked: jax.Array) -> jax.Array:
            pieces = [_without_device_axis(shard.data) for shard in stacked.addressable_shards]
            return jax.make_array_from_single_device_arrays(like.shape, like.sharding, pieces)

        return jax.tree.map(joined, like, tree)

    def from_global(self, state: TrainState) -> TrainState:
        devices = self.placement.mesh.local_devices
        by_device = NamedSharding(Mesh(np.array(devices), "data"), P("data"))

        def stacked(leaf: jax.Array) -> jax.Array:
            pieces = [_with_device_axis(shard.data) for shard in leaf.addressable_shards]
            shape = (len(devices), *pieces[0].shape[1:])
            return jax.make_array_from_single_device_arrays(shape, by_device, pieces)

        return jax.tree.map(stacked, state)

    def _put_rows(self, batch: Batch) -> Batch:
        devices = len(self.placement.mesh.local_devices)

        def by_device(rows: np.ndarray) -> Any:
            shape = (len(rows) // devices, *rows.shape[1:])
            return hide_if_empty(rows.reshape(devices, *shape), shape)

        return jax.tree.map(by_device, batch)


def make_trainer(
    task: Task,
    placement: Placement,
    optimizer: OptimizerConfig,
    train: TrainConfig,
    seed: int,
    update_scales: UpdateScales | None = None,
) -> Trainer:
    kind = PmapTrainer if placement.execution.strategy == "pmap" else MeshTrainer
    return kind(task, placement, optimizer, train, seed, update_scales)


def _with_device_axis(piece: jax.Array) -> jax.Array:
    return piece.reshape(1, *piece.shape)


def _without_device_axis(piece: jax.Array) -> jax.Array:
    return piece.reshape(piece.shape[1:])


def _described(leaf: jax.ShapeDtypeStruct, sharding: NamedSharding) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)


def _conformed(like: jax.ShapeDtypeStruct, leaf: Any) -> np.ndarray:
    if leaf.shape != like.shape:
        raise ValueError(f"an initial parameter has the shape {leaf.shape}, where {like.shape} is needed")
    return np.asarray(leaf, like.dtype)
