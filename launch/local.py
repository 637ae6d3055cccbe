"""Runs a command as several JAX processes on this machine, and restarts them after a failure.

    python launch/local.py --processes 2 -- structxl pretrain --config xlnet:tiny --data store --workdir run

Ctrl-C or SIGTERM asks the workers for a checkpoint and exits 42; a second one ends them at once.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from contract import (
    DONE,
    SAVED_VARIABLE,
    STOPPED,
    WRONG_INPUT,
    LaunchError,
    Outcome,
    add_grace,
    add_max_restarts,
    at_least,
    outcome_of,
    parse,
    run_main,
    say,
    seconds,
)

POLL_SECONDS = 0.02


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        usage="%(prog)s [options] -- COMMAND...",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(takes_command=True)
    add = parser.add_argument
    add("--processes", type=at_least(1), default=1, metavar="N", help="workers to run (default 1)")
    devices = parser.add_mutually_exclusive_group().add_argument
    devices("--cpu-devices", type=at_least(1), metavar="N", help="run on the CPU, with N devices a worker")
    devices("--gpus", type=at_least(1), metavar="N", help="give each worker N of this machine's GPUs")
    add_max_restarts(parser)
    add("--restart-delay", type=seconds, default=1, metavar="SECONDS", help="before a restart (default 1)")
    add_grace(parser, seconds)
    add("--dry-run", action="store_true", help="print each worker's command and run nothing")
    return parser


def worker_variables(arguments: argparse.Namespace, index: int, port: int | str) -> dict[str, str]:
    variables = {
        "STRUCTXL_COORDINATOR": f"127.0.0.1:{port}",
        "STRUCTXL_PROCESS_COUNT": str(arguments.processes),
        "STRUCTXL_PROCESS_ID": str(index),
    }
    if arguments.cpu_devices:
        variables["JAX_PLATFORMS"] = "cpu"
        variables["JAX_NUM_CPU_DEVICES"] = str(arguments.cpu_devices)
    if arguments.gpus:
        gpus = range(index * arguments.gpus, (index + 1) * arguments.gpus)
        variables["JAX_LOCAL_DEVICE_IDS"] = ",".join(map(str, gpus))
    if devices := arguments.cpu_devices or arguments.gpus:
        variables["STRUCTXL_EXPECT_PLATFORM"] = "gpu" if arguments.gpus else "cpu"
        variables["STRUCTXL_EXPECT_DEVICES"] = str(devices * arguments.processes)
    return variables


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def guarded_process_group() -> Iterator[int]:
    """A process group that cannot outlive this block, even if the launcher is killed with SIGKILL.

    Its leader waits on a pipe that only the launcher holds, and kills the group when the pipe closes.
    """
    script = "trap '' HUP INT TERM; read _; kill -s KILL 0"
    with subprocess.Popen(["/bin/sh", "-c", script], stdin=subprocess.PIPE, preexec_fn=os.setpgrp) as guard:
        yield guard.pid


def describe_exit(code: int) -> str:
    return f"exited {code}" if code >= 0 else f"was ended by signal {-code} ({signal.strsignal(-code)})"


class Supervisor:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.stop_requests = 0

    def run(self) -> Outcome:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Respects nohup.
                signal.signal(number, self._count_stop_request)
        failures = 0
        while True:
            with tempfile.TemporaryDirectory(prefix="structxl-") as scratch:
                outcome = self._attempt(saved := Path(scratch, "saved"))
                if saved.exists():
                    failures = 0
            if outcome is Outcome.WRONG_INPUT:
                say("the command refused its input (its message is above): not restarting")
            if outcome in (Outcome.DONE, Outcome.WRONG_INPUT) or self.stop_requests:
                return outcome
            if outcome is Outcome.STOPPED:
                say("the workers stopped with a checkpoint: running them again")
            elif (failures := failures + 1) > self.arguments.max_restarts:
                say(f"giving up at failure {failures} (--max-restarts is {self.arguments.max_restarts})")
                return outcome
            else:
                say(f"restart {failures} of {self.arguments.max_restarts}")
            restart_at = time.monotonic() + self.arguments.restart_delay
            while time.monotonic() < restart_at and not self.stop_requests:
                time.sleep(POLL_SECONDS)
            if self.stop_requests:
                return outcome

    def _count_stop_request(self, *_: object) -> None:
        self.stop_requests += 1

    def _attempt(self, saved: Path) -> Outcome:
        port = free_port()
        workers: list[subprocess.Popen[bytes]] = []
        with guarded_process_group() as group:
            try:
                for index in range(self.arguments.processes):
                    workers.append(self._start(index, port, group, saved))
                return self._watch(workers)
            finally:
                for worker in workers:
                    worker.kill()
                for worker in workers:
                    worker.wait()

    def _start(self, index: int, port: int, group: int, saved: Path) -> subprocess.Popen[bytes]:
        environment = {
            **os.environ,
            **worker_variables(self.arguments, index, port),
            SAVED_VARIABLE: str(saved),
        }
        environment.pop("STRUCTXL_DISTRIBUTED", None)
        command = self.arguments.command
        try:
            worker = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, preexec_fn=lambda: os.setpgid(0, group)
            )
        except OSError as error:
            raise LaunchError(
                f"cannot run {command[0]}: {error.strerror}. Activate its environment or give its path.",
                WRONG_INPUT,
            ) from None
        say(f"worker {index} pid {worker.pid}")
        return worker

    def _watch(self, workers: Sequence[subprocess.Popen[bytes]]) -> Outcome:
        """Returns as soon as the outcome is certain: the peers of a dead worker would only hang."""
        codes: dict[int, int] = {}
        deadline = float("inf")
        forwarded = False
        while True:
            for index, worker in enumerate(workers):
                if index not in codes and (code := worker.poll()) is not None:
                    codes[index] = code
                    if code != DONE:
                        say(f"worker {index} {describe_exit(code)}")
            outcome = outcome_of(codes.values())
            if len(codes) == len(workers) or outcome in (Outcome.FAILED, Outcome.WRONG_INPUT):
                return outcome
            if self.stop_requests and not forwarded:
                say("asking the workers for a checkpoint; signal again to end them at once")
                for worker in workers:
                    worker.terminate()
                forwarded = True
            if forwarded or STOPPED in codes.values():
                deadline = min(deadline, time.monotonic() + self.arguments.grace)
            if self.stop_requests > 1 or time.monotonic() > deadline:
                say("ending the workers that have not stopped; their last checkpoint may be an earlier one")
                return Outcome.FAILED
            time.sleep(POLL_SECONDS)


def main(words: Sequence[str]) -> int:
    arguments = parse(build_parser(), words)
    if not arguments.dry_run:
        return Supervisor(arguments).run()
    for index in range(arguments.processes):
        variables = worker_variables(arguments, index, "PORT")
        print(
            shlex.join(["env", *(f"{name}={value}" for name, value in variables.items()), *arguments.command])
        )
    return DONE


if __name__ == "__main__":
    run_main(main)
