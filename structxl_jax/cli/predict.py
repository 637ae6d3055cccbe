"""`structxl predict`"""

import argparse
from typing import Any

import structxl_jax
from structxl_jax.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help=f"fine-tuned: {flags.MODELS}")
    parser.add_argument(
        "--data", required=True, metavar="FILE", help="with the columns that it was trained on"
    )
    parser.add_argument(
        "--out",
        required=True,
        metavar="FILE",
        help=".jsonl or .csv; also .tsv for a GLUE submission, .json for SQuAD, .trec for a run file, .conll",
    )
    flags.add_overwrite(parser)
    parser.add_argument("--keep-columns", action="store_true", help="write the input's other columns too")
    flags.add_config(parser, f"{flags.TASK_CONFIGS}; by default the model's own task", required=False)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    return structxl_jax.predict(**flags.keywords(arguments))
