import dataclasses
import operator
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from structxl_jax.config.backbones import BACKBONES
from structxl_jax.config.keys import flatten, nest
from structxl_jax.config.schema import ModelConfig, OptimizerConfig, PretrainConfig
from structxl_jax.config_files import load_pretrain_config
from structxl_jax.jobs.pretrain import build_task
from structxl_jax.models.functional import dense
from structxl_jax.tasks.flops import flops_per_step
from structxl_jax.training import orthogonal
from structxl_jax.training.loop import Job, train
from structxl_jax.training.optimizer import learning_rate, update_direction
from structxl_jax.training.orthogonal import Sharing
from structxl_jax.training.runs.saving import by_path
from structxl_jax.training.task import Noise
from structxl_jax.training.trainer import step_seed
from tests.training.test_step import advance
from tests.training.toy import ToyTask, assert_same_run, toy_spec, toy_trainer
from tests.training.toy_data import WIDTH, ToyBatches

MUON = {
    "optimizer": {"name": "muon", "schedule": "wsd", "momentum": 0.8, "weight_decay": 0.3, "clip_norm": 0.6},
    "optimizer.warmup_share": 0.5,
    "train.steps": 4,
}
MATRICES = ("layers.inner_kernel", "layers.outer_kernel")


class StackedTask(ToyTask):
    """Two stacked layers before the toy's own. Only their wide and tall kernels are for Muon."""

    def init_params(self, key):
        shapes = {"inner_kernel": (2, WIDTH, 8), "outer_kernel": (2, 8, WIDTH), "head_bias": (2, 2, 4)}
        draws = np.random.default_rng(0)
        layers = {name: jnp.float32(draws.normal(0, 0.5, shape)) for name, shape in shapes.items()}
        return super().init_params(key) | {"layers": layers}

    def measure(self, params, carry, batch, noise):
        hidden_BW, layers = batch.inputs_BW, params["layers"]
        for layer in range(2):
            weights = jax.tree.map(operator.itemgetter(layer), layers)
            inner_BF = dense(hidden_BW, weights["inner_kernel"], weights["head_bias"].ravel())
            hidden_BW += dense(jnp.tanh(inner_BF), weights["outer_kernel"])
        return super().measure(params, carry, batch._replace(inputs_BW=hidden_BW), noise)


def stacked_trainer(settings):
    return toy_trainer(settings, StackedTask())


def orthogonalized(matrix):
    """Newton-Schulz as Jordan et al. give it, in float64 and without choosing the shorter side."""
    matrix = matrix / np.linalg.norm(matrix)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix - 4.7750 * gram @ matrix + 2.0315 * gram @ gram @ matrix
    return matrix


def naive_direction(name, gradients):
    """From all of a weight's gradients so far."""

    def average(decay, values, count):
        return sum((1 - decay) * decay**age * value for age, value in enumerate(values[::-1])) / (
            1 - decay**count
        )

    count = len(gradients)
    if name not in MATRICES:
        squares = [gradient**2 for gradient in gradients]
        return average(0.9, gradients, count) / (np.sqrt(average(0.999, squares, count)) + 1e-6)
    nesterov = 0.8 * average(0.8, gradients, count + 1) + average(0.8, gradients[-1:], count)
    return 0.2 * np.sqrt(8) * np.stack([orthogonalized(layer) for layer in nesterov])


