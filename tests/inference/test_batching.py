"""The batcher, with a function that compiles nothing."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from structxl_jax.config.schema import ExecutionConfig
from structxl_jax.inference import batching
from structxl_jax.inference.batching import Batcher, ladder_length
from structxl_jax.training.devices.placement import Placement


@pytest.fixture(autouse=True, scope="module")
def uncompiled():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batching, "_compiled", lambda forward, *_: lambda params, batch: forward(batch))
        yield


def collate(items, length):
    return np.array([[item or 0, length] for item in items])


@given(st.lists(st.integers(1, 300), max_size=60), st.integers(1, 9), st.sampled_from([None, 1, 4]))
def test_each_item_gets_its_own_result_once_and_is_never_cut(lengths, rows, devices):
    batcher = Batcher(100, rows, devices and Placement(ExecutionConfig(devices=devices)))
    found = sorted(
        batcher(lambda batch: batch, None, {}, lengths, lengths, collate), key=lambda result: result[0]
    )
    assert [(index, item) for index, (item, _) in found] == list(enumerate(lengths))
    assert all(item <= length for _, (item, length) in found)


def test_any_length_takes_one_of_a_few():
    padded = {ladder_length(length, 100) for length in range(1, 801)}
    assert sorted(padded) == [16, 32, 64, 100, 200, 400, 800]


def test_lists_of_any_size_take_twelve_shapes_and_at_most_twice_their_rows():
    batcher, shapes = Batcher(512, 32), set()
    for length in range(2, 513, 10):
        for count in range(100):
            planned = [batch[1:] for batch in batcher.plan([length] * count)]
            assert sum(rows for rows, _ in planned) <= 2 * count
            shapes.update(planned)
    assert len(shapes) == 12


def test_a_long_list_also_takes_the_lengths_between_and_pads_less():
    lengths = list(range(1, 513)) * 4
    planned = list(Batcher(512, 32).plan(lengths))
    assert {length for *_, length in planned} == {16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512}
    assert all(lengths[item] <= length for items, _, length in planned for item in items)
    assert sum(rows * length for _, rows, length in planned) < 1.2 * sum(lengths)


def test_results_come_while_exactly_one_more_batch_runs():
    started, items = [], [5] * 12
    results = Batcher(16, 4)(lambda batch: started.append(batch) or batch, None, {}, items, items, collate)
    assert [len(started) for _ in results] == [2] * 4 + [3] * 8


def on_accelerator(monkeypatch, gibibytes, window=512, **fields):
    monkeypatch.setattr(batching, "memory_limit", lambda devices: int(gibibytes * 2**30))
    return Batcher(window, 32, **fields)


@pytest.mark.parametrize(
    ("gibibytes", "length", "texts", "rows"),
    [
        (59, 512, 1, 64),
        (59, 16, 1, 2048),
        (15.75, 512, 1, 32),
        (15.75, 512, 4, 8),
        (3, 512, 1, 8),
        (0, 512, 1, 32),
        (59, 2048, 1, 8),
        (15.75, 8192, 1, 1),
    ],
)
def test_an_accelerators_batch_follows_its_memory(monkeypatch, gibibytes, length, texts, rows):
    batcher = on_accelerator(monkeypatch, gibibytes, 8192, texts_per_item=texts)
    assert {batch[1:] for batch in batcher.plan([length] * 4096)} == {(rows, length)}


def test_an_accelerator_takes_a_short_list_in_one_small_batch(monkeypatch):
    batcher = on_accelerator(monkeypatch, 59)
    planned = [[rows for _, rows, _ in batcher.plan([10] * count)] for count in (1, 16, 17, 900, 2100)]
    assert planned == [[16], [16], [64], [1024], [2048, 64]]


def test_an_accelerator_works_on_one_block_while_the_caller_makes_the_next(monkeypatch):
    made = [threading.Event() for _ in range(4)]

    def blocks():
        for number, event in enumerate(made):
            assert threading.current_thread() is caller, "a database's cursor would refuse another thread"
            event.set()
            yield number

    def work(number):
        assert jnp.zeros(1).device == jax.devices()[3]
        return number, made[min(number + 1, 3)].wait(10)

    caller = threading.current_thread()
    results = on_accelerator(monkeypatch, 59).overlapped(work, blocks())
    with jax.default_device(jax.devices()[3]):
        assert list(results) == [(number, True) for number in range(4)]
