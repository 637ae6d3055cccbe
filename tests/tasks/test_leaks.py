"""Nothing may tell a target its answer: real batches through a model of three layers."""

import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from structxl_jax.data.objectives.layout import NOT_TEXT
from structxl_jax.models.streams import Visibility
from tests.models.kernels import INTERPRETED
from tests.models.patching import patched_model
from tests.objectives.corpora import batches_of, config_of, laid_out, positions, random_documents, store_of
from tests.tasks.tiny import random_task

ROWS, SEQUENCE_WINDOWS = 4, 3
SETTINGS = {
    "model__layers": 3,
    "train__batch_size": ROWS,
    "data__run_windows": SEQUENCE_WINDOWS,
    "execution__scan_layers": "on",
}


class Lane:
    """Reads up to a step, through the memory, with chosen places of the store holding other tokens."""

    def __init__(self, store, config, kernel=None):
        self.store, self.config = store, config
        task, self.params = random_task(config)
        self.task = dataclasses.replace(task, compute=dataclasses.replace(task.compute, kernel=kernel))
        self.predict = jax.jit(self.task.predict)

    def start(self, seed, step):
        batches = batches_of(self.store, dataclasses.replace(self.config, seed=seed))
        self.steps = [
            laid_out(batches, earlier)[:2] for earlier in range(max(0, step - SEQUENCE_WINDOWS + 1), step + 1)
        ]
        return self.steps[-1]

    def logits(self, changed_places=((),) * ROWS, earlier_steps_only=False):
        memory = self.task.init_carry(ROWS)
        for batch, layout in self.steps:
            changed = np.array([np.isin(*pair) for pair in zip(layout.place_BL, changed_places, strict=True)])
            if earlier_steps_only and batch is self.steps[-1][0]:
                changed[:] = False
            batch = batch._replace(token_BL=np.where(changed, 6 + (batch.token_BL + 1) % 54, batch.token_BL))
            predictions = self.predict(self.params, memory, batch)
            memory = predictions.memory
        return np.asarray(predictions.token_BRV)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("leaks"), random_documents(14, sentences=(1, 9)))


# Global layers, so that every target can reach every earlier one.
ROTARY = {
    "data__reuse_length": 16,
    "data__memory_length": 24,
    "data__reversed_rows": True,
    "model__layer_pattern": "G",
}
ROTARY |= {"objective__masked_share": 0.0, "objective__last_targets_share": 1.0}
STRUCTURAL = {"objective__word_order": True, "objective__sentence": "order", "objective__word_order_layer": 1}
LANES = {
    "xlnet": ("xlnet", {}, None),
    "structxl": ("structxl", {}, None),
    "structxl2": ("structxl2", ROTARY, None),
    "structxl2-structural": ("structxl2", ROTARY | STRUCTURAL, None),
    **{name: ("structxl2", ROTARY, kernel) for name, kernel in INTERPRETED.items()},
}


@pytest.fixture(scope="module", params=LANES)
def lane(request, store):
    recipe, keys, kernel = LANES[request.param]
    return Lane(store, config_of(recipe, objective__tokens_per_target=4, **SETTINGS, **keys), kernel)


def moved_targets(lane, seed, step, turn):
    """Whose logits move, in order of prediction, when target number `turn` and all later ones change."""
    batch, layout = lane.start(seed, step)
    slots, changed = [], []
    for row in range(ROWS):
        position = positions(batch.targets, row)
        slots.append(np.argsort(batch.rank_BL[row, position]))
        changed.append(layout.place_BL[row, position[slots[row][turn:]]])
    moved = (lane.logits() != lane.logits(changed)).any(-1)
    return [moved[row, slots[row]] for row in range(ROWS)]


@given(seed=st.integers(0, 1000), step=st.integers(0, 100), turn=st.integers(0, 7))
def test_a_target_sees_earlier_targets_but_never_its_own_token_or_a_later_one(lane, seed, step, turn):
    for moved in moved_targets(lane, seed, step, turn):
        assert not moved[: turn + 1].any()
        assert moved[turn + 1 :].all()


@pytest.mark.parametrize("kernel", [None, *INTERPRETED])
def test_a_local_layer_shows_a_target_no_more(store, kernel):
    keys = ROTARY | {"model__layer_pattern": "LG", "model__local_reach": 2}
    config = config_of("structxl2", objective__tokens_per_target=4, **SETTINGS, **keys)
    local = Lane(store, config, INTERPRETED.get(kernel))
    for turn in range(6):
        assert not any(moved[: turn + 1].any() for moved in moved_targets(local, turn, turn, turn))
    assert all(moved[1:].any() for moved in moved_targets(local, seed=0, step=1, turn=0))


@pytest.mark.parametrize("kernel", INTERPRETED)
def test_a_kernel_shows_nothing_to_a_target_whose_neighbours_all_come_later(store, kernel):
    keys = {"model__layer_pattern": "L", "model__local_reach": 1, "objective__masked_share": 0.0}
    config = config_of("structxl2", objective__tokens_per_target=1, **SETTINGS, **keys)
    blind = Lane(store, config, INTERPRETED[kernel])
    assert not any(moved[0] for seed in range(4) for moved in moved_targets(blind, seed, step=0, turn=0))


def test_the_check_notices_a_query_that_sees_its_own_rank(store):
    def one_rank_further(self, marks_BQ3, *others, block=Visibility._block):
        return block(self, marks_BQ3.at[..., 0].add(1), *others)

    with patched_model(Visibility, "_block", one_rank_further):
        leaking = Lane(store, config_of("xlnet", **SETTINGS | {"model__layers": 1}))
        assert all(moved[0] for moved in moved_targets(leaking, seed=0, step=0, turn=0))


@given(seed=st.integers(0, 1000))
def test_the_memory_is_read_but_not_at_the_start_of_a_segment_sequence(lane, seed):
    batch, _ = lane.start(seed, 1)
    first_window = lane.steps[0][1].place_BL[:, :16]
    moved_B = (lane.logits() != lane.logits(first_window, earlier_steps_only=True)).any(axis=(1, 2))
    assert moved_B.tolist() == (batch.memory_filled_B > 0).tolist() == [True, True, True, False]


@pytest.fixture(scope="module")
def masked_lane(store):
    return Lane(
        store, config_of("structxl", objective__tokens="masked", objective__pair_share=0.0, **SETTINGS)
    )


@given(seed=st.integers(0, 1000), step=st.sampled_from([1, 2]))
def test_under_masking_the_memory_holds_nothing_of_the_next_window(masked_lane, seed, step):
    _, layout = masked_lane.start(seed, step)
    window = [place[place != NOT_TEXT] for place in layout.place_BL[:, :16]]
    assert any(np.isin(window[row], masked_lane.steps[-2][1].place_BL[row]).any() for row in range(ROWS))
    np.testing.assert_array_equal(masked_lane.logits(), masked_lane.logits(window, earlier_steps_only=True))
