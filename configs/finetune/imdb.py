"""IMDB sentiment. It has no dev set, so a share of the training reviews picks the checkpoint.

structxl finetune --config imdb --data aclImdb --init MODEL --workdir RUN
"""

from ml_collections import ConfigDict

from structxl_jax.presets import task_config


def get_config() -> ConfigDict:
    config = task_config("imdb")
    config.data.length = 512
    return config
