"""The two processes of one start of the fault drill, and how each fault is done to them."""

import contextlib
import faulthandler
import math
import multiprocessing
import os
import random
import resource
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple

import jax

from tests.training.bucket_emulator import Cut, Emulator, hurry

PATIENCE_SECONDS = 600
REQUESTS = 60  # a save and a restore each make more than these


class Fault(NamedTuple):
    what: str
    moment: str  # starting, restoring, training or saving
    exit_code: int | None  # of the first process to end, or None where the run must go on

    def __str__(self) -> str:
        return f"{self.what} while {self.moment}"


def be_host(
    train: Callable[[], int], variables: Mapping[str, str], drill: Connection | None, room: int
) -> None:
    """The coordinator names each moment to the drill, and waits to be let on."""
    from structxl_jax.training import loop

    os.setpgrp()
    os.environ.update(variables)
    log_to(variables["LOG"])
    if "STORAGE_EMULATOR_HOST" in os.environ:
        hurry()

    def announce(moment: str, owner: Any, name: str) -> None:
        def announced(*arguments: Any) -> Any:
            assert drill
            drill.send((moment, [child.pid for child in multiprocessing.active_children()]))
            if drill.recv() == "save" and moment == "training":
                arguments[0].saved_at = -math.inf  # a rolling checkpoint is due
            return original(*arguments)

        original = getattr(owner, name)
        setattr(owner, name, announced)

    if drill:
        announce("restoring", loop, "restore_newest")
        announce("training", loop._Loop, "_requests")
        announce("saving", loop._Loop, "_save")
    limit_files(os.getpid(), room)
    try:
        if (exit_code := train()) in (0, 42):
            jax.distributed.shutdown()  # a forked process skips `atexit`, where the hosts wait for each other
        sys.exit(exit_code)
    finally:
        limit_files(os.getpid(), resource.RLIM_INFINITY)  # for a traceback


def log_to(path: str) -> None:
    """Python's messages go straight to the file, where a full disk stops them as it would a user's.

    What native code says before it aborts passes through `cat`, whose files have no limit.
    """
    sys.stderr = open(path, "a", buffering=1)  # noqa: PTH123, SIM115
    relay = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=sys.stderr)
    assert relay.stdin
    for stream in (1, 2):
        os.dup2(relay.stdin.fileno(), stream)
    faulthandler.enable(2)


def limit_files(pid: int, size: int) -> None:
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


