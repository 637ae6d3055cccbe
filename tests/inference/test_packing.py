"""Packed rows: their plan, and that a text does not notice its neighbours."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from structxl_jax.config.schema import ModelConfig
from structxl_jax.inference.batching import Batcher
from structxl_jax.inference.packing import pack, slots
from structxl_jax.inference.text_encoder import TextEncoder
from structxl_jax.interop.model import LoadedModel
from structxl_jax.models.pretraining import PretrainingModel
from structxl_jax.tasks.embedder import Embedder
from tests.models.oracles import random_params
from tests.text.vocabularies import numbered_tokenizer
from tests.versions.test_translation import CONFIGS, PIECES

MINILM = ModelConfig("absolute", 6, 384, 12)


def shapes_and_padding(lengths, window=512):
    _, batches = pack(lengths, MINILM, Batcher(window, 32))
    return {batch[1:] for batch in batches}, sum(rows * length for _, rows, length in batches) / sum(lengths)


@given(st.lists(st.integers(2, 300), max_size=200), st.sampled_from([300, 512]))
def test_each_text_lies_whole_in_one_row_of_one_batch(lengths, window):
    rows, batches = pack(lengths, ModelConfig("absolute", 24, 1024, 16), Batcher(window, 32))
    assert sorted(index for row in rows for index in row) == list(range(len(lengths)))
    assert [row for chosen, *_ in batches for row in chosen] == list(range(len(rows)))
    for chosen, count, length in batches:
        assert len(chosen) <= count
        assert all(
            sum(lengths[i] for i in rows[n]) <= length and len(rows[n]) <= slots(length) for n in chosen
        )


def test_one_query_takes_one_short_row():
    assert shapes_and_padding([14])[0] == {(1, 16)}


def test_a_short_job_of_mixed_texts_has_one_shape_and_little_padding():
    random = np.random.default_rng(0)
    shapes, padding = shapes_and_padding(
        random.integers(8, 25, 200).tolist() + random.integers(60, 257, 60).tolist()
    )
    assert len(shapes) == 1 and padding < 1.1


def test_a_long_job_of_like_texts_gets_rows_that_fit_them():
    assert shapes_and_padding([256, *[150] * 2000])[1] < 1.1


def test_one_long_text_does_not_put_the_short_ones_in_long_rows():
    _, batches = pack([8000, *[10] * 4000], MINILM, Batcher(8192, 32))
    assert [length for *_, length in batches if length > 128] == [8192]


@pytest.mark.parametrize("config", CONFIGS.values(), ids=list(CONFIGS))
def test_packed_texts_get_the_vectors_of_their_own_states(config):
    params = random_params(PretrainingModel(config, PIECES, 0), deviation=0.3)
    embedder = Embedder(("cls", "lasttoken", "mean", "max"), length=160)
    model = LoadedModel("m", config, numbered_tokenizer(PIECES), params, embedder=embedder, stated_length=160)
    encoder, random = TextEncoder(model, None, None, "auto"), np.random.default_rng(0)
    texts = [
        " ".join(f"w{n}" for n in random.integers(6, PIECES, count)) for count in (0, 140, 3, 9, 50, 80, 1)
    ]
    expected = [np.hstack([x[0], x[-1], x.mean(axis=0), x.max(axis=0)]) for x in encoder.states(texts)]
    np.testing.assert_allclose(encoder.embed(texts), expected, atol=5e-5)
