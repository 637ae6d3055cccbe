"""`structxl plan`"""

import argparse
import sys
from typing import Any

import structxl_jax
from structxl_jax.cli import flags
from structxl_jax.training.devices.slices import GIB

_FUSED = "the stock kernel, if the device accepts it"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_config(parser)
    parser.add_argument(
        "--topology",
        required=True,
        metavar="CHIPS",
        help="TPUs such as v5e-256 or v4-512, or GPUs such as h100-8, h200-64 or a100-40gb-4",
    )
    parser.add_argument(
        "--slices", type=int, default=1, metavar="N", help="how many such TPU slices (default: 1)"
    )
    vocabulary = parser.add_mutually_exclusive_group()
    vocabulary.add_argument("--data", metavar="STORE", help="take the vocabulary's size from this store")
    vocabulary.add_argument("--vocab-size", type=int, default=32000, metavar="N", help="default: 32000")
    parser.add_argument(
        "--utilization",
        type=float,
        default=0.4,
        metavar="SHARE",
        help="the share of the chips' peak to assume, unless the step's bound is lower (default: 0.4)",
    )


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    result = structxl_jax.plan(**flags.keywords(arguments))
    print(_report(result), file=sys.stderr)
    return result


def _report(result: dict[str, Any]) -> str:
    hours = result["run_hours"]
    duration = f"{hours:,.1f} hours" if hours >= 1 else f"{60 * hours:.1f} minutes"
    is_at_bound = result["utilization"] == result["utilization_bound"]
    lines = [
        f"The step {'fits' if result['fits'] else 'does NOT fit'}. It was compiled, not run.",
        f"chips          {result['chips']} x {result['device_kind']}",
        f"parameters     {result['parameters']:,}",
        f"memory a chip  {result['hbm_bytes'] / GIB:.2f} of {result['hbm_limit_bytes'] / GIB:.2f} GiB, "
        f"of which state {result['state_bytes'] / GIB:.2f}",
        f"micro-batches  {result['accumulation']}, with remat {result['remat']}",
        f"attention      {'plain' if result['kernel'] == 'plain' else _FUSED}",
        f"FLOPs a step   {result['flops_per_step']:.3g}, on all chips together",
        *_bound_lines(result),
        f"run            {result['steps']:,} steps of {result['step_seconds']:.3g} s take {duration}, "
        f"if utilization {'reaches its bound of' if is_at_bound else 'is'} {result['utilization']:.1%}",
    ]
    if result.get("remedy"):
        overrides = " ".join(f"--config.{key}={value}" for key, value in result["remedy"].items())
        lines.append(f"It fits, in {result['remedy_hbm_bytes'] / GIB:.2f} GiB, with {overrides}")
        lines.append("Plan again with these for its duration.")
    elif not result["fits"]:
        lines.append(
            "No accumulation, rematerialization or sharding makes it fit. "
            "Take a larger slice or chip, or lower train.batch_size, data.length or the model's size."
        )
    return "\n".join(lines)


def _bound_lines(result: dict[str, Any]) -> list[str]:
    if result["utilization_bound"] is None:
        return []
    return [
        f"traffic a chip {result['traffic_bytes'] / 1e9:,.2f} GB a step through its memory, "
        f"and {result['exchanged_bytes'] / 1e9:,.2f} GB to other chips",
        f"utilization    at most {result['utilization_bound']:.1%}, bound by {result['bound_by']}. "
        "This is an estimate; expect a real run to reach less.",
    ]
