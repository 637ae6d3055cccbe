import functools
import itertools
from typing import NamedTuple

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score
from threadpoolctl import threadpool_limits

from structxl_jax.config_files import load_pretrain_config
from structxl_jax.data.objectives import layout as layouts
from structxl_jax.data.objectives import sentence_order
from structxl_jax.data.objectives.layout import NOT_TEXT, UNLABELLED
from structxl_jax.data.objectives.sentence_order import Relation
from structxl_jax.data.store import TokenStore
from structxl_jax.jobs.prepare import prepare
from tests.objectives.corpora import batches_of, config_of, layout_of, random_documents, store_of
from tests.text.vocabularies import numbered_tokenizer

PAIRS, VOCABULARY = 10_000, 3000


class Side(NamedTuple):
    """A or B of each labelled row."""

    cell_BL: np.ndarray
    start_B: np.ndarray  # in the store
    stop_B: np.ndarray


def sides(layout, rows, reuse_length):
    place, segment = layout.place_BL[rows], layout.segment_BL[rows]
    in_pair = (place != NOT_TEXT) & (layout.document_BL[rows] == 0)
    in_pair[:, :reuse_length] = False
    first_segment = np.where(in_pair, segment, 127).min(axis=1, keepdims=True)
    a, b = (in_pair & (segment == first_segment + side) for side in range(2))
    assert ((a | b) == in_pair).all() and b.any(axis=1).all()
    return [Side(cell, np.where(cell, place, 2**62).min(1), (cell * place).max(1) + 1) for cell in (a, b)]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("pairs"), random_documents(2000, sentences=(2, 20)))


@pytest.mark.parametrize(
    ("recipe", "overrides", "share", "classes"),
    [
        pytest.param("bert", {}, 1, 2, marks=pytest.mark.full),
        ("structbert", {}, 1, 3),
        ("structxl", {}, 0.5, 3),
        ("structxl", {"objective__pair_share": 0.8, "objective__sentence": "next"}, 0.8, 2),
    ],
)
def test_labels_are_true_and_come_in_equal_shares(store, recipe, overrides, share, classes):
    config = config_of(recipe, train__batch_size=3000, **overrides)
    layout, windows = layout_of(batches_of(store, config), 1)
    labelled = np.flatnonzero(layout.relation_B != UNLABELLED)
    assert len(labelled) / 3000 == pytest.approx(share, abs=0.03)
    np.testing.assert_allclose(
        np.bincount(layout.relation_B[labelled]) / len(labelled), [1 / classes] * classes, atol=0.035
    )
    text, stride = store.train, np.where(layout.backward_B[labelled], -1, 1)
    sentence_starts = text.sentence_starts(0, text.num_tokens)
    document_starts = text.document_starts(np.arange(text.num_documents + 1))
    steps, documents = np.diff(layout.place_BL[labelled]), []
    a, b = sides(layout, labelled, config.data.reuse_length)
    for cell, start, stop in (a, b):
        assert (steps == stride[:, None])[cell[:, 1:] & cell[:, :-1]].all()
        assert (cell.sum(axis=1) == stop - start).all()
        assert np.isin(start, sentence_starts).all()
        documents.append(document := document_starts.searchsorted(start, "right") - 1)
        first, eod = document_starts[document], document_starts[document + 1] - 1
        assert (stop <= eod).all()
        if recipe == "structxl":
            assert not any(
                windows[row].overlaps(*span) for row, *span in zip(labelled, first, eod, strict=True)
            )
    in_one_document = documents[0] == documents[1]
    order = np.where((b.start_B - a.start_B) * stride > 0, Relation.NEXT, Relation.PREVIOUS)
    np.testing.assert_array_equal(
        layout.relation_B[labelled], np.where(in_one_document, order, Relation.RANDOM)
    )
    earlier_stop = np.minimum(a.stop_B, b.stop_B)[in_one_document]
    later_start = np.maximum(a.start_B, b.start_B)[in_one_document]
    following = sentence_starts[sentence_starts.searchsorted(earlier_stop)]
    assert (later_start == following).all(), "no sentence lies between the sides"


@pytest.mark.parametrize("recipe", ["bert", "structbert", "structxl"])
@pytest.mark.parametrize(
    "documents", [random_documents(200, sentences=(1, 2)), random_documents(1, (200, 201))]
)
def test_text_that_offers_no_pair_trains_without_a_label(tmp_path, recipe, documents):
    batch = batches_of(store_of(tmp_path, documents), config_of(recipe))(0, np.arange(8))
    assert not batch.relation_weight_B.any()
    assert batch.targets.weight_BP.any(axis=1).all()


