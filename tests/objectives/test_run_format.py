"""A stored run resumes with these very batches, so a change to a digest here needs a new run format."""

import numpy as np
import pytest

from structxl_jax.data import order
from structxl_jax.data.mixture import WeightedStore
from structxl_jax.data.objectives.batches import PretrainingBatches, training_batches
from structxl_jax.data.sampling import HeldoutSampler
from tests.objectives.corpora import config_of, digest, store_of
from tests.text.vocabularies import word_piece_tokenizer

RECORDED = [
    ("bert", {}, "1eca4274f1b6 8ecb8721a7be cc13cfeaeed0"),
    (
        "bert",
        {"objective__whole_words": True, "objective__sentence": "none"},
        "a62b9289afca 121545ddc322 ad50d92a1b58",
    ),
    ("structbert", {}, "e180f9899b44 b7ce2dfc4844 a74283a10cb2"),
    ("xlnet", {}, "f76cd96e6ab1 181efbcc2fa6 e5bffef628fc"),
    ("xlnet", {"objective__spans": False}, "650fdba590ca 2fd9ffc2a2ac e23df36dd6c3"),
    ("structxl", {}, "0d55a4cbfc5c 956e054a6715 48c195859370"),
]


def documents(count):
    return [
        [[6 + (d * s + w * w) % 50 for w in range(3 + (d + s) % 9)] for s in range(1 + d % 17)]
        for d in range(count)
    ]


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    tokenizer = word_piece_tokenizer([f"{'##' * (index % 3 == 0)}w{index}" for index in range(50)])
    return [
        WeightedStore(
            store_of(tmp_path_factory.mktemp("format"), documents(count), tokenizer, documents(20)), weight
        )
        for count, weight in [(150, 0.7), (9, 0.3)]
    ]


@pytest.mark.parametrize(("recipe", "overrides", "recorded"), RECORDED)
def test_training_and_heldout_batches_stay_as_format_1_has_them(
    mixture, monkeypatch, recipe, overrides, recorded
):
    monkeypatch.setattr(order, "MAX_BLOCKS", 40)  # the larger store's documents move in blocks
    config = config_of(recipe, data__length=64, seed=5, data__packed=False, **overrides)
    training = training_batches(config, mixture)
    heldout = PretrainingBatches(
        HeldoutSampler(mixture[0].store, config), config, training.tokenizer, training.log_frequency_V
    )
    batches = [training(0, np.arange(8)), training(1001, np.arange(8)), heldout(0, np.arange(8))]
    assert " ".join(map(digest, batches)) == recorded


def test_blocks_begin_past_a_million_documents():
    assert order.MAX_BLOCKS == 1_048_576
