"""Which tokens are predicted: permutation spans, masks and shuffled trigrams."""

import collections
import itertools

import numpy as np
import pytest

from structxl_jax.data.objectives.layout import NOT_TEXT
from tests.objectives.corpora import (
    batches_of,
    config_of,
    is_scored,
    laid_out,
    positions,
    random_documents,
    store_of,
)
from tests.text.vocabularies import numbered_tokenizer, word_piece_tokenizer

FULL_ROWS = {"data__length": 512, "train__batch_size": 200}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    documents = random_documents(30, sentences=(400, 500), vocabulary=2000)
    return store_of(tmp_path_factory.mktemp("targets"), documents, numbered_tokenizer(2000))


def stretches(flags):
    return [len(list(group)) for row in flags for flag, group in itertools.groupby(row) if flag]


def test_a_row_has_43_targets_in_its_reused_part_and_42_in_the_rest(store):
    is_target = is_scored(batches_of(store, config_of("xlnet", **FULL_ROWS))(0, np.arange(200)).targets, 512)
    assert (is_target[:, :256].sum(1) == 43).all()
    assert (is_target[:, 256:].sum(1) == 42).all()
    np.testing.assert_allclose(is_target.reshape(200, 8, 64).mean((0, 2)), 1 / 6, atol=0.025)


def test_span_lengths_fall_as_one_over_n(store):
    is_target = is_scored(batches_of(store, config_of("xlnet", **FULL_ROWS))(0, np.arange(200)).targets, 512)
    counts = np.bincount(stretches(is_target))
    odds = 1 / np.arange(1, 6)
    np.testing.assert_allclose(counts[1:6] / counts.sum(), odds / odds.sum(), atol=0.04)
    without = batches_of(store, config_of("xlnet", objective__spans=False, **FULL_ROWS))(0, np.arange(200))
    assert np.mean(stretches(is_scored(without.targets, 512))) == pytest.approx(6 / 5, abs=0.02)


@pytest.mark.parametrize(("recipe", "overrides"), [("xlnet", {}), ("bert", {"objective__whole_words": True})])
def test_three_piece_words_are_not_cut_in_either_direction(tmp_path, recipe, overrides):
    tokenizer = word_piece_tokenizer(["un", "##break", "##able", "a"])
    store = store_of(tmp_path, [[[6, 7, 8, 9, 6, 7, 8, 9]] * 400] * 4, tokenizer)
    config = config_of(recipe, data__length=256, train__batch_size=40, **overrides)
    batch, layout, _ = laid_out(batches_of(store, config), 0)
    is_target, token = is_scored(batch.targets, 256), layout.token_BL
    one_word = (token[:, 1:] + token[:, :-1] == 13) | (token[:, 1:] + token[:, :-1] == 15)
    one_word &= np.abs(np.diff(token)) == 1
    one_word[:, config.data.reuse_length - 1] &= config.data.reuse_length == 0
    assert (one_word & is_target[:, 1:]).sum() > 400
    assert not (one_word & (is_target[:, 1:] != is_target[:, :-1])).any()


def test_chinese_gets_spans_all_along_its_sentences(tmp_path):
    tokenizer = word_piece_tokenizer([chr(0x4E00 + index) for index in range(40)])
    store = store_of(tmp_path, [[list(range(6, 46))] * 300] * 4, tokenizer)
    targets = batches_of(store, config_of("xlnet", **FULL_ROWS))(0, np.arange(200)).targets
    by_place_in_sentence = np.bincount(targets.label_BP.ravel())[6:]
    assert by_place_in_sentence.min() > 0.75 * by_place_in_sentence.mean()
    assert np.mean(stretches(is_scored(targets, 512))) == pytest.approx(2.2, abs=0.2)


def test_ranks_come_in_four_tiers_with_markers_in_the_last(store):
    batch, layout, _ = laid_out(batches_of(store, config_of("structxl", **FULL_ROWS)), 0)
    is_ordered = is_scored(batch.targets, 512) | (batch.present_BL & (layout.place_BL == NOT_TEXT))
    tier_BL = 2 * (np.arange(512) >= 256) + is_ordered
    for rank, tier in zip(batch.rank_BL, tier_BL, strict=True):
        tiers = [rank[tier == number] for number in range(4)]
        assert all(earlier.max() < later.min() for earlier, later in itertools.pairwise(tiers))
        assert [len(set(ranks)) for ranks in tiers] == [1, len(tiers[1]), 1, len(tiers[3])]
    cls_is_last, labelled = batch.rank_BL.argmax(1) == 511, batch.relation_weight_B > 0
    assert cls_is_last[labelled].all()
    assert cls_is_last[~labelled].mean() < 0.1
    reused_order = np.take_along_axis(batch.rank_BL, batch.targets.position_BP[:, :43], axis=1)
    assert (np.diff(reused_order) > 0).mean() == pytest.approx(0.5, abs=0.02)


def test_masking_hides_15_percent_as_80_10_10(store):
    batch, layout, _ = laid_out(batches_of(store, config_of("bert", **FULL_ROWS)), 0)
    is_target = is_scored(batch.targets, 512)
    assert is_target.sum() / (layout.place_BL != NOT_TEXT).sum() == pytest.approx(0.15, abs=0.002)
    shown, answer, mask = batch.token_BL[is_target], layout.token_BL[is_target], store.tokenizer.special.mask
    replaced = shown[(shown != mask) & (shown != answer)]
    shares = [(shown == mask).mean(), len(replaced) / len(shown), (shown == answer).mean()]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.01)
    assert not store.tokenizer.is_special[replaced].any()


@pytest.mark.parametrize(("recipe", "size", "rate"), [("structbert", 4, 0.02), ("structxl", 3, 0.05)])
def test_ngrams_are_shuffled_at_the_rate_and_never_left_in_order(store, recipe, size, rate):
    config = config_of(recipe, objective__shuffle_length=size, objective__shuffle_rate=rate, **FULL_ROWS)
    batch, layout, _ = laid_out(batches_of(store, config), 0)
    is_free = ~store.tokenizer.is_special[layout.token_BL] & ~is_scored(batch.targets, 512)
    candidates = sum(max(0, length - size + 1) for length in stretches(is_free))
    assert batch.shuffled.weight_BP.sum() / size / candidates == pytest.approx(rate, rel=0.02)
    orders = collections.Counter()
    for row in range(200):
        for ngram in positions(batch.shuffled, row).reshape(-1, size):
            assert (np.diff(ngram) == 1).all()
            assert not ngram[0] < config.data.reuse_length <= ngram[-1]
            original = layout.token_BL[row, ngram].tolist()
            if len(set(original)) == size:
                orders[tuple(original.index(token) for token in batch.token_BL[row, ngram])] += 1
    assert set(orders) == set(itertools.permutations(range(size))) - {tuple(range(size))}
    assert min(orders.values()) > 0.6 * np.mean(list(orders.values()))
