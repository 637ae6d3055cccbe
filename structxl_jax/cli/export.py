"""`structxl export`"""

import argparse
import sys
from typing import Any

import structxl_jax
from structxl_jax.cli import flags
from structxl_jax.cli.printing import print_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, help=flags.MODELS)
    add("--out", required=True, metavar="DIR", help="a new or empty folder")
    add("--onnx", action="store_true", help="add onnx/model.onnx, in float32")
    add("--int8", action="store_true", help="add that and onnx/model_int8.onnx, for CPUs")
    add(
        "--data",
        nargs="+",
        action="extend",
        metavar="TEXTS",
        help="texts like those that the model will read, on which the ONNX files are compared with it",
    )
    flags.add_skipping(parser)
    parser.set_defaults(overrides={})


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    report = structxl_jax.export(**flags.keywords(arguments))
    step = "" if report["step"] is None else f" at step {report['step']:,}"
    written = f"{report['architecture']}, {report['tensors']} tensors"
    print(f"Wrote {arguments.model}{step} to {arguments.out}: {written}.", file=sys.stderr)
    if "onnx" in report:
        _print_trial(report["onnx"])
    return report


def _print_trial(trial: dict[str, Any]) -> None:
    rows = [["file", "MB", "texts a second", "ms for one text", "largest difference", "agreement"]]
    for name, found in trial["files"].items():
        agreement = "" if found["agreement"] is None else f"{found['agreement']:.1f}%"
        speeds = f"{found['texts_per_second']:,.1f}", f"{found['milliseconds']:.2f}"
        rows.append(
            [name, f"{found['bytes'] / 1e6:,.1f}", *speeds, f"{found['largest_difference']:.2g}", agreement]
        )
    print(file=sys.stderr)
    print_rows(rows)
    texts = "of your texts" if trial["own_texts"] else "paragraphs of Python's documentation"
    lines = [f"Measured on {trial['texts']:,} {texts}, on this machine's CPU and without tokenizing."]
    if agreement:
        lines.append(f"Agreement: {agreement} {trial['agreement_meaning']}.")
    if not trial["own_texts"] and "int8_scales" in trial:
        lines.append("To measure int8 on texts like yours, give --data.")
    print("", *lines, sep="\n", file=sys.stderr)
