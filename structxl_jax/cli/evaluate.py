"""`structxl evaluate`"""

import argparse
from typing import Any

from structxl_jax.cli import flags
from structxl_jax.cli.hosts import is_first_host
from structxl_jax.cli.printing import print_probes, print_scores, print_search, print_table, print_task_scores
from structxl_jax.config.schema import PretrainConfig, ProbingConfig
from structxl_jax.jobs.evaluate import evaluate, evaluation_of

_PRINTERS = {PretrainConfig: print_scores, ProbingConfig: print_probes}  # the others' scores are listed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_config(parser, f"heldout, probes, minimal_pairs, similarity, retrieve, {flags.TASK_CONFIGS}")
    parser.add_argument(
        "--data",
        required=True,
        nargs="+",
        action="extend",
        metavar="PATH",
        help="stores as STORE[:WEIGHT]; or for a task, a file, a data set's folder or tfds:NAME",
    )
    scored = parser.add_mutually_exclusive_group(required=True)
    scored.add_argument("--model", help=flags.MODELS)
    scored.add_argument("--predictions", metavar="FILE", help="score this file and run no model")
    parser.add_argument(
        "--every-checkpoint",
        action="store_true",
        help="score each kept checkpoint of the run that --model names",
    )
    parser.add_argument("--baseline", metavar="MODEL", help="a second embedder to compare a search with")
    flags.add_search(parser)
    flags.add_skipping(parser)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    scores = evaluate(**flags.keywords(arguments))
    if not is_first_host():
        return scores
    if arguments.every_checkpoint:
        checkpoints = scores["checkpoints"]
        print_table(
            [{k: v for k, v in scored.items() if not isinstance(v, list | dict)} for scored in checkpoints]
        )
    elif "methods" in scores:
        print_search(f"{arguments.model}:", scores)
    elif printer := _PRINTERS.get(evaluation_of(arguments.config).config):
        printer(scores)
    else:
        print_task_scores(f"{arguments.model or arguments.predictions}:", scores)
    return scores
