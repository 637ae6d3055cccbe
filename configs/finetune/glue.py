"""The GLUE tasks: cola, sst2, mrpc, stsb, qqp, mnli, qnli, rte and wnli.

structxl finetune --config glue:cola --data glue_data --init MODEL --workdir RUN
"""

from ml_collections import ConfigDict

from structxl_jax.data.labelled.benchmarks import task_name
from structxl_jax.presets import task_config


def get_config(task: str = "") -> ConfigDict:
    return task_config(task_name("glue", task))
