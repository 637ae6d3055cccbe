"""On text whose order is known, both structural heads must find it. On random words nothing is learned."""

import numpy as np
import pytest

from structxl_jax.data.mixture import WeightedStore
from structxl_jax.jobs.pretrain import train
from tests.objectives.corpora import FIRST_WORD, config_of, random_documents, store_of
from tests.text.vocabularies import numbered_tokenizer

TOPICS, WORDS, SENTENCE = 16, 24, 4


def counting_documents(count, seed):
    """A document counts from 0 to 23 in its topic's words, four to a sentence.

    So a word's place follows from its neighbours, and a pair's relation from comparing its sides.
    """
    topics = np.random.default_rng(seed).integers(TOPICS, size=count)
    return [
        (FIRST_WORD + topic * WORDS + np.arange(WORDS)).reshape(-1, SENTENCE).tolist() for topic in topics
    ]


@pytest.mark.full
@pytest.mark.optimized
@pytest.mark.parametrize(("recipe", "length", "reuse_length"), [("structbert", 15, 0), ("structxl", 21, 6)])
def test_both_structural_heads_pass_90_percent(tmp_path, recipe, length, reuse_length):
    tokenizer = numbered_tokenizer(FIRST_WORD + TOPICS * WORDS)
    store = store_of(tmp_path, counting_documents(2000, 0), tokenizer, heldout=counting_documents(500, 1))
    config = config_of(
        recipe,
        model__width=48,
        model__heads=4,
        model__init_deviation=0.05,
        data__length=length,
        data__reuse_length=reuse_length,
        data__memory_length=reuse_length,
        objective__pair_share=1.0,
        objective__word_order_weight=1.0,
        objective__sentence_weight=1.0,
        objective__shuffle_rate=0.15,
        optimizer__learning_rate=4e-3,
        train__steps=1500,
        train__batch_size=32,
        train__eval_every=0,
        train__checkpoint_every=0,
        execution__devices=1,
    )
    scores = train(config, [WeightedStore(store, 1.0)], str(tmp_path / "run"))
    print(scores)
    assert scores["pairs"] > 500
    assert scores["word_order_accuracy"] > 90
    assert scores["sentence_accuracy"] > 90


@pytest.mark.full  # not `optimized`: in 400 steps XLA's optimizations cost more than they save
@pytest.mark.parametrize("recipe", ["bert", "structbert", "xlnet", "structxl", "modernbert", "structxl2"])
def test_random_words_teach_nothing(tmp_path, recipe):
    words = 60 - FIRST_WORD
    store = store_of(tmp_path, random_documents(4000), heldout=random_documents(800, seed=1))
    sentence = {"objective__sentence": "order"} if recipe == "structxl2" else {}
    quiet = {"train__eval_every": 0, "train__checkpoint_every": 0, "execution__devices": 1}
    config = config_of(
        recipe, train__steps=400, train__batch_size=32, heldout__windows=0, **sentence, **quiet
    )
    scores = train(config, [WeightedStore(store, 1.0)], str(tmp_path / "run"))
    # Masking shows a fifth of its targets a token, which is right half the time.
    shown = 0.2 * (1 if config.objective.tokens == "masked" else config.objective.masked_share)
    right = 0.5 + 0.5 / words
    entropy_if_shown = -right * np.log(right) - (1 - right) * np.log(0.5 / words)
    assert scores["token_loss"] > (1 - shown) * np.log(words) + shown * entropy_if_shown - 0.04
    if classes := config.objective.sentence_classes:
        error = np.sqrt((1 / classes) * (1 - 1 / classes) / scores["pairs"])
        assert scores["pairs"] > 300 and scores["sentence_accuracy"] / 100 < 1 / classes + 3 * error
