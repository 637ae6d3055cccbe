"""`structxl finetune`"""

import argparse
from typing import Any

import structxl_jax
from structxl_jax.cli import flags
from structxl_jax.cli.hosts import is_first_host
from structxl_jax.cli.printing import print_task_scores, print_test_scores
from structxl_jax.data.labelled.splits import TEST_PREFIX


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_finetuning(parser)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    scores = structxl_jax.finetune(**flags.keywords(arguments))
    if is_first_host():
        dev = {name: value for name, value in scores.items() if not name.startswith(TEST_PREFIX)}
        title = f"The run's model is step {scores['step']:,}, the checkpoint that scored best on the dev set."
        print_task_scores(f"{title} That choice makes these scores optimistic:", dev)
        print_test_scores(scores)
    return scores
