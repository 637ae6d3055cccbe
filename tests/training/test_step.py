import jax
import numpy as np
import optax
import pytest

from structxl_jax.config.schema import OptimizerConfig
from structxl_jax.errors import InputError
from structxl_jax.training.optimizer import decays, learning_rate
from structxl_jax.training.step import Requests
from structxl_jax.training.task import Noise
from tests.training.toy import ToyTask, assert_same_bits, shared_trainer, toy_config, toy_trainer
from tests.training.toy_data import ToyBatches

STEPS = 4
CLIPPED = {"optimizer.clip_norm": 0.6, "optimizer.weight_decay": 0.3, "optimizer.warmup_share": 0.25}


def advance(trainer, steps, batches=None):
    state, metrics = trainer.init_state(), []
    for step in range(steps):
        state, started = trainer.step(state, (batches or ToyBatches())(step, trainer.local_rows), step)
        metrics.append(trainer.fetch(started))
    return jax.device_get(trainer.to_global(state)), metrics


@pytest.fixture(scope="module")
def textbook():
    """The whole batch at once, with optax's ready-made AdamW."""
    task, rows = ToyTask(), np.arange(16)
    rates = 0.05 * np.array([1 / 3, 2 / 3, 1, 1], np.float32)
    mask = {"dense": {"kernel": True, "bias": False}}
    adamw = optax.adamw(lambda count: jax.numpy.asarray(rates)[count], eps=1e-6, weight_decay=0.3, mask=mask)
    optimizer = optax.chain(optax.clip_by_global_norm(0.6), adamw)

    def loss(params, carry, batch, seed):
        terms, carry = task.measure(params, carry, batch, Noise(seed, rows))
        error, size = (terms[name].total / terms[name].weight for name in ("error", "size"))
        return error + 0.1 * size, carry

    @jax.jit
    def update(params, moments, carry, batch, seed):
        grads, carry = jax.grad(loss, has_aux=True)(params, carry, batch, seed)
        updates, moments = optimizer.update(grads, moments, params)
        return optax.apply_updates(params, updates), moments, carry, optax.tree.norm(grads)

    params = task.init_params(jax.random.key(0))
    moments, carry, norms = optimizer.init(params), task.init_carry(16), []
    for step in range(STEPS):
        seed = np.random.SeedSequence([0, step]).generate_state(1)[0]
        params, moments, carry, norm = update(params, moments, carry, ToyBatches()(step, rows), seed)
        norms.append(norm)
    assert min(norms) < 0.6 < max(norms), "both sides of the clip should be reached"
    return params, carry, norms


@pytest.mark.parametrize(
    "execution",
    [
        {"devices": 1},
        {"devices": 1, "accumulation": 4},
        {"devices": 8},
        {"devices": 8, "fsdp": 4, "accumulation": 2},
        {"devices": 8, "strategy": "pmap"},
        {"devices": 2, "strategy": "pmap", "accumulation": 2},
    ],
    ids=str,
)
def test_every_way_to_divide_the_batch_takes_the_textbook_step(textbook, execution):
    state, metrics = advance(toy_trainer(CLIPPED | {"execution": execution}), STEPS)
    actual = (state.params, state.carry, [step.gradient_norm for step in metrics])
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=2e-6), actual, textbook)


def test_fsdp_divides_parameters_and_moments_and_the_step_reuses_their_memory():
    trainer = toy_trainer({"execution.devices": 8, "execution.fsdp": 4})
    before = trainer.init_state()
    after, _ = trainer.step(before, ToyBatches()(0, trainer.local_rows), 0)
    for tree in (after.params, after.optimizer["adam"].mu, after.optimizer["adam"].nu):
        assert tree["dense"]["kernel"].addressable_shards[0].data.shape == (1, 4)
    assert after.carry["memory"].addressable_shards[0].data.shape == (2, 4)
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(before))


def test_the_accelerators_form_of_the_update_is_the_textbook_one_too(textbook):
    state, _ = advance(toy_trainer(CLIPPED, platform="tpu"), STEPS)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=2e-6), state.params, textbook[0])


