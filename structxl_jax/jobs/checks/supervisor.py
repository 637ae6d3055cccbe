"""Runs the checks in a worker process under a deadline: only a kill ends a compile or a stuck collective."""

import contextlib
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

from structxl_jax.errors import InputError
from structxl_jax.files.paths import open_path
from structxl_jax.jobs.checks.request import Assignment, Message, Request
from structxl_jax.jobs.checks.results import MEMORY_CURE, CheckResult, Report, out_of_time

logger = logging.getLogger(__name__)

WORKER = "structxl_jax.jobs.checks.worker"
HANG_SECONDS = 240.0  # a check has hung once it has taken this long, and half of all the time
START = "start"  # names the result of a worker that never reached its checks
_SKEW_SECONDS = 2.0  # how far the hosts' deadlines may differ
_CLEANUP_SECONDS, _CLEANUP_SHARE = 10.0, 0.2  # kept back for Python's own start, the kill and the removals


def check_machine(request: Request, seconds: float) -> Report:
    spare = min(_CLEANUP_SECONDS, _CLEANUP_SHARE * seconds)
    deadline, patience = time.monotonic() + seconds - spare, max(HANG_SECONDS, seconds / 2)
    report, planned = Report(), [START]
    with _scratch(request.workdir, spare / 3) as scratch:
        while set(planned) - report.results.keys() and time.monotonic() < deadline:
            assignment = Assignment(request, scratch, deadline, frozenset(report.results))
            with _worker(assignment, spare / 3) as (process, connection):
                _follow(process, connection, report, planned, deadline, patience)
            # If a worker dies, a new one runs the remaining checks. Several hosts cannot restart together.
            if START in report.results or report.facts.get("hosts", 1) > 1:
                break
    for name in set(planned) - report.results.keys():
        in_time = time.monotonic() < deadline
        report.results[name] = (
            CheckResult(name, "skipped", "an earlier check ended the process that held the devices")
            if in_time
            else out_of_time(name)
        )
    report.results = {name: report.results[name] for name in [*planned, START] if name in report.results}
    return report


def _follow(
    process: subprocess.Popen[bytes],
    connection: Connection,
    report: Report,
    planned: list[str],
    deadline: float,
    patience: float,
) -> None:
    """Adds a worker's messages to the report until it ends, dies, hangs or is out of time."""
    running, began = START, time.monotonic()

    def fail(note: str) -> None:
        if running not in report.results or report.results[running].status != "failed":
            report.results[running] = CheckResult(running, "failed", note, seconds=time.monotonic() - began)

    while connection.poll(max(0, min(deadline, began + patience) - time.monotonic())):
        try:
            message: Message = connection.recv()
        except (EOFError, ConnectionError):
            if time.monotonic() > deadline - _SKEW_SECONDS:
                break  # a host that was stopped on time has taken this one with it
            return fail(_cause_of_death(process, deadline))
        if message.refusal:
            raise InputError(message.refusal)
        report.facts |= message.facts
        deadline = message.deadline or deadline
        planned[:] = message.planned or planned
        if message.result:
            report.results[message.result.name] = message.result
        if message.began:
            running, began = message.began, time.monotonic()
            if not report.facts.get("host"):
                logger.info("Checking %s.", running)
        if message.done:
            if report.facts.get("hosts", 1) > 1:  # the others would abort if this one were killed
                _wait(process, min(_CLEANUP_SECONDS, deadline - time.monotonic()))
            return None
    if began + patience < deadline:
        return fail(f"no answer in {patience:.0f} seconds: it hangs, or needs more --minutes")
    note = "it was stopped at the time limit: raise --minutes"
    report.results.setdefault(
        running, CheckResult(running, "skipped", note, seconds=time.monotonic() - began)
    )
    return None


def _cause_of_death(process: subprocess.Popen[bytes], deadline: float) -> str:
    _wait(process, min(_CLEANUP_SECONDS, deadline - time.monotonic()))
    code = process.returncode
    if code == -signal.SIGKILL:
        return f"the process was killed, as happens when the host is out of memory. {MEMORY_CURE}"
    cause = signal.strsignal(-code) if code and code < 0 else f"exit code {code}"
    return f"the process died ({cause}): see its output above"


def _wait(process: subprocess.Popen[bytes], seconds: float) -> None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(seconds)


@contextlib.contextmanager
def _worker(
    assignment: Assignment, dying_seconds: float
) -> Iterator[tuple[subprocess.Popen[bytes], Connection]]:
    ours, theirs = multiprocessing.Pipe()
    # What libraries would leave elsewhere goes with the scratch folder, unless the user has a place for it.
    places = {
        "JAX_COMPILATION_CACHE_DIR": "",
        "TPU_LOG_DIR": assignment.scratch,
        "CUDA_CACHE_PATH": assignment.scratch,
    }
    required = {"TMPDIR": assignment.scratch, "PYTHONPATH": os.pathsep.join(sys.path)}
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", WORKER, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=2,  # standard output is the JSON's
            env=places | dict(os.environ) | required,
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # so that its data workers end with it
        )
    with ours:
        try:
            ours.send(assignment)
            yield process, ours
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            _wait(process, dying_seconds)


@contextlib.contextmanager
def _scratch(workdir: str | None, removal_seconds: float) -> Iterator[str]:
    """A local folder. A run in `workdir` has the name of the first host's, and is removed with it."""
    with tempfile.TemporaryDirectory(prefix="structxl-check-", ignore_cleanup_errors=True) as scratch:
        try:
            yield scratch
        finally:
            if workdir:
                shared = open_path(workdir) / Path(scratch).name
                removal = threading.Thread(target=shared.rmtree, kwargs={"missing_ok": True}, daemon=True)
                removal.start()
                removal.join(removal_seconds)
                if removal.is_alive():
                    logger.warning("there was no time to remove %s. Delete it.", shared)