@pytest.fixture(scope="module")
def naive_muon():
    task, rows = StackedTask(), np.arange(16)

    def loss(params, carry, batch, seed):
        terms, carry = task.measure(params, carry, batch, Noise(seed, rows))
        error, size = (terms[name].total / terms[name].weight for name in ("error", "size"))
        return error + 0.1 * size, carry

    gradient_of = jax.jit(jax.grad(loss, has_aux=True))
    params, carry = flatten(jax.device_get(task.init_params(jax.random.key(0)))), task.init_carry(16)
    seen = {name: [] for name in params}
    for step, rate in enumerate([0.025, 0.05, 0.05, 0.05]):
        grads, carry = gradient_of(nest(params), carry, ToyBatches()(step, rows), step_seed(0, step))
        grads = {name: np.float64(grad) for name, grad in flatten(grads).items()}
        norm = np.sqrt(sum((grad**2).sum() for grad in grads.values()))
        for name in params:
            seen[name].append(grads[name] * min(1, 0.6 / norm))
            decay = 0.3 * params[name] * name.endswith("kernel")
            params[name] = np.float32(params[name] - rate * (naive_direction(name, seen[name]) + decay))
    return nest(params)


@pytest.mark.parametrize(
    "execution",
    [{"devices": 1}, {"devices": 8, "fsdp": 4, "accumulation": 2}, {"devices": 2, "strategy": "pmap"}],
    ids=str,
)
def test_muon_takes_the_naive_steps_layer_by_layer_on_any_devices(naive_muon, execution):
    state, _ = advance(stacked_trainer(MUON | {"execution": execution}), 4)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=2e-5), state.params, naive_muon)


@pytest.mark.parametrize(
    "execution", [{"devices": 8, "fsdp": 2}, {"devices": 8, "strategy": "pmap"}], ids=str
)
def test_a_pod_divides_the_matrices_within_groups(naive_muon, monkeypatch, execution):
    assert [orthogonal.group_size(devices) for devices in (1, 8, 40, 1024)] == [1, 8, 20, 32]
    monkeypatch.setattr(orthogonal, "_LARGEST_GROUP", 4)
    state, _ = advance(stacked_trainer(MUON | {"execution": execution}), 4)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=2e-5), state.params, naive_muon)


def test_fsdp_divides_muons_momentum():
    trainer = stacked_trainer(MUON | {"execution": {"devices": 8, "fsdp": 4}})
    momentum = trainer.abstract_state.optimizer["muon"].inner_state.mu["layers"]["inner_kernel"]
    assert momentum.sharding.shard_shape(momentum.shape) == (2, WIDTH, 2)


def test_layer_wise_decay_scales_muons_update_and_not_its_gradient():
    params = StackedTask().init_params(jax.random.key(0))

    def update(scales):
        direction = update_direction(OptimizerConfig(name="muon"), scales)
        return jax.jit(lambda tree: direction.update(tree, direction.init(tree), tree)[0])(params)

    whole, halved = update(None), update(lambda params: jax.tree.map(lambda _: 0.5, params))
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x / 2, y, atol=1e-6), whole, halved)


def test_muon_resumes_bit_for_bit(tmp_path):
    settings = MUON | {"train.checkpoint_every": 2, "train.log_every": 1}
    job = Job(stacked_trainer(settings), ToyBatches(), lambda step, params: {"loss": 0.0}, tokens_per_step=64)
    for name in ("whole", "resumed"):
        train(tmp_path / name, toy_spec(settings), job)
    (tmp_path / "resumed/checkpoints/4").rename(tmp_path / "lost")
    train(tmp_path / "resumed", toy_spec(settings), job)
    assert_same_run(tmp_path / "resumed", tmp_path / "whole")


def test_the_stored_names_of_both_optimizers_states():
    def stored(name):
        shapes = {"layers": {"inner_kernel": np.zeros((2, 3, 4)), "inner_bias": np.zeros((2, 4))}}
        state = jax.eval_shape(update_direction(OptimizerConfig(name=name)).init, shapes)
        return {path.removeprefix("optimizer/") for path in by_path("optimizer", state)}

    moments = {f"adam/{moment}/layers/inner_{name}" for moment in ("mu", "nu") for name in ("kernel", "bias")}
    assert stored("adamw") == {"adam/count", *moments}
    assert stored("muon") == {
        *(f"adam/inner_state/{path}" for path in ("count", "mu/layers/inner_bias", "nu/layers/inner_bias")),
        *(f"muon/inner_state/{path}" for path in ("count", "ns_coeffs", "mu/layers/inner_kernel")),
    }


