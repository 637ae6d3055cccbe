"""Compiles the training step for the devices, by jit over a mesh or by pmap."""

import abc
import functools
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from structxl_jax.config.schema import OptimizerConfig, TrainConfig
from structxl_jax.data.prefetch import Batch
from structxl_jax.errors import InputError
from structxl_jax.models.shards import as_parts, as_shards
from structxl_jax.training.devices.placement import (
    AXES,
    Placement,
    dtype_for,
    hide_if_empty,
    put_whole,
    restore_empty,
)
from structxl_jax.training.optimizer import NONE_NEW, NewWeights, UpdateScales, update_direction
from structxl_jax.training.orthogonal import OnStack, Sharing, group_size, in_parts
from structxl_jax.training.runs.state import Params, TrainState
from structxl_jax.training.step import (
    Gradient,
    Requests,
    StepMetrics,
    StepScalars,
    apply_gradient,
    global_gradient,
)
from structxl_jax.training.task import FROZEN, Task, with_frozen

Tree = TypeVar("Tree")

NO_REQUESTS = Requests()


def step_seed(seed: int, step: int) -> Any:
    """The uint32 that a step's dropout is drawn from."""
    return np.random.SeedSequence([seed, step]).generate_state(1)[0]


class Trainer(abc.ABC):
    """Makes a state and advances it. It needs no run directory.

    A state between steps is in the strategy's own layout. `to_global` and `from_global` convert to and from
    the one that checkpoints and evaluation use: global arrays with the shardings of `abstract_state`.

    `frozen` is a nested dict of arrays that the task reads as `params[FROZEN]`, such as a teacher's weights.
    They are sharded like parameters and keep their dtype. They are no part of the state, so they get no
    gradient and no optimizer state, and no checkpoint holds them: every start must be given them again.
    To plan a step without running it, their shapes and dtypes are enough.
    """

    def __init__(
        self,
        task: Task,
        placement: Placement,
        optimizer: OptimizerConfig,
        train: TrainConfig,
        seed: int,
        update_scales: UpdateScales | None = None,
        frozen: Params | None = None,
        new: NewWeights = NONE_NEW,
    ) -> None:
        placement.require_divisible(train.batch_size)
        self.task, self.placement, self.train, self.seed = task, placement, train, seed
        self.rate = functools.partial(new.rate_of_others, optimizer, train.steps)
        self._new_rate = functools.partial(new.rate, optimizer, train.steps)
        sharing = Sharing(
            group_size(placement.device_count), self._divided, dtype_for(train.dtype, placement.platform)
        )
        self._direction = update_direction(optimizer, update_scales, sharing)
        self._gradient = functools.partial(global_gradient, task, placement.execution.accumulation)
        # To skip a step, a select would copy both moments on a CPU, and a branch would stall a GPU.
        self._update = functools.partial(
            apply_gradient, self._direction, placement.platform == "cpu", new.names
        )
        # One jitted function gives both the shapes and the values, so the model's init is traced once.
        self._fresh_state = jax.jit(lambda seed: self._complete(task.init_params(jax.random.key(seed))))
        self._frozen_on_host = frozen or {}
        self.abstract_frozen = jax.tree.map(
            _abstract, self._frozen_on_host, placement.split_weights(self._frozen_on_host)
        )
        self._put_requests = functools.cache(self._requests_by_device)

    @functools.cached_property
    def abstract_state(self) -> TrainState:
        """Each leaf's shape, dtype and sharding."""
        shapes = self._fresh_state.eval_shape(np.uint32(0))
        if FROZEN in shapes.params:
            raise ValueError(f"a task's parameters may not have the key {FROZEN!r}, which is reserved")
        params, optimizer = self.placement.split_weights((shapes.params, shapes.optimizer))
        shardings = TrainState(params, optimizer, jax.tree.map(lambda _: self.placement.by_row, shapes.carry))
        return jax.tree.map(_abstract, shapes, shardings)

    @property
    def shardings(self) -> TrainState:
        return _shardings_of(self.abstract_state)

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
            fresh = jax.jit(lambda seed: self._fresh_state(seed), out_shardings=self.shardings)
            return self.from_global(fresh(np.uint32(self.seed)))
        params = jax.tree.map(_checked_like, self.abstract_state.params, params)
        complete = jax.jit(self._complete, out_shardings=self.shardings)
        return self.from_global(complete(put_whole(params, self.shardings.params)))

    def step(
        self, state: TrainState, batch: Batch, step: int, requests: Requests = NO_REQUESTS
    ) -> tuple[TrainState, StepMetrics]:
        """Starts the update after `step` finished ones, on this host's rows. `state` is donated."""
        rates = np.float32(self.rate(step)), np.float32(self._new_rate(step))
        scalars = StepScalars(step_seed(self.seed, step), *rates)
        return self._compiled_step(
            state, self._frozen, self._put_rows(batch), scalars, self._put_requests(requests)
        )

    def fetch(self, metrics: StepMetrics) -> StepMetrics:
        """Waits for a step's metrics, and gives them as NumPy scalars."""
        return jax.tree.map(lambda x: x.flat[0], jax.device_get(metrics))

    @abc.abstractmethod
    def trace(self, batch: Batch) -> jax.stages.Traced:
        """The step, traced for batches like this one, of any row count. Nothing is allocated."""

    def to_global(self, state: TrainState) -> TrainState:
        return self._global(self.abstract_state, state)

    def global_params(self, state: TrainState) -> Params:
        """What the task reads, with any frozen arrays, as global arrays for an evaluation."""
        return with_frozen(self._global(self.abstract_state.params, state.params), self.global_frozen())

    def global_frozen(self) -> Params:
        return self._global(self.abstract_frozen, self._frozen)

    @functools.cached_property
    def _frozen(self) -> Params:
        placed = self.from_global(put_whole(self._frozen_on_host, _shardings_of(self.abstract_frozen)))
        del self._frozen_on_host  # so that the host's copy can be freed
        return placed

    @abc.abstractmethod
    def _global(self, like: Any, tree: Any) -> Any: ...

    @abc.abstractmethod
    def from_global(self, tree: Tree) -> Tree: ...

    @property
    @abc.abstractmethod
    def _compiled_step(self) -> Any: ...

    @abc.abstractmethod
    def _put_rows(self, batch: Batch) -> Batch: ...

    @abc.abstractmethod
    def _divided(self, function: OnStack, stack: jax.Array) -> jax.Array:
        """See `Sharing.apply`."""

    def _complete(self, params: Params) -> TrainState:
        return TrainState(params, self._direction.init(params), self.task.init_carry(self.train.batch_size))

    def _requests_by_device(self, requests: Requests) -> Requests:
        devices = len(self.placement.mesh.local_devices)
        return self._put_rows(Requests(*(np.full(devices, wanted, np.float32) for wanted in requests)))


