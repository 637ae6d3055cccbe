import jax
import numpy as np
import pytest

from structxl_jax.config.schema import ExecutionConfig
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.evaluation import Evaluator, Group, Total
from tests.training.toy import ToyTask
from tests.training.toy_data import ToyBatches


@pytest.mark.parametrize("execution", [ExecutionConfig(devices=1), ExecutionConfig(devices=4, fsdp=2)])
def test_each_group_starts_from_an_empty_carry_and_the_terms_add_up(execution):
    task, placement = ToyTask(), Placement(execution)
    params = jax.device_get(task.init_params(jax.random.key(0)))
    total = weight = 0
    for steps in (3, 2):
        outputs = np.zeros((8, 4))
        for step in range(steps):
            batch = ToyBatches()(step, np.arange(8))
            outputs = np.tanh((batch.inputs_BW + outputs / 2) @ params["dense"]["kernel"] + 0.5)
            total += ((outputs - batch.targets_BW) ** 2).mean(axis=1) @ batch.weights_B
            weight += batch.weights_B.sum()
    totals = Evaluator(task, placement)(params, 8, [Group(3, ToyBatches()), Group(2, ToyBatches())])
    assert totals["error"] == pytest.approx((total, weight), rel=1e-5)


def test_rows_round_up_to_the_devices():
    assert [Placement(ExecutionConfig(devices=4)).whole_rows(n) for n in (0, 1, 4, 7)] == [4, 4, 4, 8]


def test_totals_keep_what_float32_would_lose():
    assert Total().plus(np.float32([2**24, 1])).plus(np.float32([1, 1])).total == 2**24 + 1
    assert Total().mean is None
