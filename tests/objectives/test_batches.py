import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from structxl_jax.data.objectives.batches import blank_batch
from structxl_jax.data.objectives.layout import NOT_TEXT, UNLABELLED
from tests.objectives.corpora import (
    batches_of,
    config_of,
    digest,
    is_scored,
    laid_out,
    layout_of,
    places,
    positions,
    random_documents,
    store_of,
)

RECIPES = ["bert", "structbert", "xlnet", "structxl"]
ABLATIONS = [
    ("xlnet", {"objective__tokens": "masked"}),
    ("xlnet", {"objective__tokens_per_target": 7}),
    ("xlnet", {"data__memory_length": 0}),
    ("xlnet", {"objective__spans": False}),
    ("xlnet", {"data__reversed_rows": False}),
    ("xlnet", {"objective__sentence": "next"}),
    ("structbert", {"objective__word_order": False}),
    ("structbert", {"objective__sentence": "none"}),
]
VARIANTS = [(recipe, {}) for recipe in RECIPES] + ABLATIONS


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("batches"), random_documents(25))


def assert_well_formed(batches, step):
    batch, layout, windows = laid_out(batches, step)
    config, special = batches.config, batches.tokenizer.special
    blank = blank_batch(config, len(windows))
    assert jax.tree.map(lambda x: (x.shape, x.dtype), batch) == jax.tree.map(
        lambda x: (x.shape, x.dtype), blank
    )
    changed = is_scored(batch.shuffled, config.data.length)
    assert not (changed & is_scored(batch.targets, config.data.length)).any()
    if config.objective.tokens == "masked":
        changed |= is_scored(batch.targets, config.data.length)
    np.testing.assert_array_equal(batch.token_BL[~changed], layout.token_BL[~changed])
    for row, window in enumerate(windows):
        is_text, text = layout.place_BL[row] != NOT_TEXT, window.split.tokens(0, window.split.num_tokens)
        np.testing.assert_array_equal(layout.token_BL[row, is_text], text[layout.place_BL[row, is_text]])
        seen = [*layout.place_BL[row, is_text], *places(window.memory_spans)]
        assert len(set(seen)) == len(seen), "a place occurs twice in the window and its memory"
        is_marker, document = ~is_text & batch.present_BL[row], batch.document_BL[row]
        markers = layout.token_BL[row, is_marker & (document == 0)].tolist()
        relative = config.model.backbone == "relative"
        assert markers == [special.sep, special.sep, special.cls][:: 1 if relative else -1]
        assert batch.token_BL[row, -1 if relative else 0] == special.cls
        for number in range(1, document.max() + 1):
            assert sorted(layout.token_BL[row, is_marker & (document == number)]) == [
                special.cls,
                special.sep,
            ]
        for scored in (batch.targets, batch.shuffled):
            scored_positions = positions(scored, row)
            assert len(set(scored_positions)) == len(scored_positions)
            assert not batches.tokenizer.is_special[layout.token_BL[row, scored_positions]].any()
            np.testing.assert_array_equal(
                scored.label_BP[row, : len(scored_positions)], layout.token_BL[row, scored_positions]
            )


@given(variant=st.sampled_from(VARIANTS), length=st.integers(9, 70), step=st.integers(0, 10**6))
def test_rows_are_well_formed_and_repeat_no_place(store, variant, length, step):
    recipe, overrides = variant
    assert_well_formed(batches_of(store, config_of(recipe, data__length=length, **overrides)), step)


@pytest.mark.parametrize(("recipe", "overrides"), ABLATIONS)
def test_each_ablation_is_one_override_that_changes_the_batch(store, recipe, overrides):
    usual, ablated = (batches_of(store, config_of(recipe, **keys)) for keys in ({}, overrides))
    assert_well_formed(ablated, 1)
    assert digest(usual(1, np.arange(8))) != digest(ablated(1, np.arange(8)))


@pytest.mark.parametrize("recipe", RECIPES)
def test_documents_of_1_5_and_513_tokens(tmp_path, recipe):
    store = store_of(tmp_path, [[[7]], [[8] * 2, [9] * 3], [[10] * 513], [[11] * 512, [12]]] * 2)
    batches = batches_of(store, config_of(recipe))
    for step in range(6):
        assert_well_formed(batches, step)


@pytest.mark.parametrize(("batch_size", "length"), [(2, 64), (8, 32)])
def test_one_store_serves_any_batch_size_and_length(store, batch_size, length):
    batches = batches_of(store, config_of("structxl", train__batch_size=batch_size, data__length=length))
    assert batches(0, np.arange(batch_size)).token_BL.shape == (batch_size, length)
    assert_well_formed(batches, 3)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_row_does_not_depend_on_the_rows_built_with_it(store, recipe):
    batches = batches_of(store, config_of(recipe))
    whole = batches(7, np.arange(8))
    for rows in (np.array([5]), np.array([6, 1, 2])):
        jax.tree.map(
            lambda a, b, rows=rows: np.testing.assert_array_equal(a[rows], b), whole, batches(7, rows)
        )


def test_segments_and_continuation_in_xlnet(tmp_path):
    store = store_of(tmp_path, random_documents(3, sentences=(900, 901)))
    layout, _ = layout_of(batches_of(store, config_of("xlnet", train__batch_size=1000)), 0)
    assert (layout.relation_B == UNLABELLED).all()
    assert layout.backward_B.mean() == 0.5
    continues = []
    for place, segment, backward in zip(layout.place_BL, layout.segment_BL, layout.backward_B, strict=True):
        first_sep, stride = np.flatnonzero(place == NOT_TEXT)[0], -1 if backward else 1
        assert first_sep > 16
        assert segment.tolist() == [0] * (first_sep + 1) + [1] * (30 - first_sep) + [2]
        assert (np.diff(place[:first_sep]) != stride).sum() <= 1  # one break at most: a document's end
        continues.append(place[first_sep + 1] - place[first_sep - 1] == stride)
    assert np.mean(continues) == pytest.approx(0.5, abs=0.05)


def test_short_documents_get_their_share_of_pair_rows(tmp_path):
    short, long = random_documents(600, sentences=(4, 5)), random_documents(6, sentences=(400, 401))
    store = store_of(tmp_path, short + long)
    batches = batches_of(store, config_of("structbert", data__length=256, train__batch_size=600))
    place = layout_of(batches, 0)[0].place_BL
    is_short = place[place != NOT_TEXT] < store.train.document_starts(np.array([600]))
    assert is_short.mean() > 0.3  # they hold half the text, and a pair leaves some of a document out
