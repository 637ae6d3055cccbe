"""Your own labels: classes or a number, for one text or several.

structxl finetune --config classify --data reviews.csv --init MODEL --workdir RUN
"""

from ml_collections import ConfigDict

from structxl_jax.presets import task_config


def get_config() -> ConfigDict:
    config = task_config("classify")
    config.task.update(new_head="fitted", calibrate=True)
    config.data.update(length=0, long_text="windows", folds=3)
    config.train.fit_to_data = True
    return config
