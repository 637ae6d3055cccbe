"""Your own labels: classes or a number, for one text or several.

structxl finetune --config classify --data reviews.csv --init MODEL --workdir RUN
"""

from ml_collections import ConfigDict

from structxl_jax.presets import task_config


def get_config() -> ConfigDict:
    config = task_config("classify")
    config.data.update(length=0, long_text="windows")
    return config
