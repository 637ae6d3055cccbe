"""Reranking: a score for each candidate of a query.

structxl finetune --config rank --data candidates.tsv --init MODEL --workdir RUN
"""

from ml_collections import ConfigDict

from structxl_jax.presets import task_config


def get_config() -> ConfigDict:
    config = task_config("rank")
    config.data.length, config.data.long_text = 0, "windows"
    return config
