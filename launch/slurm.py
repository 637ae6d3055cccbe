"""Submits a command to Slurm, one task a GPU, as a job that requeues itself until it is done.

    python launch/slurm.py --nodes 4 --gpus-per-node 8 --time 24:00:00 -- structxl pretrain ...

Before the time limit the tasks are asked for a checkpoint, and the job goes back into the queue.
Run it on a login node, with the environment that holds `structxl` activated.
"""

from __future__ import annotations

import argparse
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import programs
from contract import (
    DONE,
    WRONG_INPUT,
    LaunchError,
    add_grace,
    add_max_restarts,
    at_least,
    parse,
    run_main,
    say,
)

# Slurm may send its warning this much earlier than asked.
SIGNAL_SLACK_SECONDS = 60


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        usage="%(prog)s [options] -- COMMAND...",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(takes_command=True)
    add = parser.add_argument
    add("--name", default="structxl", help="the job's name (default structxl)")
    add("--nodes", type=at_least(1), default=1, metavar="N", help="default 1")
    tasks = parser.add_mutually_exclusive_group(required=True).add_argument
    tasks("--gpus-per-node", type=at_least(1), metavar="N", help="one task runs on each GPU")
    tasks("--cpu-tasks-per-node", type=at_least(1), metavar="N", help="to try the launcher without GPUs")
    add("--cpus-per-task", type=at_least(1), default=4, metavar="N", help="default 4")
    add("--time", required=True, help="the time limit before each requeue, in sbatch's format")
    add_grace(parser, at_least(1))
    add_max_restarts(parser)
    add("--log-dir", type=Path, default=Path("runs/slurm"), metavar="DIR", help="shared (default runs/slurm)")
    add(
        "--sbatch-flag", action="append", default=[], metavar="=FLAG", help="as --sbatch-flag=--partition=gpu"
    )
    add("--dry-run", action="store_true", help="print the command and run nothing")
    return parser


def limit_in_seconds(text: str) -> int:
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text)
    if not match:
        raise LaunchError(f"--time {text} is no time limit. Write MINUTES, H:MM:SS or D-HH.", WRONG_INPUT)
    days, parts = match[1], [int(part) for part in match[2].split(":")]
    # With no days, one or two numbers begin at the minutes.
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return int(days or 0) * 86400 + sum(part * units[index] for index, part in enumerate(parts))


def sbatch_command(arguments: argparse.Namespace, log_dir: Path) -> list[str]:
    tasks = arguments.gpus_per_node or arguments.cpu_tasks_per_node
    variables = {
        "STRUCTXL_DISTRIBUTED": "auto",
        "STRUCTXL_EXPECT_PLATFORM": "gpu" if arguments.gpus_per_node else "cpu",
        "STRUCTXL_EXPECT_DEVICES": str(arguments.nodes * tasks),
    }
    if arguments.cpu_tasks_per_node:
        variables.update(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="1")
    return [
        "sbatch",
        "--parsable",
        f"--job-name={arguments.name}",
        f"--nodes={arguments.nodes}",
        f"--ntasks={arguments.nodes * tasks}",
        f"--ntasks-per-node={tasks}",
        # By node and not by task: each task must see all GPUs to reach its peers, and JAX picks its own.
        *([f"--gres=gpu:{tasks}"] if arguments.gpus_per_node else []),
        f"--cpus-per-task={arguments.cpus_per_task}",
        f"--time={arguments.time}",
        f"--signal=TERM@{arguments.grace}",
        "--requeue",
        "--open-mode=append",
        f"--output={str(log_dir).replace('%', '%%')}/%j.log",
        "--export=ALL",
        *arguments.sbatch_flag,
        str(Path(__file__).resolve().with_name("slurm_job.sh")),
        str(log_dir),
        str(arguments.max_restarts),
        "env",
        *(f"{name}={value}" for name, value in variables.items()),
        *arguments.command,
    ]


def main(words: Sequence[str]) -> int:
    arguments = parse(build_parser(), words)
    if limit_in_seconds(arguments.time) <= arguments.grace + SIGNAL_SLACK_SECONDS:
        raise LaunchError(
            f"--time {arguments.time} leaves no time to train before a --grace of {arguments.grace} s, "
            "so the job would requeue for ever. Raise --time or lower --grace.",
            WRONG_INPUT,
        )
    log_dir = arguments.log_dir.resolve()
    command = sbatch_command(arguments, log_dir)
    if arguments.dry_run:
        programs.show(command)
        return DONE
    if not shutil.which(arguments.command[0]):
        raise LaunchError(
            f"cannot run {arguments.command[0]}. Activate its environment: the job inherits it.", WRONG_INPUT
        )
    try:
        log_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LaunchError(f"cannot make {log_dir}: {error.strerror}. Pass --log-dir.", WRONG_INPUT) from None
    job = programs.run(command).strip().partition(";")[0]
    print(job)
    say(f"job {job} is queued, and logs to {log_dir / job}.log")
    say(f"it is BILLED to your Slurm account whenever it runs, until it is done or you run `scancel {job}`")
    return DONE


if __name__ == "__main__":
    run_main(main)
