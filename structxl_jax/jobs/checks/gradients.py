"""Compares the devices' gradient with one CPU's in float32, and that one with finite differences."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from structxl_jax.config.keys import nest
from structxl_jax.config.schema import ExecutionConfig, OptimizerConfig, PretrainConfig
from structxl_jax.data.objectives.batches import PretrainingBatch, training_batches
from structxl_jax.jobs.checks.miniature import (
    VOCAB_SIZE,
    Weights,
    by_path,
    gather_weights,
    miniature_config,
    synthetic_stores,
)
from structxl_jax.jobs.checks.results import Figure, Measurement
from structxl_jax.jobs.pretrain import build_task, build_trainer
from structxl_jax.tasks.kernel_trial import random_weights
from structxl_jax.tasks.pretraining import PretrainingTask
from structxl_jax.training.devices.placement import Placement, put_whole
from structxl_jax.training.runs.state import Carry, Params
from structxl_jax.training.task import Noise
from structxl_jax.training.trainer import step_seed


class Tolerance(NamedTuple):
    loss: float
    gradient: float


# The models ask for full precision in float32 products, so TF32 and a TPU's single pass get no allowance.
TOLERANCES = {"float32": Tolerance(1e-4, 1e-3), "bfloat16": Tolerance(1e-2, 0.1)}
SLOPE_TOLERANCES = {"along the gradient": 0.01, "at random": 0.05}

# Two layers and the last. Rows are longer than a kernel's tile, and no multiple of it.
_SIZES = {"model.layers": 3, "data.length": 160}
_STEP = 5  # rows have a memory by then
_REFERENCE_ROWS = 2  # at a time, so that the reference is the same small program for a pod's batch
_DEVIATION = 0.07  # fresh weights are so small that attention is uniform, and its faults would not show
_FLOOR = 0.1  # times the median weight's gradient norm. Some, such as a key's bias, have only rounding
_LOSS_CHANGE, _MAX_MOVE = 0.02, 0.02  # of a finite difference; the second is of a typical weight


class _Inputs(NamedTuple):
    params: Params
    carry: Carry
    batch: PretrainingBatch


@dataclasses.dataclass
class GradientCheck:
    """One backbone's small model and one batch, the same on every host."""

    backbone: str
    execution: ExecutionConfig
    scratch: Path
    overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def config(self, dtype: str, kernel: str) -> PretrainConfig:
        keys = {**_SIZES, **self.overrides, "train.dtype": dtype, "execution.kernel": kernel}
        config = miniature_config(self.backbone, self.execution, 2 * _REFERENCE_ROWS, keys)
        # Then Adam's first moment is the gradient itself, as the whole of the real step has made it.
        return dataclasses.replace(config, optimizer=OptimizerConfig(beta1=0, clip_norm=0))

    def compare(self, dtype: str, kernel: str) -> Measurement:
        loss, gradient = self._on_devices(self.config(dtype, kernel))
        true_loss, true_gradient = self._reference
        sizes = _sizes(true_gradient)
        worst, error = _worst(
            {path: _norm(gradient[path] - true_gradient[path]) / sizes[path] for path in sizes}
        )
        figures = [
            Figure("loss error", abs(loss / true_loss - 1), TOLERANCES[dtype].loss),
            Figure("gradient error", error, TOLERANCES[dtype].gradient),
        ]
        return Measurement(figures, f"worst: {worst}")

    def compare_slopes(self) -> Measurement:
        """The reference shares the hand-written gradients with the devices. Differences of losses do not.

        A slope along the gradient shows a wrong size. One at random also shows a part that is missing.
        """
        loss_of, rows = jax.jit(self._loss), self._part(0, self._scales(slice(_REFERENCE_ROWS)))
        params = by_path(self._inputs.params)
        on_cpu = _on_cpu(params)
        gradient = by_path(self._loss_and_gradient(nest(on_cpu, "/"), *rows)[1])
        random = np.random.default_rng(0)

        def error(path: str, direction: np.ndarray, usual_slope: float) -> float:
            def rise(step: float) -> float:
                ends = (_on_cpu({path: params[path] + move * direction}) for move in (step, -step))
                ahead, behind = (float(loss_of(nest(on_cpu | end, "/"), *rows)) for end in ends)
                return ahead - behind

            step = min(_LOSS_CHANGE / usual_slope, _MAX_MOVE * direction.size**0.5)
            slope = (8 * rise(step / 2) - rise(step)) / (6 * step)  # exact up to the fourth power
            return abs(slope - np.vdot(gradient[path], direction)) / usual_slope

        along, across = {}, {}
        for path, size in _sizes(gradient).items():
            drawn = random.standard_normal(params[path].shape)
            along[path] = error(path, gradient[path] / (_norm(gradient[path]) or 1), size)
            across[path] = error(path, drawn / _norm(drawn), size / drawn.size**0.5)
        worst = [_worst(along), _worst(across)]
        figures = [
            Figure(f"error {name}", value, tolerance)
            for (name, tolerance), (_, value) in zip(SLOPE_TOLERANCES.items(), worst, strict=True)
        ]
        return Measurement(figures, f"worst: {', '.join(dict.fromkeys(path for path, _ in worst))}")

    def _on_devices(self, config: PretrainConfig) -> tuple[float, Weights]:
        placement, (params, carry, batch) = Placement(config.execution), self._inputs
        task = build_task(config, np.zeros(VOCAB_SIZE, np.float32), placement.platform)
        trainer = build_trainer(task, placement)
        state = trainer.to_global(trainer.init_state(params))
        carry = jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), carry, state.carry)
        state = trainer.from_global(state._replace(carry=put_whole(carry, trainer.shardings.carry)))
        state, metrics = trainer.step(
            state, jax.tree.map(lambda leaf: leaf[trainer.local_rows], batch), _STEP
        )
        terms = trainer.fetch(metrics).terms
        loss = sum(
            coefficient * float(terms[name].total / (terms[name].weight or 1))
            for name, coefficient in task.loss_coefficients.items()
        )
        return loss, gather_weights(trainer.to_global(state).optimizer["adam"].mu, placement)

    @functools.cached_property
    def _task(self) -> PretrainingTask:
        config = dataclasses.replace(self.config("float32", "plain"), execution=ExecutionConfig())
        return build_task(config, np.zeros(VOCAB_SIZE, np.float32), "cpu")

    @functools.cached_property
    def _inputs(self) -> _Inputs:
        task, random = self._task, np.random.default_rng(0)
        config, rows = task.config, task.config.train.batch_size

        def carry_leaf(like: jax.ShapeDtypeStruct) -> np.ndarray:
            is_count = jnp.issubdtype(like.dtype, jnp.integer)
            values = (
                np.full(like.shape, config.data.memory_length) if is_count else random.normal(size=like.shape)
            )
            return values.astype(like.dtype)

        return _Inputs(
            random_weights(jax.eval_shape(lambda: task.init_params(jax.random.key(0))), _DEVIATION, random),
            jax.tree.map(carry_leaf, jax.eval_shape(lambda: task.init_carry(rows))),
            training_batches(config, synthetic_stores(config, VOCAB_SIZE, self.scratch))(
                _STEP, np.arange(rows)
            ),
        )

    @functools.cached_property
    def _reference(self) -> tuple[float, Weights]:
        """The loss and gradient by none of the step's code: no mesh, no accumulation and no collective."""
        params, scales = jax.device_put(self._inputs.params, _cpu()), self._scales(slice(None))
        loss = 0.0
        gradient: Weights = {}
        for first in range(0, self._task.config.train.batch_size, _REFERENCE_ROWS):
            share, addend = self._loss_and_gradient(params, *self._part(first, scales))
            loss += float(share)
            gradient = {path: gradient.get(path, 0) + leaf for path, leaf in by_path(addend).items()}
        return loss, gradient

    def _scales(self, rows: slice) -> dict[str, np.float32]:
        batch = jax.device_put(jax.tree.map(lambda leaf: leaf[rows], self._inputs.batch), _cpu())
        weights = self._task.loss_weights(batch)
        coefficients = self._task.loss_coefficients
        return {
            name: np.float32(factor / (float(weights[name]) or 1)) for name, factor in coefficients.items()
        }

    def _part(self, first: int, scales: Mapping[str, np.float32]) -> tuple[Any, ...]:
        """The arguments of `_loss` after the parameters."""
        rows_B = first + np.arange(_REFERENCE_ROWS, dtype=np.int32)
        carry, batch = jax.tree.map(lambda leaf: leaf[rows_B], (self._inputs.carry, self._inputs.batch))
        noise = Noise(step_seed(self._task.config.seed, _STEP), rows_B)  # type: ignore[arg-type]
        return jax.device_put((carry, batch, noise, scales), _cpu())

    def _loss(
        self, params: Params, carry: Carry, batch: PretrainingBatch, noise: Noise, scales: Mapping[str, Any]
    ) -> jax.Array:
        terms, _ = self._task.measure(params, carry, batch, noise)
        return jnp.stack([terms[name].total * scale for name, scale in scales.items()]).sum()

    @functools.cached_property
    def _loss_and_gradient(self) -> Any:
        return jax.jit(jax.value_and_grad(self._loss))


def _cpu() -> Any:
    return jax.local_devices(backend="cpu")[0]


def _on_cpu(weights: Weights) -> dict[str, jax.Array]:
    return jax.device_put({path: leaf.astype(np.float32) for path, leaf in weights.items()}, _cpu())


def _norm(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values).sum()))


def _sizes(gradient: Weights) -> dict[str, float]:
    """The norm by which each weight's error is divided."""
    norms = {path: _norm(leaf) for path, leaf in gradient.items()}
    floor = _FLOOR * float(np.median(list(norms.values())))
    return {path: max(norm, floor) for path, norm in norms.items()}


def _worst(errors: Mapping[str, float]) -> tuple[str, float]:
    path = list(errors)[np.argmax(list(errors.values()))]  # unlike `max`, it never passes over a NaN
    return path, float(errors[path])
