"""Entities, or a tag for each word.

structxl finetune --config tag --data train.conll --init MODEL --workdir RUN
"""

from ml_collections import ConfigDict

from structxl_jax.presets import task_config


def get_config() -> ConfigDict:
    config = task_config("tag")
    config.data.length = 256
    config.data.split_words = True
    config.optimizer.learning_rate = 5e-5
    config.train.batch_size = 16
    return config
