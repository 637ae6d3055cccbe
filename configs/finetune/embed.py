"""Vectors for search: from pairs that belong together, from triplets, or from scored pairs.

structxl finetune --config embed --data pairs.csv --init MODEL --workdir RUN
"""

from ml_collections import ConfigDict

from structxl_jax.presets import task_config


def get_config() -> ConfigDict:
    config = task_config("embed")
    config.task.negatives, config.task.mined_negatives, config.task.train_dense = 7, 1, True
    config.data.length = 0
    config.optimizer.learning_rate = 5e-5
    config.train.batch_size = 64
    config.train.epochs = 1.0
    return config
