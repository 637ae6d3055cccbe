"""`structxl_jax.load`, against the bare model on one unpadded row. tests/interop has transformers."""

import functools
import subprocess
import sys

import jax
import numpy as np
import pytest

import structxl_jax
from structxl_jax.errors import InputError
from structxl_jax.inference import batching, text_encoder
from structxl_jax.models.encoder import Encoder
from structxl_jax.models.pretraining import PretrainingModel
from structxl_jax.models.streams import Rows
from tests.interop import folders

CLS, SEP, MASK = 2, 3, 4


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    paths = {name: folders.write_model(tmp_path_factory.mktemp(name), name) for name in folders.BACKBONES}
    return lambda family, **options: structxl_jax.load(paths[family], **options)


def ids(count, seed=0):
    return np.random.default_rng([count, seed]).integers(6, folders.PIECES, count).tolist()


def spelled(numbers):
    return " ".join(f"w{number}" for number in numbers)


def row(family, numbers, ranks=None):
    tokens = np.array([[CLS, *numbers, SEP] if family == "bert" else [*numbers, SEP, CLS]])
    segments = np.where(tokens == CLS, 2 * (family == "xlnet"), 0)
    return Rows(tokens, segments, tokens >= 0, None if ranks is None else np.array([ranks]))


@functools.partial(jax.jit, static_argnums=0)
def plain_states(family, rows):
    encoder = Encoder(folders.architecture(family), folders.ROWS)
    return encoder.apply({"params": jax.device_put(folders.params(family)["encoder"])}, rows).content_BRD[0]


@functools.partial(jax.jit, static_argnums=0)
def plain_log_probabilities(family, rows, position):
    model = PretrainingModel(folders.architecture(family), folders.ROWS, 0)
    where = {"read_BR" if family == "bert" else "target_BP": position.reshape(1, 1)}
    return jax.nn.log_softmax(
        model.apply({"params": jax.device_put(folders.params(family))}, rows, **where).token_BRV[0, 0]
    )


