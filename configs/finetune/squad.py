"""SQuAD v1.1 and v2.0, or your own questions whose answers are spans of a passage.

structxl finetune --config squad:v1.1 --data squad --init MODEL --workdir RUN
"""

from ml_collections import ConfigDict

from structxl_jax.data.labelled.benchmarks import task_name
from structxl_jax.presets import task_config


def get_config(version: str = "") -> ConfigDict:
    config = task_config(task_name("squad", version))
    config.data.length = 384
    config.task.max_answer_tokens = config.data.question_length = 0  # 30 and 64, unless the data needs more
    config.optimizer.learning_rate = 3e-5
    config.train.epochs = 2.0
    return config
