import collections
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from structxl_jax.config import DataConfig, HeldoutConfig
from structxl_jax.data import order
from structxl_jax.data.hashing import derive
from structxl_jax.data.lanes import HeldoutLanes, Source, TrainingLanes
from structxl_jax.errors import InputError
from tests.objectives.corpora import places, random_documents, store_of

RECURRENT = DataConfig(length=32, reuse_length=16, memory_length=24, reversed_rows=True, run_windows=4)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("lanes"), random_documents(120), heldout=random_documents(20))


def in_reading_order(spans, window):
    return places(spans)[:: -1 if window.backward else 1]


@pytest.mark.parametrize("most_blocks", [order.MAX_BLOCKS, 7])
@pytest.mark.parametrize("data", [RECURRENT, DataConfig(length=32)])
def test_an_epoch_covers_the_text_once_in_each_direction(store, data, most_blocks, monkeypatch):
    monkeypatch.setattr(order, "MAX_BLOCKS", most_blocks)
    lanes, shape = TrainingLanes([Source(store, 1)], data, batch_size=1, seed=0), order.RunShape(data)
    steps = lanes.runs[0].per_epoch * lanes.run_windows
    epochs = []
    for epoch in range(2):
        read = {False: [], True: []}
        for step in range(epoch * steps, (epoch + 1) * steps):
            (window,) = lanes.read(step, np.arange(1)).windows
            read[window.backward] += in_reading_order(window.spans, window)[: shape.stride].tolist()
        for covered in [read[False], read[True]][: shape.directions]:
            assert len(set(covered)) == len(covered)
            assert store.train.num_tokens - len(covered) < shape.run_length(lanes.run_windows)
        epochs.append(read[False])
    assert np.mean(np.equal(*epochs)) < 0.2


@given(step=st.integers(0, 10**9), seed=st.integers(0, 2**32 - 1))
def test_the_memory_is_what_the_lane_read_before(store, step, seed):
    lanes, rows = TrainingLanes([Source(store, 1)], RECURRENT, 6, seed), np.arange(6)
    run = [lanes.read(earlier, rows).windows for earlier in range(step - step % 4, step + 1)]
    assert sum(window.backward for window in run[-1]) == 3
    for row, window in enumerate(run[-1]):
        reused = [
            place for windows in run[:-1] for place in in_reading_order(windows[row].spans, window)[:16]
        ]
        assert in_reading_order(window.memory_spans, window).tolist() == reused[-24:]


def test_a_row_reads_the_same_whichever_host_asks(store):
    lanes = TrainingLanes([Source(store, 1)], RECURRENT, 8, seed=1)
    whole, part = lanes.read(5, np.arange(8)), pickle.loads(pickle.dumps(lanes)).read(5, np.array([6, 3]))
    assert [window.spans for window in part.windows] == [whole.windows[row].spans for row in (6, 3)]
    np.testing.assert_array_equal(part.draws.uniform("x", 3), whole.draws.uniform("x", 3)[[6, 3]])


def test_a_mixture_matches_its_weights_and_repeats_no_run_within_an_epoch(tmp_path):
    stores = [store_of(tmp_path / str(seed), random_documents(400, seed=seed)) for seed in range(3)]
    lanes = TrainingLanes([Source(*pair) for pair in zip(stores, [7, 2, 1], strict=True)], RECURRENT, 10, 0)
    firsts = [window for turn in range(40) for window in lanes.read(4 * turn, np.arange(10)).windows]
    counts = collections.Counter(id(window.split) for window in firsts)
    assert [counts[id(store.train)] for store in stores] == pytest.approx([280, 80, 40], abs=1)
    assert len({(id(window.split), window.backward, *window.spans) for window in firsts}) == 400


def test_a_corpus_too_small_for_the_batch_names_the_largest_that_fits(tmp_path):
    sources = [Source(store_of(tmp_path, [[list(range(6, 56))], [list(range(6, 56))]]), 1)]
    with pytest.raises(InputError, match=r"102 tokens .* batch of 11 .*train.batch_size=10 or less"):
        TrainingLanes(sources, RECURRENT, 11, 0)
    assert len(TrainingLanes(sources, RECURRENT, 10, 0).read(0, np.arange(10)).windows) == 10
    with pytest.raises(InputError, match=r"data.length=105 or less"):
        TrainingLanes(sources, DataConfig(length=106), 1, 0)
    TrainingLanes(sources, DataConfig(length=105), 1, 0)


def test_heldout_runs_start_without_memory_and_filler_rows_do_not_count(store):
    lanes = HeldoutLanes(store, RECURRENT, HeldoutConfig(windows=15, run_windows=3))
    reading = lanes.read(0, np.arange(7))
    assert reading.counted_B.tolist() == [True] * 5 + [False] * 2
    assert all(window.split is store.heldout and not window.memory_filled for window in reading.windows)


def test_the_hash_is_splitmix64():
    # The generator's published first outputs from state 0. A change here changes every run's data.
    assert derive(np.arange(2)).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
