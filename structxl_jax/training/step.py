"""The training step as pure functions: one device's share of the gradient, then the update."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from structxl_jax.data.prefetch import Batch
from structxl_jax.models.shards import FSDP, gathered, is_shard
from structxl_jax.training.optimizer import is_layer_matrix
from structxl_jax.training.runs.state import Carry, Params, TrainState
from structxl_jax.training.task import CoupledTask, Noise, Task, Term, with_frozen

Axes = str | tuple[str, ...]


class StepScalars(NamedTuple):
    """What a step depends on besides its batch. As arguments, they stay out of the compiled program."""

    seed: Any  # uint32
    learning_rate: Any  # float32
    new_rate: Any  # of the weights that a continued model has not trained yet


class Requests(NamedTuple):
    """A host's wish to save or stop. The step sums these over hosts, so that all act at the same step."""

    save: Any = False
    stop: Any = False


class StepMetrics(NamedTuple):
    terms: dict[str, Term]
    gradient_norm: jax.Array
    finite: jax.Array
    requests: Requests


class Gradient(NamedTuple):
    grads: Params
    terms: dict[str, Term]
    requests: Requests


def global_gradient(
    task: Task,
    accumulation: int,
    axes: Axes,
    params: Params,
    frozen: Params,
    carry: Carry,
    batch: Batch,
    seed: jax.Array,
    requests: Requests,
) -> tuple[Gradient, Carry]:
    """Runs on each device with its own rows. Each gets the whole batch's gradient for what it holds."""
    rows = jax.tree.leaves(batch)[0].shape[0]
    rows_B = lax.axis_index(axes) * rows + jnp.arange(rows)
    weights = lax.psum(dict(task.loss_weights(batch)), axes)
    scales = {
        name: coefficient / jnp.where(weights[name] > 0, weights[name], 1)
        for name, coefficient in task.loss_coefficients.items()
    }

    def micro_gradient(carry: Carry, batch: Batch, rows_B: jax.Array) -> tuple[Any, Carry]:
        def loss_share(params: Params) -> tuple[jax.Array, tuple[dict[str, Term], Carry]]:
            terms, next_carry = task.measure(_usable(params, frozen), carry, batch, Noise(seed, rows_B))
            return _weighted_total(terms, scales), (terms, next_carry)

        grads, (terms, next_carry) = jax.grad(loss_share, has_aux=True)(params)
        return (grads, terms), next_carry

    if isinstance(task, CoupledTask):

        def coupled_share(params: Params) -> tuple[jax.Array, dict[str, Term]]:
            local = _encode(task, accumulation, _usable(params, frozen), batch, Noise(seed, rows_B))
            terms = task.compare(local, lax.all_gather(local, axes, tiled=True), rows_B)
            return _weighted_total(terms, scales), terms

        grads, terms = jax.grad(coupled_share, has_aux=True)(params)
    elif accumulation == 1:
        (grads, terms), carry = micro_gradient(carry, batch, rows_B)
    else:
        (grads, terms), carry = _accumulate(micro_gradient, accumulation, carry, batch, rows_B)
    gradient = Gradient(grads, terms, requests)
    # Even a sum over one device would copy every gradient on a CPU.
    return gradient if lax.axis_size(axes) == 1 else _summed(gradient, axes), carry


def _usable(params: Params, frozen: Params) -> Params:
    """The tree that the task reads. Under FSDP a layer's matrix is gathered when used, and the rest now."""

    def usable(path: jax.tree_util.KeyPath, leaf: Any) -> Any:
        if not is_shard(leaf) or (is_layer_matrix(path) and leaf.axis != -leaf.part.ndim):
            return leaf
        return gathered(leaf, leaf.part.dtype)

    return jax.tree.map_with_path(usable, with_frozen(params, frozen), is_leaf=is_shard)


def _summed(gradient: Gradient, axes: Axes) -> Gradient:
    """A shard's gradient has been summed among the devices that share its weight."""

    def summed(leaf: Any) -> Any:
        return lax.psum(leaf, tuple(axis for axis in axes if axis != FSDP) if is_shard(leaf) else axes)

    return jax.tree.map(summed, gradient, is_leaf=is_shard)


def _weighted_total(terms: Mapping[str, Term], scales: Mapping[str, jax.Array]) -> jax.Array:
    return sum((terms[name].total * scale for name, scale in scales.items()), jnp.float32(0))


def _encode(task: CoupledTask, count: int, params: Params, batch: Batch, noise: Noise) -> Any:
    """The backward pass computes each micro-batch again, so only one's activations are ever held."""
    if count == 1:
        return task.encode(params, batch, noise)

    @jax.checkpoint
    def encode(part: tuple[Batch, jax.Array]) -> Any:
        return task.encode(params, part[0], noise._replace(rows_B=part[1]))

    parts = jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), (batch, noise.rows_B))
    return jax.tree.map(lambda x: lax.collapse(x, 0, 2), lax.map(encode, parts))


def _accumulate(
    micro_gradient: Any, count: int, carry: Carry, batch: Batch, rows_B: jax.Array
) -> tuple[Any, Carry]:
    """Adds up `count` micro-batches. The carry can be most of a device's memory, so it changes in place."""
    size = len(rows_B) // count
    micro_gradient = jax.jit(micro_gradient)  # traced once for its shapes and the loop

    def rows_from(start: Any, carry: Carry) -> Any:
        return jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, size), (carry, batch, rows_B))

    def add_one(index: jax.Array, running: tuple[Any, Carry]) -> tuple[Any, Carry]:
        sums, carry = running
        start = index * size
        addends, part = micro_gradient(*rows_from(start, carry))
        carry = jax.tree.map(lambda x, new: lax.dynamic_update_slice_in_dim(x, new, start, 0), carry, part)
        return jax.tree.map(jnp.add, sums, addends), carry

    shapes, _ = jax.eval_shape(micro_gradient, *rows_from(0, carry))
    return lax.fori_loop(0, count, add_one, (jax.tree.map(jnp.zeros_like, shapes), carry))


def apply_gradient(
    direction: optax.GradientTransformation,
    by_branch: bool,
    new_weights: Collection[str],
    state: TrainState,
    gradient: Gradient,
    scalars: StepScalars,
) -> tuple[TrainState, StepMetrics]:
    """One update. If the loss or the gradient is not finite, it is skipped and the carry is reset."""
    norm = optax.tree.norm(gradient.grads)
    totals = [term.total for term in gradient.terms.values()]
    finite = jnp.isfinite(jnp.stack([norm, *totals])).all()

    def moved(path: jax.tree_util.KeyPath, old: jax.Array, by: jax.Array | None) -> jax.Array:
        is_new = path[0].key in new_weights or ".".join(entry.key for entry in path) in new_weights
        return old if by is None else old - (scalars.new_rate if is_new else scalars.learning_rate) * by

    def updated(params: Params, optimizer: Any) -> tuple[Params, Any]:
        updates, optimizer = direction.update(gradient.grads, optimizer, params)
        return jax.tree.map_with_path(moved, params, updates), optimizer

    before = (state.params, state.optimizer)
    if by_branch:
        params, optimizer = lax.cond(finite, updated, lambda *same: same, *before)
    else:
        params, optimizer = optax.tree.where(finite, updated(*before), before)
    carry = jax.tree.map(lambda x: jnp.where(finite, x, jnp.zeros_like(x)), state.carry)
    return TrainState(params, optimizer, carry), StepMetrics(gradient.terms, norm, finite, gradient.requests)
