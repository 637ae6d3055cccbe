"""Runs on each TPU host, under the image's own Python (3.8 or later): installs, starts, reports, stops.

gcloud runs a command again when its connection drops, so every action here is safe to repeat.
It imports no other file of the launcher, because it is copied alone.
"""

from __future__ import annotations

import base64
import collections
import contextlib
import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

REPORT_PREFIX = "structxl-host "
ARCHIVE = "structxl-source.tar.gz"
PYTHON_VERSION = "3.11"
UV = "uv>=0.8,<1"

HOME = Path("~/structxl").expanduser()
SOURCE = HOME / "source"
VENV = HOME / "venv"
INSTALLED = HOME / "installed"
JOB = HOME / "job.json"
ENDING = HOME / "ending.json"
STOP_REQUEST = HOME / "stop-requested"
SAVED = HOME / "saved"
LOG = HOME / "log"
HOST = os.environ.get("HOSTNAME") or socket.gethostname()


@contextlib.contextmanager
def locked(name: str) -> Iterator[IO[str]]:
    with (HOME / f"{name}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock


def is_running() -> bool:
    # The job's processes hold this lock, so it is right after a reboot or a kill, where a pid file is not.
    with (HOME / "job.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {}


def write(path: Path, record: dict[str, Any]) -> None:
    with path.with_suffix(".partial").open("w") as partial:
        json.dump(record, partial)
        partial.flush()
        os.fsync(partial.fileno())
    path.with_suffix(".partial").replace(path)


def install(digest: str) -> None:
    if read(INSTALLED).get("digest") == digest:
        return
    if is_running():
        sys.exit(f"{HOST}: a job is running from the installed code. Stop it first.")
    INSTALLED.unlink(missing_ok=True)
    shutil.rmtree(SOURCE, ignore_errors=True)
    SOURCE.mkdir()
    uv = HOME / "tools/bin/uv"
    steps: list[list[Any]] = [["tar", "-xzf", Path.home() / ARCHIVE]]
    if not uv.exists():
        steps.append([sys.executable, "-m", "pip", "install", "--quiet", "--target", HOME / "tools", UV])
    # The image's Python may be too old: uv fetches the tested one where the host lacks it.
    steps.append([uv, "venv", "--quiet", "--clear", "--python", PYTHON_VERSION, VENV])
    pins = ["--constraint", "requirements.txt", "--reinstall-package", "structxl-jax"]
    steps.append([uv, "pip", "install", "--quiet", "--python", VENV / "bin/python", *pins, ".[tpu]"])
    for step in steps:
        if subprocess.run(step, cwd=SOURCE, stdin=subprocess.DEVNULL).returncode:
            sys.exit(f"{HOST}: the install failed at: {' '.join(map(str, step))}")
    write(INSTALLED, {"digest": digest})


def start(encoded_job: str) -> None:
    job = json.loads(base64.b64decode(encoded_job))
    if read(JOB).get("attempt") == job["attempt"]:
        return
    if is_running():
        sys.exit(f"{HOST}: a job is already running. Stop it first.")
    if not INSTALLED.exists():
        sys.exit(f"{HOST}: nothing is installed. Run the install action first.")
    for of_the_last_attempt in (ENDING, STOP_REQUEST, SAVED):
        of_the_last_attempt.unlink(missing_ok=True)
    with locked("job") as lock, LOG.open("a") as log:
        print(f"--- attempt {job['attempt']}, {time.strftime('%F %T %Z')}", file=log, flush=True)
        keeper = subprocess.Popen(
            [sys.executable, __file__, "keep", encoded_job, str(lock.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
    write(JOB, {"attempt": job["attempt"], "command_digest": job["command_digest"], "group": keeper.pid})


def keep(encoded_job: str, lock: str) -> None:
    """Runs the command, detached from ssh, and records how it ended."""
    signal.signal(signal.SIGTERM, lambda *_: None)  # Unlike SIG_IGN, a handler is not inherited.
    job = json.loads(base64.b64decode(encoded_job))
    job_variables = {"PATH": f"{VENV / 'bin'}:{os.environ['PATH']}", "STRUCTXL_SAVED_FILE": str(SAVED)}
    environment = {**os.environ, **job["variables"], **job_variables}
    try:
        code = subprocess.run(job["command"], cwd=SOURCE, env=environment, pass_fds=[int(lock)]).returncode
    except OSError as error:
        print(f"error: cannot run {job['command'][0]}: {error.strerror}.", flush=True)
        code = 2
    write(ENDING, {"exit_code": code, "ended_at": time.time()})
    os.killpg(0, signal.SIGKILL)  # A process left behind would hold the chips.


def signal_job(number: int) -> None:
    if is_running():
        with contextlib.suppress(ProcessLookupError):
            os.killpg(read(JOB)["group"], number)


def stop() -> None:
    if not STOP_REQUEST.exists():
        STOP_REQUEST.touch()
        signal_job(signal.SIGTERM)


def kill() -> None:
    signal_job(signal.SIGKILL)
    deadline = time.monotonic() + 60
    while is_running() and time.monotonic() < deadline:
        time.sleep(0.05)


def report() -> None:
    running, job = is_running(), read(JOB)
    record = {
        "host": HOST,
        "running": running,
        "installed": read(INSTALLED).get("digest"),
        "attempt": job.get("attempt"),
        "command_digest": job.get("command_digest"),
        "stop_requested": STOP_REQUEST.exists(),
        "saved": SAVED.exists(),
    }
    if job and not running:
        with LOG.open("rb") as log:
            log.seek(max(0, LOG.stat().st_size - 2000))
            tail = log.read().decode(errors="replace").rpartition("--- attempt ")[2].partition("\n")[2]
        while len(json.dumps(tail)) > 3000:
            tail = tail[100:]
        record.update(read(ENDING), log_tail=tail)
    # One write of under 4 kB, so that lines from many hosts do not mix in gcloud's output.
    os.write(1, f"{REPORT_PREFIX}{json.dumps(record)}\n".encode())


def print_log(lines: str, follow: str = "") -> None:
    LOG.touch()
    with LOG.open("rb") as log:
        pending = list(collections.deque(log, maxlen=int(lines)))
        while True:
            for line in pending:
                os.write(1, HOST.encode() + b": " + line.rstrip(b"\n") + b"\n")
            if not follow:
                return
            time.sleep(1)
            pending = log.readlines()


def main(action: str, *words: str) -> None:
    HOME.mkdir(exist_ok=True)
    if action == "keep":
        keep(*words)
    elif action == "log":
        print_log(*words)
    elif action == "install":
        with locked("install"):
            install(*words)
        report()
    else:
        with locked("control"):
            if action == "start":
                start(*words)
            elif action != "report":
                {"stop": stop, "kill": kill}[action]()
            report()


if __name__ == "__main__":
    main(*sys.argv[1:])
