import functools

import jax
import numpy as np
import pytest
import scipy.special

from structxl_jax.config_files import load_pretrain_config
from structxl_jax.data.mixture import WeightedStore, log_frequencies
from structxl_jax.data.objectives.batches import blank_batch
from structxl_jax.data.store_writer import write_store
from structxl_jax.inference.heldout import HeldoutScorer
from structxl_jax.jobs.pretrain import build_task, build_trainer
from structxl_jax.tasks.flops import flops_per_step
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.task import Noise
from tests.objectives.corpora import batches_of, config_of, random_documents, store_of
from tests.tasks.tiny import random_task
from tests.text.vocabularies import numbered_tokenizer


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    documents = random_documents(80, sentences=(1, 5), words=(3, 9))
    return store_of(tmp_path_factory.mktemp("task"), documents[:50], heldout=documents[50:])


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("xlnet:base", 116_750_336),
        ("xlnet:large", 360_300_800),
        ("bert:base", 111_243_010),
        ("bert:large", 337_741_058),
        ("structbert:base", 111_243_010 + 769),
        ("structxl:base", 116_750_336 + 769 * (768 + 3)),
    ],
)
def test_parameter_counts(name, count):
    task = build_task(load_pretrain_config(name, {}), np.zeros(32_000, np.float32), "tpu")
    assert (
        sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(task.init_params, jax.random.key(0))))
        == count
    )


@pytest.mark.parametrize("recipe", ["xlnet", "structbert"])
def test_the_analytic_flops_are_just_under_the_compilers(recipe):
    config = load_pretrain_config(
        f"{recipe}:base", {"model.layers": 3, "train.batch_size": 2, "model.dropout": 0}
    )
    task = build_task(config, np.zeros(32_000, np.float32), "cpu")

    def loss(params, memory, batch):
        return task.measure(params, memory, batch, None)[0]["token_loss"].total

    shapes = jax.eval_shape(lambda: (task.init_params(jax.random.key(0)), task.init_carry(2)))
    counted = jax.jit(jax.grad(loss)).lower(*shapes, blank_batch(config, 2)).cost_analysis()["flops"]
    assert 0.92 < flops_per_step(config, 32_000) / counted <= 1


def test_terms_are_the_weighted_cross_entropies_and_baselines(store):
    config = config_of("structbert", model__layers=1, objective__shuffle_rate=0.2)
    (task, params), batch = random_task(config), batches_of(store, config)(0, np.arange(8))
    both = jax.jit(lambda: (task.predict(params, None, batch), task.measure(params, None, batch, None)))
    predictions, (terms, _) = jax.tree.map(np.asarray, both())
    count = batch.targets.label_BP.shape[1]
    for name, logits, labels, weights in [
        ("token", predictions.token_BRV[:, :count], *batch.targets[1:]),
        ("word_order", predictions.token_BRV[:, count:], *batch.shuffled[1:]),
        ("sentence", predictions.sentence_BC, batch.relation_B, batch.relation_weight_B),
    ]:
        logits, labels = np.asarray(logits)[weights > 0], labels[weights > 0]
        losses = -scipy.special.log_softmax(logits, -1)[np.arange(len(labels)), labels]
        assert tuple(map(float, terms[f"{name}_loss"])) == pytest.approx(
            (losses.sum(), len(labels)), rel=1e-5
        )
        assert terms[f"{name}_accuracy"].total == 100 * (logits.argmax(-1) == labels).sum()
        assert task.loss_weights(batch)[f"{name}_loss"] == len(labels) > 0
    text = store.train.tokens(0, store.train.num_tokens)
    frequencies = np.bincount(text[text >= 6]) / (text >= 6).sum()
    unigram = -np.log(frequencies[batch.targets.label_BP[batch.targets.weight_BP > 0]]).sum()
    assert float(terms["unigram_loss"].total) == pytest.approx(unigram, rel=0.01)


@pytest.mark.parametrize(
    ("recipe", "layers"), [pytest.param("structxl", 2, marks=pytest.mark.full), ("structbert", 1)]
)
def test_bfloat16_gradients_stay_near_float32(store, recipe, layers):
    def gradients(dtype):
        config = config_of(
            recipe, model__layers=layers, train__dtype=dtype, train__batch_size=32, model__dropout=0.1
        )
        (task, params), batch = random_task(config), batches_of(store, config)(0, np.arange(32))

        def loss(params):
            terms, _ = task.measure(params, task.init_carry(32), batch, Noise(np.uint32(0), np.arange(32)))
            return sum(terms[name].total for name in task.loss_coefficients)

        return jax.device_get(jax.jit(jax.grad(loss))(params))

    exact, rounded = gradients("float32"), gradients("bfloat16")
    errors = jax.tree.map(lambda a, b: float(np.linalg.norm(a - b) / (np.linalg.norm(a) + 1)), exact, rounded)
    assert 0 < max(jax.tree.leaves(errors)) < 0.06, errors


