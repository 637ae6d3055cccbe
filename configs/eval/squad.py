"""Scores the dev set. Other keys keep the values that the model was fine-tuned with.

structxl evaluate --config squad:v1.1 --data squad --model RUN
"""

from ml_collections import ConfigDict

from structxl_jax.data.labelled.benchmarks import task_name


def get_config(version: str = "") -> ConfigDict:
    return ConfigDict({"task": {"name": task_name("squad", version)}})