def products_in(jaxpr):
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed,) = equation.params["dimension_numbers"][0][0]
            total += equation.outvars[0].aval.size * equation.invars[0].aval.shape[summed]
        elif inner := equation.params.get("jaxpr"):
            total += equation.params.get("length", 1) * products_in(inner.jaxpr)
    return total


@pytest.mark.parametrize("backbone", BACKBONES)
def test_muon_takes_each_layers_matrices_and_the_flops_count_what_it_multiplies(backbone):
    adamw = PretrainConfig(model=ModelConfig(backbone, 3, 16, 2))
    muon = dataclasses.replace(adamw, optimizer=OptimizerConfig(name="muon"))
    params = jax.eval_shape(build_task(muon, np.zeros(50, np.float32), "cpu").init_params, jax.random.key(0))
    direction = update_direction(muon.optimizer)
    state = jax.eval_shape(direction.init, params)
    taken = [
        name for name, moment in flatten(state["muon"].inner_state.mu).items() if jax.tree.leaves(moment)
    ]
    assert len(taken) >= 6 and all(re.fullmatch(r"encoder\.layers\.\w+_kernel", name) for name in taken)
    traced = jax.make_jaxpr(direction.update)(params, state, params)
    assert flops_per_step(muon, 50) - flops_per_step(adamw, 50) == 2 * products_in(traced.jaxpr) > 0


@pytest.mark.parametrize(
    ("warmup", "cooldown", "expected"),
    [
        (0.2, 0.4, [0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25]),
        (0.2, 0, [0.5, *[1] * 9]),
        (0.5, 0.9, [0.2, 0.4, 0.6, 0.8, 1, 1, 0.8, 0.6, 0.4, 0.2]),
    ],
)
def test_the_wsd_rate_rises_holds_and_falls(warmup, cooldown, expected):
    config = OptimizerConfig(1, warmup, schedule="wsd", cooldown_share=cooldown)
    assert [learning_rate(config, 10, step) for step in range(10)] == pytest.approx(expected)


def test_muon_in_bfloat16_is_close_to_float32_and_the_same_on_several_devices(naive_muon):
    start = stacked_trainer(MUON).init_state().params["layers"]["inner_kernel"]

    def moved(devices):
        trainer = stacked_trainer(MUON | {"execution": {"devices": devices}, "train.dtype": "bfloat16"})
        return np.asarray(advance(trainer, 4)[0].params["layers"]["inner_kernel"]) - np.asarray(start)

    alone, true = moved(1), naive_muon["layers"]["inner_kernel"] - np.asarray(start)
    assert 1e-4 < np.linalg.norm(alone - true) / np.linalg.norm(true) < 0.1
    assert np.linalg.norm(moved(8) - alone) < 0.02 * np.linalg.norm(alone)


@pytest.mark.parametrize("size", ["base", "large"])
def test_muon_costs_each_of_64_devices_under_a_tenth_of_its_model_work(size):
    config = load_pretrain_config(f"structxl2:{size}", {})
    params = jax.eval_shape(
        build_task(config, np.zeros(50, np.float32), "gpu").init_params, jax.random.key(0)
    )

    group = orthogonal.group_size(64)

    def first_devices_part(function, stack):
        return jnp.concatenate([function(stack[: len(stack) // group])] * group)

    direction = update_direction(config.optimizer, sharing=Sharing(group, first_devices_part, jnp.bfloat16))
    traced = jax.make_jaxpr(direction.update)(params, jax.eval_shape(direction.init, params), params)
    model_work = flops_per_step(dataclasses.replace(config, optimizer=OptimizerConfig()), 32000) / 64
    assert 0 < 2 * products_in(traced.jaxpr) < 0.1 * model_work
