"""`structxl shrink`"""

import argparse
import sys
from typing import Any

import structxl_jax
from structxl_jax.cli import flags
from structxl_jax.cli.hosts import is_first_host
from structxl_jax.cli.printing import print_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, help=f"the teacher: {flags.MODELS}")
    add(
        "--data",
        required=True,
        nargs="+",
        action="extend",
        metavar="TEXTS",
        help="unlabelled texts like those that the model will read, as `embed` takes them, or a token store",
    )
    add("--workdir", required=True, metavar="DIR", help="a new run directory, or one to resume")
    add(
        "--trim-vocabulary",
        action="store_true",
        help="drop the pieces that the texts do not use, and keep all layers unless model.layers is given",
    )
    flags.add_skipping(parser)
    parser.epilog = "The student gets half the layers, or N with --config.model.layers=N."
    parser.set_defaults(overrides={})


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    result = structxl_jax.shrink(**flags.keywords(arguments))
    if is_first_host():
        _print(result)
    return result


def _print(result: dict[str, Any]) -> None:
    print(file=sys.stderr)
    sizes = [
        [name, f"{result[f'teacher_{name}']:,}", f"{result[name]:,}"]
        for name in ("layers", "pieces", "parameters")
    ]
    print_rows([["", "teacher", "student"], *sizes])
    share, speedup = result["parameters"] / result["teacher_parameters"], result["speedup"]
    pace = "the teacher's layers" if speedup is None else f"its encoder is {speedup:.1f} times as fast"
    lines = [f"The student has {share:.1%} of the weights, and {pace}."]
    if result["agreement"] is not None:
        lines.append(
            f"On {result['heldout_texts']:,} held-out texts, {result['agreement']:.1f}% "
            f"{result['agreement_meaning']}."
        )
    elif result["heldout_texts"]:
        lines.append("There is no agreement to report: neither model finds anything in the held-out texts.")
    if result["pieces"] < result["teacher_pieces"]:
        lines.append(
            "The given texts keep their pieces. In others of their kind, about "
            f"{result['respelled_tokens']:.2g}% of the tokens will be spelled with smaller ones."
        )
    print("", *lines, sep="\n", file=sys.stderr)
