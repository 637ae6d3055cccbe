"""`structxl plan` with a task that needs 32 MiB a row for its backward pass, yet compiles in a second."""

import sys

import jax
import jax.numpy as jnp
import numpy as np

from structxl_jax.cli.main import main
from structxl_jax.jobs import pretrain as pretraining
from structxl_jax.training.trainer import make_trainer
from tests.training.toy import ToyTask
from tests.training.toy_data import ToyBatches


class GreedyTask(ToyTask):
    def measure(self, params, carry, batch, noise):
        def bend(hidden_BD, _):
            return jnp.sin(hidden_BD), None

        wide_BD = jnp.tile(batch.inputs_BW + params["dense"]["bias"], 256)
        narrow_BW = jax.lax.scan(bend, wide_BD, length=8192)[0][:, :4]
        return super().measure(params, carry, batch._replace(inputs_BW=narrow_BW), noise)


def greedy_trainer(task, placement):
    return make_trainer(GreedyTask(), placement, task.config.optimizer, task.config.train, seed=0)


if __name__ == "__main__":
    pretraining.build_trainer = greedy_trainer
    pretraining.blank_batch = lambda config, rows: ToyBatches()(0, np.arange(rows))
    sys.exit(main())
