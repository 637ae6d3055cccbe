import jax
import jax.numpy as jnp
import numpy as np
import pytest

from structxl_jax.config.schema import ModelConfig
from structxl_jax.models import positions
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.encoder import Compute, Encoder
from structxl_jax.models.positions import distance_sinusoids, shift_consecutive, shift_scattered
from structxl_jax.models.streams import Memory, Rows
from tests.models.oracles import random_params

RELATIVE = ModelConfig(backbone="relative", layers=2, width=16, heads=2)
VOCABULARY = 30


def encoder_with(config=RELATIVE, **compute):
    encoder = Encoder(config, VOCABULARY, Compute(**compute))
    params = random_params(encoder, deviation=0.3)
    return jax.jit(lambda rows, **inputs: encoder.apply({"params": params}, rows, **inputs))


def random_rows(length, **fields):
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=(2, length))
    return Rows(tokens, np.tile(np.arange(length) > length // 2, (2, 1)).astype(int), tokens >= 0, **fields)


def test_a_reversed_row_gives_the_mirrored_outputs():
    encode, targets = encoder_with(), np.array([[1, 7], [0, 11]])
    rows = random_rows(12, rank_BL=np.random.default_rng(1).integers(4, size=(2, 12)))
    forwards = encode(rows, target_BP=targets)
    mirrored = jax.tree.map(lambda x: x[:, ::-1], rows).replace(backward_B=np.array([True, False]))
    backwards = encode(mirrored, target_BP=11 - targets)
    np.testing.assert_allclose(backwards.content_BRD[0, ::-1], forwards.content_BRD[0], atol=1e-5)
    np.testing.assert_allclose(backwards.query_BPD[0], forwards.query_BPD[0], atol=1e-5)
    assert np.abs(backwards.content_BRD[1, ::-1] - forwards.content_BRD[1]).max() > 0.01


def test_a_query_with_nothing_to_see_attends_to_nothing():
    encode, rows = encoder_with(), random_rows(8, rank_BL=np.tile(np.arange(8), (2, 1)))
    query_BPD = encode(rows, target_BP=np.array([[0, 1], [0, 1]])).query_BPD
    assert np.isfinite(query_BPD).all()
    np.testing.assert_array_equal(query_BPD[0, 0], query_BPD[1, 0])
    assert np.abs(query_BPD[0, 1] - query_BPD[1, 1]).max() > 0.01


def test_unfilled_memory_and_padding_change_nothing():
    encode, rows = encoder_with(), random_rows(8)
    noise = Memory(
        np.random.default_rng(2).normal(size=(2, 2, 6, 16)).astype(np.float32), np.zeros(2, np.int32)
    )
    padded = jax.tree.map(lambda x: np.pad(x, [(0, 0), (3, 0)]), rows)
    np.testing.assert_allclose(
        encode(padded, memory=noise).content_BRD[:, 3:], encode(rows).content_BRD, atol=1e-5
    )


def test_bfloat16_stays_near_float32_at_distances_over_256():
    """bfloat16 has no 601: rounded distances would give neighbours the same sinusoid."""
    table = distance_sinusoids(length=400, memory_length=300, width=16, clamp=0)
    np.testing.assert_allclose(table[:, 0], np.sin(np.arange(699, -400, -1)), atol=1e-4)
    # The last token sees only itself and two tokens far away, so their distances decide its state.
    rows = random_rows(604).replace(present_BL=np.tile(np.isin(np.arange(604), [0, 2, 603]), (2, 1)))
    exact, rounded = (
        encoder_with(dtype=dtype)(rows, read_BR=np.full((2, 1), 603)).content_BRD
        for dtype in (jnp.float32, jnp.bfloat16)
    )
    assert rounded.dtype == jnp.bfloat16
    np.testing.assert_allclose(rounded.astype(np.float32), exact, atol=0.06)


def test_the_shifts_and_their_gradients_match_plain_indexing():
    random, queries, keys = np.random.default_rng(0), 5, 7
    scores, probe = (
        random.normal(size=(2, 3, queries, width)).astype(np.float32) for width in (queries + keys, keys)
    )
    scattered = random.integers(6, size=(2, queries))
    for shift, first_BQ in [
        (shift_consecutive, queries - 1 - np.arange(queries)[None]),
        (lambda x: shift_scattered(x, scattered, 6), 5 - scattered),
    ]:
        index = first_BQ[:, None, :, None] + np.arange(keys)
        (ours, our_pullback), (plain, pullback) = (
            jax.vjp(function, scores)
            for function in (shift, lambda x, index=index: jnp.take_along_axis(x, index, -1))
        )
        np.testing.assert_array_equal(ours, plain)
        np.testing.assert_array_equal(our_pullback(probe), pullback(probe))


def test_gradients_with_dropout_match_finite_differences():
    encoder = Encoder(ModelConfig(backbone="relative", layers=1, width=16, heads=2), VOCABULARY)
    params, direction = random_params(encoder, deviation=0.3), random_params(encoder, seed=1, deviation=0.3)
    dropout, probe = (
        Dropout.seeded(0.3, jnp.uint32(1), jnp.arange(2)),
        np.random.default_rng(0).normal(size=(2, 8, 16)),
    )

    @jax.jit
    @jax.value_and_grad
    def loss(distance):
        moved = jax.tree.map(lambda param, step: param + distance * step, params, direction)
        return jnp.sum(encoder.apply({"params": moved}, random_rows(8), dropout=dropout).content_BRD * probe)

    np.testing.assert_allclose(loss(0.0)[1], (loss(2e-3)[0] - loss(-2e-3)[0]) / 4e-3, rtol=2e-3)


def test_dropout_has_its_rate_and_is_independent_across_rows_steps_and_places():
    def kept(step_seed, place, rows=(0, 1)):
        return np.asarray(
            Dropout.seeded(0.1, jnp.uint32(step_seed), jnp.array(rows)).at(place)(jnp.ones((2, 50_000)))
        )

    assert np.unique(kept(0, 0)) == pytest.approx([0, 1 / 0.9])
    masks = np.concatenate(
        [kept(0, 0), kept(1, 0), kept(0, 1), *(np.roll(kept(0, 0), n, 1) for n in (1, 64, 768))]
    )
    np.testing.assert_allclose((masks == 0).mean(1), 0.1, atol=0.005)
    np.testing.assert_allclose(np.corrcoef(masks), np.eye(len(masks)), atol=0.02)
    np.testing.assert_array_equal(kept(0, 0, rows=(1, 0))[0], kept(0, 0)[1])


@pytest.mark.parametrize("slack", [0, 1, 2, 5, 8, 11])
def test_the_accelerators_shift_gives_each_query_its_own_slice(slack):
    values = np.random.default_rng(0).normal(size=(2, 3, slack + 1, slack + 4)).astype(np.float32)
    starts = np.stack([np.arange(slack + 1), np.arange(slack + 1)[::-1]])
    wanted = np.take_along_axis(values, starts[:, None, :, None] + np.arange(4), axis=-1)
    np.testing.assert_array_equal(
        jax.jit(positions._selected_slices, static_argnums=2)(values, starts, 4), wanted
    )