def plain_score(family, numbers, window=1000):
    total = 0.0
    for index, number in enumerate(numbers):
        if family == "bert":
            rows, position = row(family, [*numbers[:index], MASK, *numbers[index + 1 :]]), index + 1
        else:
            places = np.arange(len(numbers) + 2)
            rows, position = row(family, numbers, 2 * (places // window) + (places == index)), index
        total += plain_log_probabilities(family, rows, np.int32(position))[number]
    return total


@pytest.mark.parametrize("family", ["bert", "xlnet"])
def test_batching_and_padding_change_no_result(load, family):
    encoder, documents = load(family), [ids(count, seed) for seed in range(17) for count in (20, 0, 5)]
    texts = list(map(spelled, documents))
    states, vectors = encoder.states(texts), encoder.embed(iter(texts))
    assert vectors.shape == (51, 16) and vectors.dtype == np.float32
    for numbers, state, vector, tokens in zip(documents, states, vectors, encoder.tokens(texts), strict=True):
        expected = plain_states(family, row(family, numbers))
        np.testing.assert_allclose(state, expected, atol=2e-5)
        np.testing.assert_allclose(vector, np.mean(np.asarray(expected), axis=0), atol=2e-5)
        assert len(tokens) == len(state) and tokens.index("[CLS]") == (
            0 if family == "bert" else len(state) - 1
        )
    chosen = [2, 1, 5, 8, 11]
    expected = [plain_score(family, documents[index]) for index in chosen]
    np.testing.assert_allclose(encoder.score([texts[index] for index in chosen]), expected, atol=1e-4)


@pytest.mark.parametrize("count", [23, 27])  # with 23, CLS is alone in the last window
def test_a_streamed_document_equals_one_pass_in_which_no_window_sees_a_later_one(load, count):
    encoder, numbers = load("xlnet", window=8, memory=24), ids(count)
    expected = plain_states("xlnet", row("xlnet", numbers, np.arange(count + 2) // 8))
    np.testing.assert_allclose(encoder.states(["w7", spelled(numbers)])[1], expected, atol=2e-5)
    np.testing.assert_allclose(encoder.embed([spelled(numbers)])[0], expected.mean(0), atol=2e-5)
    np.testing.assert_allclose(encoder.score([spelled(numbers)]), plain_score("xlnet", numbers, 8), atol=2e-4)


def test_a_longer_document_costs_more_passes_of_the_same_shape(load, monkeypatch):
    encoder, shapes, states = load("xlnet", window=8, memory=24), [], text_encoder._states_with_memory

    def recording(network, params, batch, memory):
        shapes.append((batch.token_BL.shape, memory.state_BNMD.shape, len(jax.live_arrays())))
        return states(network, params, batch, memory)

    monkeypatch.setattr(text_encoder, "_states_with_memory", recording)
    encoder.embed([spelled(ids(798))])
    assert len(shapes) == 100 and {shape[:2] for shape in shapes} == {((1, 8), (1, 2, 24, 16))}
    assert shapes[-1][2] <= shapes[2][2]


def test_a_long_text_on_the_absolute_backbone_is_read_whole_with_a_warning(load, caplog):
    encoder, numbers = load("bert"), ids(40)
    encoder.embed([spelled(ids(22))])
    assert not caplog.records
    first, second = (plain_states("bert", row("bert", part)) for part in (numbers[:20], numbers[20:]))
    states = encoder.states(["w7", spelled(numbers)])[1]
    np.testing.assert_allclose(states, np.concatenate([first[:-1], second[1:]]), atol=2e-5)
    assert "texts[1], exceed the 24 tokens" in caplog.text


def test_new_lengths_in_known_buckets_compile_nothing(load, caplog):
    load("bert").embed([spelled(ids(5)), spelled(ids(20))] * 5)
    with jax.log_compiles():
        load("bert").embed([spelled(ids(count)) for count in range(0, 23, 2)])
        assert not caplog.records
        jax.jit(lambda number: number)(1)
    assert "Finished tracing" in caplog.text


@pytest.mark.parametrize("pooling", ["max", "weightedmean"])
def test_a_long_text_is_pooled_over_all_its_windows(load, pooling):
    encoder, text = load("bert"), spelled(ids(40))
    (state_LD,) = encoder.states([text])
    weight_L = np.arange(1, len(state_LD) + 1)
    expected = {"max": state_LD.max(axis=0), "weightedmean": weight_L @ state_LD}[pooling]
    vector = encoder.embed([text], pooling=pooling, normalize=True)[0]
    np.testing.assert_allclose(vector, expected / np.linalg.norm(expected), atol=2e-5)


def test_bfloat16_stays_near_float32(load):
    narrow, wide = (load("xlnet", dtype=dtype).embed([spelled(ids(5))]) for dtype in ("bfloat16", "float32"))
    assert narrow.dtype == np.float32 and 0 < np.abs(narrow - wide).max() < 0.1


def test_no_texts_give_empty_results(load):
    encoder = load("bert")
    assert (encoder.embed([]).shape, encoder.states([]), encoder.score([]).shape) == ((0, 16), [], (0,))


def test_wrong_arguments_are_named(load, tmp_path):
    headless = folders.write_model(tmp_path, "bert", folders.without(folders.tensors("bert"), "cls."))
    for call, expected in [
        (lambda: load("bert").embed("w7 w8"), "texts is one string"),
        (lambda: load("bert").states(["w7", float("nan")]), r"texts\[1\] is nan, a float"),
        (lambda: load("bert", window=25), "has 24 positions"),
        (lambda: load("bert", memory=8), "no memory"),
        (lambda: load("xlnet", window=2), "at least 3"),
        (lambda: load("xlnet", dtype="half"), "Choose from"),
        (lambda: structxl_jax.load(headless).score(["w7"]), "has no token head"),
    ]:
        with pytest.raises(InputError, match=expected):
            call()


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, structxl_jax; print(*{'jax', 'numpy', 'tokenizers', 'etils'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""


def test_an_accelerators_batches_give_the_same_vectors_and_name_the_same_long_text(load, monkeypatch, caplog):
    listed = [spelled(ids(30 if number == 7 else 1 + number % 9, number)) for number in range(11)]
    expected = load("bert", window=16).embed(listed)
    caplog.clear()
    monkeypatch.setattr(batching, "memory_limit", lambda devices: 32 << 20)
    monkeypatch.setattr("structxl_jax.inference.texts._BLOCK_TEXTS", 3)
    np.testing.assert_allclose(load("bert", window=16).embed(listed), expected, atol=1e-5)
    assert "1 of the texts, such as texts[7]" in caplog.text
