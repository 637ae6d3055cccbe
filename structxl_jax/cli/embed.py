"""`structxl embed`"""

import argparse
from typing import Any

import structxl_jax
from structxl_jax.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help=flags.MODELS)
    parser.add_argument(
        "--data", required=True, metavar="FILE", help="a table, a text a line, or a folder of texts"
    )
    parser.add_argument(
        "--out", required=True, metavar="FILE", help=".npy; or .parquet or .jsonl, which have ids too"
    )
    flags.add_overwrite(parser)
    flags.add_documents(parser)
    parser.add_argument(
        "--prompt", help="query or another of the model's, or a text; by default the one for documents"
    )
    parser.add_argument("--pooling", help="mean, cls, max, ...; by default the model's own")
    parser.add_argument("--normalize", action=argparse.BooleanOptionalAction, help="to length 1")
    parser.add_argument("--window", type=int, metavar="TOKENS", help="by default the model's trained length")
    parser.add_argument("--dtype", default="auto", choices=["auto", "float32", "bfloat16"])


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    return structxl_jax.embed(**flags.keywords(arguments, "overrides"))