def topical_documents(count, sentences):
    """As in an encyclopedia: a short title, a long first sentence, and words that drift along the text."""
    random, documents = np.random.default_rng(0), []
    for _ in range(count):
        lengths = [random.integers(1, 4), *random.gamma(3, 5, random.integers(*sentences)).astype(int) + 3]
        lengths[1] += 8
        topic = random.integers(VOCABULARY) + np.arange(sum(lengths)) // 4
        words = (6 + (topic + random.integers(40, size=len(topic))) % (VOCABULARY - 6)).tolist()
        bounds = np.cumsum([0, *lengths]).tolist()
        documents.append([words[start:stop] for start, stop in itertools.pairwise(bounds)])
    return documents


def shortcuts(store, config, inner_bounds, pairs):
    """For each pair, what a model could use without comparing the two sides; and the labels."""
    batches, text, reused = batches_of(store, config), store.train, config.data.reuse_length
    starts = np.append(text.sentence_starts(0, text.num_tokens), text.num_tokens)
    tokens, tables = text.tokens(0, text.num_tokens), []
    while sum(map(len, tables)) < pairs:
        layout, _ = layout_of(batches, len(tables))
        rows = np.flatnonzero(layout.relation_B != UNLABELLED)
        token_BL = layout.token_BL[rows]
        in_context_BV = np.zeros((len(rows), store.tokenizer.size), bool)
        np.put_along_axis(in_context_BV, token_BL[:, :reused], True, axis=1)
        features = [(~layout.present_BL[rows]).sum(axis=1)]
        for cell, start, stop in sides(layout, rows, reused):
            first, following = starts.searchsorted([start, stop])
            ends_sentence = (starts[following] == stop) | store.tokenizer.is_special[tokens[stop]]
            in_side_BV = np.zeros_like(in_context_BV)
            in_side_BV[cell.nonzero()[0], token_BL[cell]] = True
            overlap = np.count_nonzero(in_side_BV & in_context_BV, axis=1) / (stop - start)
            features += [stop - start, starts[first] == start, ends_sentence, overlap]
            if inner_bounds:
                features += [following - first, stop - starts[following - 1]]
        tables.append(np.column_stack([*features, layout.backward_B[rows], layout.relation_B[rows]]))
    table = np.concatenate(tables)[:pairs]
    return table[:, :-1], table[:, -1]


def guessed_from_shortcuts(store, config, inner_bounds=False, pairs=PAIRS):
    with threadpool_limits(1):
        classifier = HistGradientBoostingClassifier(max_iter=30, max_leaf_nodes=16, random_state=0)
        return cross_val_score(classifier, *shortcuts(store, config, inner_bounds, pairs), cv=2).mean()


def pair_config(recipe):
    return config_of(recipe, data__length=128, train__batch_size=1000, objective__pair_share=1.0)


@pytest.fixture(scope="module")
def topical_store(tmp_path_factory):
    @functools.cache
    def build(documents):
        shape = {"long": (600, (40, 120)), "short": (8000, (1, 6))}[documents]
        return store_of(
            tmp_path_factory.mktemp(documents), topical_documents(*shape), numbered_tokenizer(VOCABULARY)
        )

    return build


@pytest.mark.parametrize(
    ("documents", "recipe"),
    [
        ("long", "structxl"),
        pytest.param("long", "structbert", marks=pytest.mark.full),
        pytest.param("short", "structxl", marks=pytest.mark.full),
        pytest.param("short", "structbert", marks=pytest.mark.full),
    ],
)
def test_the_label_cannot_be_read_from_lengths_cuts_padding_or_overlap(topical_store, recipe, documents):
    # The sentence bounds inside a side are no shortcut either, except that a title shows which side is first.
    accuracy = guessed_from_shortcuts(
        topical_store(documents), pair_config(recipe), inner_bounds=documents == "long"
    )
    assert accuracy == pytest.approx(1 / 3, abs=0.03)


def test_the_label_could_be_read_if_the_pair_came_from_the_window(topical_store, monkeypatch):
    def from_the_window(window, length, classes, apart, uniform):
        return sentence_order.draw_pair(
            window._replace(spans=window.spans[:1]), length, classes, False, uniform
        )

    monkeypatch.setattr(layouts, "draw_pair", from_the_window)
    assert guessed_from_shortcuts(topical_store("long"), pair_config("structxl"), pairs=900) > 0.6


@pytest.mark.full
def test_the_label_cannot_be_read_on_wikipedia(public_data, tmp_path):
    files = sorted((public_data / "enwiki" / "AA").iterdir())[:10]
    prepare(files, tmp_path / "store", vocab_size=2000, sample_size=200_000, workers=1)
    config = load_pretrain_config("structxl:base", {"objective.pair_share": 1.0, "train.batch_size": 1000})
    assert guessed_from_shortcuts(TokenStore.open(tmp_path / "store"), config) == pytest.approx(
        1 / 3, abs=0.03
    )
