"""Very small real tasks."""

import jax
import numpy as np

from structxl_jax.jobs.pretrain import build_task
from tests.models.oracles import randomized


def random_task(config, vocabulary=60):
    task = build_task(config, np.zeros(vocabulary, np.float32), "cpu")
    return task, randomized(jax.eval_shape(task.init_params, jax.random.key(0)), deviation=0.3)
