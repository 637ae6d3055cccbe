"""`structxl finetune`"""

import argparse
import shlex
import sys
from typing import Any

import structxl_jax
from structxl_jax.cli import flags
from structxl_jax.cli.hosts import is_first_host
from structxl_jax.cli.printing import print_task_scores, print_test_scores
from structxl_jax.data.labelled.splits import TEST_PREFIX
from structxl_jax.errors import plural


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_finetuning(parser, f"adapt, {flags.TASK_CONFIGS}")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from structxl_jax.jobs.finetuning.suspects import SUSPECTS  # it needs JAX, which --help does without

    scores = structxl_jax.finetune(**flags.keywords(arguments))
    if is_first_host() and "lexical_vectors" in scores:
        print(
            f"{scores['out']} has lexical vectors for {plural(scores['lexical_vectors'], 'piece')}, from "
            f"{plural(scores['passages'], 'passage')}.\n"
            "It can also do harm, which only real queries show: give them to "
            f"`structxl evaluate --config retrieve`, with --baseline {shlex.quote(arguments.init)}.",
            file=sys.stderr,
        )
    elif is_first_host():
        dev = {name: value for name, value in scores.items() if not name.startswith(TEST_PREFIX)}
        print_task_scores(_title(scores), dev)
        if count := scores.get("suspects"):
            file = f"{arguments.workdir.rstrip('/')}/{SUSPECTS}"
            print(f"\n{plural(count, 'example')} may be mislabelled. See {file}.", file=sys.stderr)
        print_test_scores(scores)
        if scores["failed"]:
            print("\nTRAINING FAILED, as the warning above explains. Do not use this model.", file=sys.stderr)
    return scores


def _title(scores: dict[str, Any]) -> str:
    model = f"The run's model is step {scores['step']:,}"
    if "folds" in scores:
        return f"{model}, trained on all examples. These scores are cross-validated:"
    if "small_dev_set" in scores:
        return f"{model}. The dev set is too small to choose among epochs, and these scores are rough:"
    return (
        f"{model}, the checkpoint that scored best on the dev set. That choice makes these scores optimistic:"
    )