class MeshTrainer(Trainer):
    @functools.cached_property
    def _compiled_step(self) -> Any:
        rows, whole = P(AXES), P()
        frozen_shardings = _shardings_of(self.abstract_frozen)
        specs, frozen_specs = jax.tree.map(
            lambda sharding: sharding.spec, (self.shardings.params, frozen_shardings)
        )

        # Inside shard_map a model sees plain local arrays, so it needs no annotations.
        def local_gradient(params: Params, frozen: Params, *others: Any) -> Any:
            shards = as_shards(params, specs), as_shards(frozen, frozen_specs)
            return as_parts(self._gradient(AXES, *shards, *others))

        gradient_specs = Gradient(specs, whole, whole)  # type: ignore[arg-type]
        gradient_of = self.placement.shard_map(
            local_gradient, (specs, frozen_specs, rows, rows, whole, rows), (gradient_specs, rows)
        )

        def train_step(
            state: TrainState, frozen: Params, batch: Batch, scalars: StepScalars, requests: Requests
        ) -> Any:
            gradient, carry = gradient_of(state.params, frozen, state.carry, batch, scalars.seed, requests)
            return self._update(state._replace(carry=carry), gradient, scalars)

        by_row, replicated = self.placement.by_row, self.placement.replicated
        return jax.jit(
            train_step,
            in_shardings=(self.shardings, frozen_shardings, by_row, replicated, by_row),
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
            self.abstract_state,
            self.abstract_frozen,
            batch,
            StepScalars(np.uint32(0), np.float32(0), np.float32(0)),
            requests,
        )

    def _global(self, like: Any, tree: Any) -> Any:
        return tree

    def from_global(self, tree: Tree) -> Tree:
        return tree

    def _put_rows(self, batch: Batch) -> Batch:
        return self.placement.put_rows(batch)

    def _divided(self, function: OnStack, stack: jax.Array) -> jax.Array:
        # The stack enters whole. Were it divided here, XLA would divide the momentum too, and gather that.
        return self.placement.shard_map(functools.partial(in_parts, AXES, function), (P(),), P())(stack)


