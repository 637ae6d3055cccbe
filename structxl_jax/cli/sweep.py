"""`structxl sweep`"""

import argparse
import sys
from typing import Any

from structxl_jax.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_finetuning(parser)
    parser.add_argument(
        "--every-checkpoint",
        action="store_true",
        help="sweep each kept checkpoint of the run that --init names",
    )


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from structxl_jax.api.progress import training_progress
    from structxl_jax.cli.scores import print_test_scores
    from structxl_jax.cli.tables import print_table
    from structxl_jax.devices import hosts
    from structxl_jax.experiment.sweep import Sweep, begun_sets
    from structxl_jax.finetune_config import TaskSetup
    from structxl_jax.interop.load import kept_checkpoints
    from structxl_jax.report.numbers import shown
    from structxl_jax.tasks.sets import read_training_sets
    from structxl_jax.tasks.used_keys import refuse_unused_in_training

    folders = {arguments.init: arguments.workdir}
    if arguments.every_checkpoint:
        folders = {
            model: f"{arguments.workdir}/step{_step(model)}" for model in kept_checkpoints(arguments.init)
        }
    # Every checkpoint is swept as the first was.
    sweep = Sweep.load(arguments.config, arguments.overrides, first := next(iter(folders.values())))
    setup = sweep.settings.part(TaskSetup)
    sets = read_training_sets(arguments.data, arguments.dev, setup.task, setup.data, begun_sets(first))
    refuse_unused_in_training(sweep.settings, sets.kind, sets.makes_dev_set)
    hosts.start_jax()

    def swept(model: str, workdir: str) -> dict[str, Any]:
        result = sweep.run(sets, model, workdir, training_progress)
        if hosts.is_first_host():
            print_table(result["trials"])
            for name, values in result["by_seed"].items():
                seeds = ", ".join(map(shown, values))
                print(
                    f"Median {name} of the best settings: {shown(result[name])} (of {seeds})", file=sys.stderr
                )
            print("The dev set picked the settings and the steps, and so flatters them.", file=sys.stderr)
            print(f"The best model is {result['model']}", file=sys.stderr)
            print_test_scores(result)
        return result

    if not arguments.every_checkpoint:
        return swept(arguments.init, arguments.workdir)
    results: list[dict[str, Any]] = [
        {"step": _step(model)} | swept(model, folder) for model, folder in folders.items()
    ]
    if hosts.is_first_host():
        print_table([{name: result[name] for name in ["step", *result["by_seed"]]} for result in results])
    return {"checkpoints": results}


def _step(checkpoint: str) -> int:
    return int(checkpoint.rpartition("/")[2])