def trained(store, recipe, **execution):
    """Each step's terms, and the state after three steps, with dropout, memory and reversed rows."""
    overrides = {f"execution__{key}": value for key, value in execution.items()}
    config = config_of(recipe, model__dropout=0.1, train__steps=3, optimizer__epsilon=1e-2, **overrides)
    (task, params), batches = random_task(config), batches_of(store, config)
    trainer = build_trainer(task, Placement(config.execution))
    state, terms = trainer.init_state(params), []
    for step in range(3):
        batch = batches(step, np.arange(8))
        state, metrics = trainer.step(state, batch, step)
        terms.append(trainer.fetch(metrics)[:2])
    assert recipe != "structxl" or len(set(batch.targets.weight_BP.sum(1))) > 1, "rows should weigh unequally"
    return terms, jax.device_get(trainer.to_global(state))


@pytest.fixture(scope="module")
def on_one_device(store):
    return functools.cache(lambda recipe: trained(store, recipe, devices=1))


def assert_all_close(ours, reference, **tolerances):
    jax.tree.map(functools.partial(np.testing.assert_allclose, **tolerances), ours, reference)


@pytest.mark.parametrize(
    "execution",
    [
        {"devices": 4, "fsdp": 2, "accumulation": 2, "remat": "layer", "scan_layers": "on"},
        pytest.param({"devices": 2, "strategy": "pmap", "remat": "attention"}, marks=pytest.mark.full),
    ],
    ids=str,
)
def test_every_way_to_run_the_step_agrees(store, on_one_device, execution):
    assert_all_close(trained(store, "structxl", **execution), on_one_device("structxl"), rtol=1e-4, atol=2e-5)


@pytest.mark.full
@pytest.mark.parametrize("execution", [{"fsdp": 4, "remat": "layer"}, {"strategy": "pmap"}], ids=str)
def test_the_rotary_backbone_with_muon_agrees_on_eight_devices(store, on_one_device, execution):
    terms, state = trained(store, "structxl2", **execution)
    wanted_terms, wanted = on_one_device("structxl2")
    assert_all_close((terms, state.params), (wanted_terms, wanted.params), rtol=1e-3, atol=1e-4)


def test_heldout_scores_do_not_depend_on_the_batch_size_or_the_seed(store):
    scores = []
    for batch_size in (1, 7):
        config = config_of(
            "structxl",
            model__layers=1,
            heldout__batch_size=batch_size,
            heldout__run_windows=3,
            seed=batch_size,
            execution__devices=1,
        )
        task, params = random_task(config)
        scores.append(HeldoutScorer(task, [WeightedStore(store, 1.0)], Placement(config.execution))(params))
    assert scores[0]["pairs"] > 5
    assert scores[1] == pytest.approx(scores[0], rel=1e-5)


def test_a_fresh_model_is_the_unigram_model_and_a_mixture_is_scored_by_store(tmp_path):
    skewed = [[[6] * 9 + [7, 8]] * 9] * 20
    # The second store's held-out text is shorter than one window.
    stores = (
        store_of(tmp_path / "a", random_documents(40)),
        store_of(tmp_path / "b", skewed, heldout=[[[6] * 7]]),
    )
    sources, config = (
        [WeightedStore(stores[0], 0.25), WeightedStore(stores[1], 0.75)],
        config_of("xlnet", model__layers=1, execution__devices=1),
    )
    task = build_task(config, log_frequencies(sources[1:]), "cpu")
    scores = HeldoutScorer(task, sources, Placement(config.execution))(
        jax.jit(task.init_params)(jax.random.key(0))
    )
    assert scores["store_2_token_loss"] == pytest.approx(-np.log(9 / 11), abs=0.1)
    assert scores["store_2_token_loss"] == pytest.approx(scores["store_2_unigram_loss"], abs=0.05)
    assert scores["token_loss"] == pytest.approx(
        0.25 * scores["store_1_token_loss"] + 0.75 * scores["store_2_token_loss"]
    )


def test_a_store_without_heldout_text_is_not_scored(tmp_path, caplog):
    store = write_store(tmp_path / "store", numbered_tokenizer(60), random_documents(40))
    config = config_of("xlnet", execution__devices=1)
    task, params = random_task(config)
    assert (
        HeldoutScorer(task, [WeightedStore(store, 1.0)], Placement(config.execution))(params)["token_loss"]
        is None
    )
    assert "no held-out text" in caplog.text