class PmapTrainer(Trainer):
    """Every leaf has a leading axis over this host's devices."""

    @functools.cached_property
    def _compiled_step(self) -> Any:
        def train_step(
            state: TrainState, frozen: Params, batch: Batch, scalars: StepScalars, requests: Requests
        ) -> Any:
            batch = restore_empty(batch)
            gradient, carry = self._gradient(
                "data", state.params, frozen, state.carry, batch, scalars.seed, requests
            )
            return self._update(state._replace(carry=carry), gradient, scalars)

        devices = list(self.placement.mesh.devices.flat)
        return jax.pmap(train_step, "data", in_axes=(0, 0, 0, None, 0), devices=devices, donate_argnums=0)

    def trace(self, batch: Batch) -> jax.stages.Traced:
        raise InputError("config: a pmap step cannot be compiled ahead of time. Set execution.strategy=mesh.")

    def _global(self, like: Any, tree: Any) -> Any:
        def joined(like: jax.ShapeDtypeStruct, stacked: jax.Array) -> jax.Array:
            pieces = [_without_device_axis(shard.data) for shard in stacked.addressable_shards]
            return jax.make_array_from_single_device_arrays(like.shape, like.sharding, pieces)

        return jax.tree.map(joined, like, tree)

    def from_global(self, tree: Tree) -> Tree:
        devices = self.placement.mesh.local_devices
        by_device = NamedSharding(Mesh(np.array(devices), "data"), P("data"))

        def stacked(leaf: jax.Array) -> jax.Array:
            pieces = [_with_device_axis(shard.data) for shard in leaf.addressable_shards]
            shape = (len(devices), *pieces[0].shape[1:])
            return jax.make_array_from_single_device_arrays(shape, by_device, pieces)

        return jax.tree.map(stacked, tree)

    def _put_rows(self, batch: Batch) -> Batch:
        devices = len(self.placement.mesh.local_devices)

        def by_device(rows: np.ndarray) -> Any:
            shape = (len(rows) // devices, *rows.shape[1:])
            return hide_if_empty(rows.reshape(devices, *shape), shape)

        return jax.tree.map(by_device, batch)

    def _divided(self, function: OnStack, stack: jax.Array) -> jax.Array:
        return in_parts("data", function, stack)


def make_trainer(
    task: Task,
    placement: Placement,
    optimizer: OptimizerConfig,
    train: TrainConfig,
    seed: int,
    update_scales: UpdateScales | None = None,
    frozen: Params | None = None,
    new: NewWeights = NONE_NEW,
) -> Trainer:
    trainer_class = PmapTrainer if placement.execution.strategy == "pmap" else MeshTrainer
    return trainer_class(task, placement, optimizer, train, seed, update_scales, frozen, new)


def _with_device_axis(piece: jax.Array) -> jax.Array:
    return piece.reshape(1, *piece.shape)


def _without_device_axis(piece: jax.Array) -> jax.Array:
    return piece.reshape(piece.shape[1:])


def _shardings_of(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.sharding, tree)


def _abstract(leaf: Any, sharding: NamedSharding) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)


def _checked_like(like: jax.ShapeDtypeStruct, leaf: Any) -> np.ndarray:
    if leaf.shape != like.shape:
        raise ValueError(f"an initial parameter has the shape {leaf.shape}, where {like.shape} is needed")
    return np.asarray(leaf, like.dtype)
