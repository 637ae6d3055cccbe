import collections
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from structxl_jax.data import order
from structxl_jax.data.hashing import derive, shuffled_index
from structxl_jax.data.mixture import WeightedStore
from structxl_jax.data.sampling import HeldoutSampler, TrainingSampler
from structxl_jax.errors import InputError
from tests.objectives.corpora import config_of, places, random_documents, store_of


def recurrent(**overrides):
    """Rows of 32 tokens that advance by 16 and remember 24, in sequences of 4 windows."""
    return config_of("xlnet", **{"data__run_windows": 4} | overrides)


def sampler_of(store, config):
    return TrainingSampler([WeightedStore(store, 1)], config)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("sampler"), random_documents(120), heldout=random_documents(20))


def in_reading_order(spans, window):
    return places(spans)[:: -1 if window.backward else 1]


@pytest.mark.parametrize("most_blocks", [order.MAX_BLOCKS, 7])
@pytest.mark.parametrize(("recipe", "sentence"), [("xlnet", "none"), ("bert", "none"), ("bert", "next")])
def test_an_epoch_covers_the_text_once_in_each_direction(store, recipe, sentence, most_blocks, monkeypatch):
    monkeypatch.setattr(order, "MAX_BLOCKS", most_blocks)
    config = config_of(recipe, objective__sentence=sentence, data__run_windows=4, train__batch_size=1)
    sampler, tiling = sampler_of(store, config), order.WindowTiling(config.data)
    steps, epochs = sampler.orders[0].per_epoch * sampler.turn_windows, []
    for epoch in range(2):
        read = {False: [], True: []}
        for step in range(epoch * steps, (epoch + 1) * steps):
            (window,) = sampler.sample(step, np.arange(1)).windows
            read[window.backward] += in_reading_order(window.spans, window)[: tiling.stride].tolist()
        for covered in [read[False], read[True]][: tiling.directions]:
            assert len(set(covered)) == len(covered)
            left_out = store.train.num_tokens - len(covered)
            if sentence == "none":
                assert left_out < tiling.sequence_tokens(sampler.turn_windows)
            else:
                assert left_out == store.train.num_documents  # their end-of-document tokens
        epochs.append(read[False])
    assert np.mean(np.equal(*epochs)) < 0.2


def test_rows_share_an_epoch_out_and_do_not_forget_at_once(store):
    sampler, seen = sampler_of(store, recurrent()), collections.Counter()
    for step in range(4 * (sampler.orders[0].per_epoch // 8 - 1)):
        windows = sampler.sample(step, np.arange(8)).windows
        assert sum(window.backward for window in windows) == 4
        assert sum(not window.memory_filled for window in windows) == (2 if step else 8)
        seen.update((w.backward, place) for w in windows for place in in_reading_order(w.spans, w)[:16])
    assert max(seen.values()) == 1
    assert len(seen) > 0.85 * 2 * store.train.num_tokens


@given(step=st.integers(0, 5) | st.integers(0, 10**9), seed=st.integers(0, 2**32 - 1))
def test_the_memory_is_what_the_row_read_before(store, step, seed):
    sampler = sampler_of(store, recurrent(seed=seed))
    steps = [sampler.sample(earlier, np.arange(8)).windows for earlier in range(max(0, step - 3), step + 1)]
    for *earlier, window in zip(*steps, strict=True):
        reused = [place for before in earlier for place in in_reading_order(before.spans, before)[:16]]
        remembered = in_reading_order(window.memory_spans, window).tolist()
        assert remembered == reused[len(reused) - len(remembered) :]
        assert len(remembered) in (0, min(24, earlier[-1].memory_filled + 16) if earlier else 0)


def test_a_row_reads_the_same_whichever_host_asks(store):
    sampler = sampler_of(store, recurrent())
    whole, part = (
        sampler.sample(5, np.arange(8)),
        pickle.loads(pickle.dumps(sampler)).sample(5, np.array([6, 3])),
    )
    assert [window.spans for window in part.windows] == [whole.windows[row].spans for row in (6, 3)]
    np.testing.assert_array_equal(part.draws.uniform("x", 3), whole.draws.uniform("x", 3)[[6, 3]])


def test_a_mixture_matches_its_weights_and_repeats_no_sequence_within_an_epoch(tmp_path):
    stores = [store_of(tmp_path / str(seed), random_documents(400, seed=seed)) for seed in range(3)]
    sources = [WeightedStore(*pair) for pair in zip(stores, [7, 2, 1], strict=True)]
    sampler = TrainingSampler(sources, recurrent(train__batch_size=10))
    windows = [window for turn in range(40) for window in sampler.sample(4 * turn, np.arange(10)).windows]
    counts = collections.Counter(id(window.split) for window in windows)
    assert [counts[id(store.train)] for store in stores] == pytest.approx([280, 80, 40], abs=1)
    assert len({(id(window.split), window.backward, *window.spans) for window in windows}) == 400


def test_a_small_store_has_short_sequences_and_a_warning_but_leaves_the_others_their_memory(
    store, tmp_path, caplog
):
    small = store_of(tmp_path, [[list(range(6, 56))]])
    sampler = TrainingSampler([WeightedStore(store, 3), WeightedStore(small, 1)], recurrent())
    filled = collections.defaultdict(collections.Counter)
    for step in range(4, 44):
        for window in sampler.sample(step, np.arange(8)).windows:
            filled[window.split][window.memory_filled] += 1
    assert filled == {store.train: {0: 60, 16: 60, 24: 120}, small.train: {0: 40, 16: 40}}
    (warning,) = caplog.messages
    assert f"{small.path} has so little text" in warning


def test_a_corpus_too_small_for_the_batch_names_the_largest_that_fits(tmp_path):
    small = store_of(tmp_path, [[list(range(6, 56))]] * 2)
    for recipe, largest in [("xlnet", 10), ("bert", 4)]:
        with pytest.raises(InputError, match=rf"102 tokens .*train.batch_size={largest} or less"):
            sampler_of(small, config_of(recipe, train__batch_size=largest + 1))
        assert (
            sampler_of(small, config_of(recipe, train__batch_size=largest))
            .sample(0, np.arange(largest))
            .windows
        )
    with pytest.raises(InputError, match=r"data.length=105 or less"):
        sampler_of(small, recurrent(data__length=106, train__batch_size=1))
    sampler_of(small, recurrent(data__length=105, train__batch_size=1))


def test_heldout_sequences_start_without_memory_and_filler_rows_do_not_count(store):
    sampled = HeldoutSampler(store, recurrent(heldout__windows=15, heldout__run_windows=3)).sample(
        0, np.arange(7)
    )
    assert sampled.counted_B.tolist() == [True] * 5 + [False] * 2
    assert all(window.split is store.heldout and not window.memory_filled for window in sampled.windows)


def test_the_hash_is_splitmix64():
    # The generator's published first outputs from state 0.
    assert derive(np.arange(2)).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


@given(size=st.integers(1, 300), key=st.integers(0, 2**64 - 1))
def test_shuffled_indices_are_a_permutation(size, key):
    assert sorted(shuffled_index(index, size, key) for index in range(size)) == list(range(size))
