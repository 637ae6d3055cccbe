"""RACE: multiple-choice questions on a passage.

structxl finetune --config race --data RACE --init MODEL --workdir RUN
"""

from ml_collections import ConfigDict

from structxl_jax.presets import task_config


def get_config() -> ConfigDict:
    config = task_config("race")
    config.data.length = 512
    config.train.batch_size = 16
    return config