class Start(contextlib.AbstractContextManager["Start"]):
    """Both hosts, forked from a process that has done the imports. They are ended together."""

    def __init__(self, train: Callable[[], int], folder: Path, emulator: Emulator | None, room: int) -> None:
        self._logs, self._emulator = [folder / f"host-{index}.log" for index in range(2)], emulator
        for log in self._logs:
            log.write_text("")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
        context = multiprocessing.get_context("forkserver")
        self._moments, theirs = context.Pipe()
        self._is_held = False
        self._data_workers: list[int] = []
        common = {"STRUCTXL_COORDINATOR": coordinator, "STRUCTXL_PROCESS_COUNT": "2"}
        self._hosts = []
        for index, pipe in enumerate((theirs, None)):
            variables = common | {"STRUCTXL_PROCESS_ID": str(index), "LOG": str(self._logs[index])}
            self._hosts.append(context.Process(target=be_host, args=(train, variables, pipe, room)))
        self._pids: list[Any] = []
        for host in self._hosts:
            host.start()
            self._pids.append(host.pid)
        self._theirs = theirs  # kept open, so that only a host's end ends a wait

    def __exit__(self, *_: object) -> None:
        for host, pid in zip(self._hosts, self._pids, strict=True):
            host.kill()
            host.join()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)  # its data workers
        if self._emulator:
            self._emulator.cuts_off = lambda request: False

    def suffer(self, fault: Fault, chance: random.Random) -> None:
        if fault.moment in ("training", "saving"):
            for _ in range(chance.randint(1, 3)):
                self._reach("training")
        if fault.moment != "starting":
            self._reach(fault.moment)
        if "outage" in fault.what:
            self._cut_off(fault, chance)
        elif fault.what == "full disk" and fault.moment != "starting":
            for pid in self._pids:
                limit_files(pid, 0)
            if fault.exit_code is None:
                self._reach("saving" if self._emulator else "training")
                self._reach("training")
                for pid in self._pids:
                    limit_files(pid, resource.RLIM_INFINITY)
        elif fault.what != "full disk":
            name, _, victim = fault.what.partition(" to ")
            pids = dict(zip(["the coordinator", "the worker"], self._pids, strict=True))
            self._let_on()
            time.sleep(0 if fault.moment == "training" else chance.random() * 0.3)
            os.kill(pids.get(victim) or self._data_workers[0], signal.Signals[name])
        if fault.exit_code is not None:
            self.expect_end(fault.exit_code, fault)
        if "SIGSTOP" in fault.what:
            self._let_logs_settle()
            has_stack = any("in __iter__" in log.read_text() for log in self._logs)
            self._require(has_stack, "no stack shows the wait for a batch")

    def save(self) -> None:
        """Returns when a new checkpoint is whole, which a second save waits for."""
        for moment in ("saving", "saving", "training"):
            self._reach(moment)

    def expect_end(self, exit_code: int, cause: object) -> None:
        while self._next_moment():
            pass
        if exit_code in (0, 42):
            for host in self._hosts:
                host.join(PATIENCE_SECONDS)
        codes = [host.exitcode for host in self._hosts]
        is_right = codes == [exit_code] * 2 if exit_code in (0, 42) else exit_code in codes and 2 not in codes
        self._require(is_right, f"after {cause}, the exit codes were {codes}")

    def _cut_off(self, fault: Fault, chance: random.Random) -> None:
        assert self._emulator
        if fault.moment == "training":  # until the start ends, or another outage begins
            self._emulator.cuts_off = cut = Cut([".jsonl"], 0, sys.maxsize)
        else:
            length = math.inf if fault.exit_code else chance.randint(1, 4)
            self._emulator.cuts_off = cut = Cut(["checkpoints"], chance.randrange(REQUESTS), length)
        if fault.exit_code is None:
            for _ in range(2):  # by then a line has been logged
                self._reach("training")
            deadline = time.monotonic() + PATIENCE_SECONDS
            while fault.moment != "restoring" and not cut.count and time.monotonic() < deadline:
                time.sleep(0.1)
            self._require(cut.count > 0, f"the {fault} met no request")

    def _reach(self, moment: str) -> None:
        while (reached := self._next_moment("save" if moment == "saving" else "")) != moment:
            self._require(reached is not None, f"the run ended before {moment}")

    def _next_moment(self, order: str = "") -> str | None:
        """None once a host has ended."""
        self._let_on(order)
        ready = wait([self._moments, *(host.sentinel for host in self._hosts)], PATIENCE_SECONDS)
        self._require(bool(ready), "the run hung")
        if ready != [self._moments]:
            return None
        moment, self._data_workers = self._moments.recv()
        self._is_held = True
        return moment

    def _let_on(self, order: str = "") -> None:
        if self._is_held:
            self._moments.send(order)
        self._is_held = False

    def _let_logs_settle(self) -> None:
        time.sleep(1)
        for host in self._hosts:
            host.join(1)

    def _require(self, holds: bool, otherwise: str) -> None:
        if not holds:
            self._let_logs_settle()
            reports = [
                f"--- host {index}, exit code {host.exitcode} ---\n{log.read_text(errors='replace')}"
                for index, (host, log) in enumerate(zip(self._hosts, self._logs, strict=True))
            ]
            raise RuntimeError("\n".join([f"{otherwise}:", *reports]))
