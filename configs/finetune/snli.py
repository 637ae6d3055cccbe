"""SNLI: three-way entailment.

structxl finetune --config snli --data snli_1.0 --init MODEL --workdir RUN
"""

from ml_collections import ConfigDict

from structxl_jax.presets import task_config


def get_config() -> ConfigDict:
    return task_config("snli")
