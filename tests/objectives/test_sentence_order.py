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
from structxl_jax.data.prepare import prepare
from structxl_jax.data.store import TokenStore
from tests.objectives.corpora import batches_of, config_of, laid_out, random_documents, store_of
from tests.text.vocabularies import numbered_tokenizer

PAIRS, VOCABULARY = 10_000, 3000


def sides(layout, row, reuse_length):
    """The store's positions of A and of B, in reading order."""
    place, segment = layout.place_BL[row, reuse_length:], layout.segment_BL[row, reuse_length:]
    in_pair = (place != NOT_TEXT) & (layout.document_BL[row, reuse_length:] == 0)
    return [place[(segment == side) & in_pair] for side in np.unique(segment[in_pair])]


@pytest.mark.parametrize(
    ("recipe", "overrides", "share", "classes"),
    [
        ("bert", {}, 1, 2),
        ("structbert", {}, 1, 3),
        ("structxl", {}, 0.5, 3),
        ("structxl", {"objective__pair_share": 0.8, "objective__sentence": "next"}, 0.8, 2),
    ],
)
def test_labels_are_true_and_come_in_equal_shares(tmp_path, recipe, overrides, share, classes):
    store = store_of(tmp_path, random_documents(2000, sentences=(2, 20)))
    config = config_of(recipe, train__batch_size=3000, **overrides)
    _, layout, windows = laid_out(batches_of(store, config), 1)
    labelled = np.flatnonzero(layout.relation_B != UNLABELLED)
    assert len(labelled) / 3000 == pytest.approx(share, abs=0.03)
    np.testing.assert_allclose(
        np.bincount(layout.relation_B[labelled]) / len(labelled), [1 / classes] * classes, atol=0.035
    )
    text, starts = store.train, store.train.sentence_starts(0, store.train.num_tokens)
    for row in labelled:
        a, b = sides(layout, row, config.data.reuse_length)
        stride, documents = (
            -1 if layout.backward_B[row] else 1,
            [text.document_at(side[0]) for side in (a, b)],
        )
        for side, (start, stop) in zip((a, b), documents, strict=True):
            assert (np.diff(side) == stride).all()
            assert start <= side.min() <= side.max() < stop
            assert side.min() in starts
            assert recipe != "structxl" or not windows[row].overlaps(start, stop)
        if documents[0] != documents[1]:
            assert layout.relation_B[row] == Relation.RANDOM
            continue
        assert layout.relation_B[row] == (Relation.NEXT if (b[0] - a[0]) * stride > 0 else Relation.PREVIOUS)
        earlier, later = sorted((a, b), key=min)
        assert later.min() == starts[starts > earlier.max()][0], "no sentence lies between the sides"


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
        words = 6 + (topic + random.integers(40, size=len(topic))) % (VOCABULARY - 6)
        documents.append([part.tolist() for part in np.split(words, np.cumsum(lengths)[:-1])])
    return documents


def shortcuts(store, config, inner_bounds):
    """For each pair, what a model could use without comparing the two sides; and the labels."""
    batches, text, reused = batches_of(store, config), store.train, config.data.reuse_length
    starts = np.append(text.sentence_starts(0, text.num_tokens), text.num_tokens)
    tokens, rows, step = text.tokens(0, text.num_tokens), [], 0
    while len(rows) < PAIRS:
        reading = batches.lanes.read(step, np.arange(config.train.batch_size))
        layout, step = layouts.lay_out(reading, config, store.tokenizer), step + 1
        for row in np.flatnonzero(layout.relation_B != UNLABELLED):
            context, features = set(layout.token_BL[row, :reused].tolist()), [(~layout.present_BL[row]).sum()]
            for side in sides(layout, row, reused):
                start, stop = side.min(), side.max() + 1
                first, following = starts.searchsorted([start, stop])
                ends_sentence = starts[following] == stop or store.tokenizer.is_special[tokens[stop]]
                overlap = len(context.intersection(tokens[start:stop].tolist())) / len(side)
                features += [len(side), starts[first] == start, ends_sentence, overlap]
                if inner_bounds:
                    features += [following - first, stop - starts[following - 1]]
            rows.append([*features, layout.backward_B[row], layout.relation_B[row]])
    table = np.array(rows[:PAIRS], float)
    return table[:, :-1], table[:, -1]


def guessed_from_shortcuts(store, config, inner_bounds=False):
    with threadpool_limits(1):
        classifier = HistGradientBoostingClassifier(max_iter=30, max_leaf_nodes=16, random_state=0)
        return cross_val_score(classifier, *shortcuts(store, config, inner_bounds), cv=2).mean()


def pair_config(recipe):
    return config_of(recipe, data__length=128, train__batch_size=1000, objective__pair_share=1.0)


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    shapes = {"long": (600, (40, 120)), "short": (8000, (1, 6))}
    return {
        name: store_of(
            tmp_path_factory.mktemp(name), topical_documents(*shape), numbered_tokenizer(VOCABULARY)
        )
        for name, shape in shapes.items()
    }


@pytest.mark.parametrize("recipe", ["structbert", "structxl"])
@pytest.mark.parametrize("documents", ["long", "short"])
def test_the_label_cannot_be_read_from_lengths_cuts_padding_or_overlap(corpora, recipe, documents):
    # The sentence bounds inside a side are no shortcut either, except that a title shows which side is first.
    accuracy = guessed_from_shortcuts(
        corpora[documents], pair_config(recipe), inner_bounds=documents == "long"
    )
    assert accuracy == pytest.approx(1 / 3, abs=0.03)


def test_the_label_could_be_read_if_the_pair_came_from_the_lane(corpora, monkeypatch):
    def from_the_lane(window, length, classes, apart, uniform):
        return sentence_order.draw_pair(
            window._replace(spans=window.spans[:1]), length, classes, False, uniform
        )

    monkeypatch.setattr(layouts, "draw_pair", from_the_lane)
    assert guessed_from_shortcuts(corpora["long"], pair_config("structxl")) > 0.6


@pytest.mark.full
def test_the_label_cannot_be_read_on_wikipedia(public_data, tmp_path):
    prepare(sorted((public_data / "enwiki" / "AA").iterdir())[:10], tmp_path / "store", vocab_size=2000)
    config = load_pretrain_config("structxl:base", {"objective.pair_share": 1.0})
    assert guessed_from_shortcuts(TokenStore.open(tmp_path / "store"), config) == pytest.approx(
        1 / 3, abs=0.03
    )