def test_a_gpus_step_is_compiled_to_be_deterministic_if_asked(monkeypatch):
    options, jit = [], jax.jit

    def noting(function, **keywords):
        options.append(keywords.get("compiler_options"))
        return jit(function, **keywords)

    monkeypatch.setattr(jax, "jit", noting)
    advance(
        toy_trainer({"execution.deterministic": True}, platform="gpu"), 1
    )  # XLA refuses an unknown option
    assert {"xla_gpu_deterministic_ops": True} in options
    with pytest.raises(InputError, match="strategy=mesh"):
        toy_config({"execution.deterministic": True, "execution.strategy": "pmap"})


@pytest.mark.parametrize(("strategy", "platform"), [("mesh", "cpu"), ("mesh", "tpu"), ("pmap", "cpu")])
def test_a_nan_in_one_row_teaches_nothing_and_empties_every_carry(strategy, platform):
    trainer = toy_trainer({"execution.devices": 2, "execution.strategy": strategy}, platform=platform)
    before, _ = advance(trainer, 2)
    after, metrics = advance(trainer, 3, ToyBatches(poisoned=(2,)))
    assert [step.finite for step in metrics] == [True, True, False]
    assert_same_bits(after[:2], before[:2])
    assert before.carry["age"].all() and not any(leaf.any() for leaf in jax.tree.leaves(after.carry))


def test_a_term_with_no_weight_is_not_a_division_by_zero():
    def light(step, rows):
        return ToyBatches()(step, rows)._replace(weights_B=np.ones(len(rows), np.float32))

    _, (metrics,) = advance(shared_trainer(), 1, light)
    assert metrics.terms["size"].weight == 0 and metrics.finite and metrics.gradient_norm > 0


def test_given_parameters_are_copied_and_not_used_up():
    trainer = shared_trainer()
    given = {"dense": {"kernel": np.eye(4, dtype=np.float32), "bias": np.ones(4, np.float32)}}
    state = trainer.init_state(given)
    np.testing.assert_array_equal(jax.numpy.copy(state.params["dense"]["kernel"]), np.eye(4))
    jax.block_until_ready(trainer.step(state, ToyBatches()(0, trainer.local_rows), 0))
    np.testing.assert_array_equal(given["dense"]["kernel"], np.eye(4))


def test_the_models_init_is_traced_once_for_both_shapes_and_values():
    traces = []

    class Counting(ToyTask):
        def init_params(self, key):
            traces.append(key)
            return super().init_params(key)

    trainer = toy_trainer(task=Counting())
    assert trainer.parameter_count == 20
    trainer.init_state()
    assert len(traces) == 1


def test_requests_come_back_with_the_metrics():
    trainer = toy_trainer({"execution.devices": 2})
    batch = ToyBatches()(0, trainer.local_rows)
    _, metrics = trainer.step(trainer.init_state(), batch, 0, Requests(stop=True))
    assert [bool(count) for count in trainer.fetch(metrics).requests] == [False, True]


def test_the_rate_rises_and_falls_in_straight_lines_and_is_never_zero():
    config = OptimizerConfig(learning_rate=1, warmup_share=0.4)
    rates = [learning_rate(config, 10, step) for step in range(10)]
    assert rates == pytest.approx([0.25, 0.5, 0.75, 1, 1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6])
    for share in (0, 0.1, 1):
        assert learning_rate(OptimizerConfig(learning_rate=1, warmup_share=share), 1, 0) == 1


def test_decay_goes_by_name_and_not_by_rank():
    stacked = np.zeros((2, 3))
    params = {"layers": {"bias": stacked, "scale": stacked, "query_kernel": stacked}, "embedding": stacked}
    assert decays(params) == {
        "layers": {"bias": False, "scale": False, "query_kernel": True},
        "embedding": True,
    }


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"train.batch_size": 20, "execution.devices": 8}, "to 16 or 24, or execution.devices to 5"),
        ({"train.batch_size": 3, "execution.devices": 8}, "to 8, or execution.devices to 3"),
        ({"execution.accumulation": 5}, "to 15 or 20, or execution.accumulation to 4"),
        ({"execution.devices": 9}, "at most the 8"),
        ({"execution.devices": 8, "execution.fsdp": 3}, "1, 2, 4, 8"),
        ({"execution.devices": 2, "execution.fsdp": 2, "execution.strategy": "pmap"}, "strategy=mesh"),
    ],
)
def test_a_layout_that_does_not_divide_names_one_that_would(settings, cure):
    with pytest.raises(InputError, match=cure):
        toy_trainer(settings)
