"""What the two TPU launchers share: slice names, and checks that are cheaper before the queue than after."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from contract import WRONG_INPUT, LaunchError, at_least

CHECKOUT = Path(__file__).resolve().parent.parent

# The TPU compiler's flags, after MaxText's benchmarks. They let communication run beside the arithmetic.
ASYNC_GATHERS = ("--xla_enable_async_all_gather=true", "--xla_tpu_overlap_compute_collective_tc=true")
FUSED_GATHERS = (
    "--xla_tpu_enable_async_collective_fusion=true",
    "--xla_tpu_enable_async_collective_fusion_fuse_all_gather=true",
    "--xla_tpu_enable_async_collective_fusion_multiple_steps=true",
)
PIPELINED_SUMS = (
    "--xla_tpu_enable_data_parallel_all_reduce_opt=true",
    "--xla_tpu_data_parallel_opt_different_sized_ops=true",
)


class Generation(NamedTuple):
    units: int  # the number in a slice's name, divided by this, is its count of JAX devices
    runtime: str  # the VM image
    compiler_flags: tuple[str, ...]


GENERATIONS = {  # by Google's name
    "v4": Generation(2, "tpu-ubuntu2204-base", ASYNC_GATHERS[:1]),
    "v5litepod": Generation(1, "v2-alpha-tpuv5-lite", ASYNC_GATHERS + FUSED_GATHERS + PIPELINED_SUMS),
    "v5p": Generation(2, "v2-alpha-tpuv5", ASYNC_GATHERS + PIPELINED_SUMS),  # libtpu refuses the fusion here
    "v6e": Generation(
        1,
        "v2-alpha-tpuv6e",
        (*ASYNC_GATHERS, *FUSED_GATHERS, *PIPELINED_SUMS, "--xla_tpu_scoped_vmem_limit_kib=98304"),
    ),
}
READ_FLAGS = ("--data", "--dev", "--predictions")
WRITTEN_FLAGS = ("--workdir", "--out")
MODEL_FLAGS = ("--init", "--from", "--model", "--tokenizer")  # These may also name a model on the hub.


@dataclass(frozen=True)
class Slice:
    accelerator_type: str
    devices: int
    runtime: str
    compiler_flags: tuple[str, ...]


def parse_slice(name: str) -> Slice:
    """Reads the names that `structxl plan` takes (v5e-256), and Google's own (v5litepod-256)."""
    generation, _, size = name.replace("v5e-", "v5litepod-").partition("-")
    if generation not in GENERATIONS or not re.fullmatch("[1-9][0-9]*", size):
        raise LaunchError(f"unknown TPU slice {name!r}. Write v4-N, v5e-N, v5p-N or v6e-N.", WRONG_INPUT)
    units, runtime, compiler_flags = GENERATIONS[generation]
    if int(size) % (4 * units) and (units, size) != (1, "1"):
        raise LaunchError(f"there is no slice {name}. Its size is a multiple of {4 * units}.", WRONG_INPUT)
    return Slice(f"{generation}-{size}", int(size) // units, runtime, compiler_flags)


def trainer_variables(kind: Slice, count: int) -> dict[str, str]:
    # Without the expectations, a host whose chips are held would quietly train on its CPU.
    return {
        "STRUCTXL_DISTRIBUTED": "auto",
        "STRUCTXL_EXPECT_PLATFORM": "tpu",
        "STRUCTXL_EXPECT_DEVICES": str(kind.devices * count),
        "LIBTPU_INIT_ARGS": " ".join(kind.compiler_flags),
    }


def resource_name(text: str) -> str:
    """An argparse type for names that both Cloud TPU and xpk accept."""
    if not re.fullmatch("[a-z]([-a-z0-9]{0,38}[a-z0-9])?", text):
        raise argparse.ArgumentTypeError(
            f"{text!r} must be at most 40 lower-case letters, digits and inner hyphens, a letter first"
        )
    return text


def add_place_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", type=resource_name, help="a name of your choice, the same in every action")
    parser.add_argument("--project", required=True, help="the Google Cloud project")
    parser.add_argument("--zone", required=True, help="such as us-west4-a")
    parser.add_argument("--dry-run", action="store_true", help="print the commands and run none")


def add_slice_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tpu", required=True, metavar="SLICE", help="such as v5e-256")
    parser.add_argument("--slices", type=at_least(1), default=1, metavar="N", help="how many (default 1)")


def add_command_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(takes_command=True)
    parser.epilog = "The command to run on every host goes after `--`."
    parser.add_argument("--mounted", action="store_true", help="the command's paths are mounts on every host")


def add_log_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--lines", type=at_least(1), default=20, metavar="N", help="lines for each host (default 20)"
    )
    parser.add_argument("--follow", action="store_true", help="go on printing new lines")


def check_paths(command: Sequence[str]) -> None:
    """Refuses paths that only this machine has, or that would be deleted with the slice."""
    for flag, value in _flag_values(command):
        if value.startswith("gs://") or (flag in READ_FLAGS and value.startswith("tfds:")):
            continue
        if flag in READ_FLAGS + WRITTEN_FLAGS:
            risk = "the hosts do not have it" if flag in READ_FLAGS else "it would be lost with the slice"
            raise LaunchError(
                f"{flag} {value} is not in a bucket, so {risk}. "
                "Use gs://BUCKET/..., or pass --mounted if every host mounts that path.",
                WRONG_INPUT,
            )
        path = Path(value.partition(":")[0])
        if flag == "--config" and path.suffix == ".py" and not _is_shipped_config(path):
            raise LaunchError(
                f"--config {value} would not reach the hosts. Put it in {CHECKOUT / 'configs'} and write "
                f"--config configs/{path.name}, or pass --mounted if every host mounts that path.",
                WRONG_INPUT,
            )
        if flag in MODEL_FLAGS and (Path(value).exists() or value.startswith(("/", ".", "~"))):
            raise LaunchError(
                f"{flag} {value} is on this machine only. Copy it to gs://BUCKET/..., "
                "or pass --mounted if every host mounts that path.",
                WRONG_INPUT,
            )


def _is_shipped_config(path: Path) -> bool:
    return path.parts[0] == "configs" and ".." not in path.parts and (CHECKOUT / path).is_file()


def _flag_values(command: Sequence[str]) -> Iterator[tuple[str, str]]:
    flag = ""
    for word in command:
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            if equals:
                yield flag, value
        elif flag:
            yield flag, word
            if flag != "--data":  # The only one that takes several values.
                flag = ""
