"""Scores the dev set. Other keys keep the values that the model was fine-tuned with.

structxl evaluate --config glue:cola --data glue_data --model RUN
"""

from ml_collections import ConfigDict

from structxl_jax.data.labelled.benchmarks import task_name


def get_config(task: str = "") -> ConfigDict:
    return ConfigDict({"task": {"name": task_name("glue", task)}})
