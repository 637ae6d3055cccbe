"""`structxl finetune`"""

import argparse
from typing import Any

from structxl_jax.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_finetuning(parser)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from structxl_jax.data.labelled.sets import read_training_sets
    from structxl_jax.experiment.task_settings import TaskSettings

    # Wrong input is refused before JAX is loaded, as far as that can be told without the model.
    settings = TaskSettings.load(arguments.config, arguments.overrides)
    sets = read_training_sets(arguments.data, arguments.dev, settings.config.task, settings.config.data)

    from structxl_jax.cli.progress import training_progress
    from structxl_jax.cli.scores import print_task_scores
    from structxl_jax.experiment.finetuning import finetune
    from structxl_jax.training import hosts

    hosts.start_jax()
    with training_progress() as observer:
        scores = finetune(settings, sets, arguments.init, arguments.workdir, observer)
    if hosts.is_first_host():
        print_task_scores(f"The run's model is step {scores['step']:,}, the best on the dev set:", scores)
    return scores
