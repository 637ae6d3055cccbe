"""Batches for the toy task. No JAX here: worker processes import this module."""

import os
import sys
from typing import NamedTuple

import numpy as np

from structxl_jax.errors import InputError

WIDTH = 4


class ToyBatch(NamedTuple):
    inputs_BW: np.ndarray
    targets_BW: np.ndarray
    weights_B: np.ndarray


class ToyBatches(NamedTuple):
    """Rows have unequal weights, some of them zero. The `poisoned` steps hold a NaN."""

    poisoned: tuple = ()

    def __call__(self, step, rows):
        inputs = np.stack([np.random.default_rng([step, row]).normal(size=WIDTH) for row in rows])
        if step in self.poisoned:
            inputs[rows == 1] = np.nan
        weights = (rows * 7 + step) % 4
        return ToyBatch(*(x.astype(np.float32) for x in (inputs, np.roll(inputs, 1, axis=1), weights)))


def who_built(step, rows):
    return {"step": step, "rows": rows, "pid": os.getpid(), "has_jax": "jax" in sys.modules}


def failing_at_three(step, rows):
    if step == 3:
        raise InputError("no batch three")
    return step


def dying_at_three(step, rows):
    if step == 3:
        os._exit(1)
    return step
