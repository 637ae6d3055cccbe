"""Stands in for the worker, without JAX. Its second check kills it."""

import os
import signal
import sys
from multiprocessing.connection import Connection
from pathlib import Path

from structxl_jax.jobs.checks.request import Message
from structxl_jax.jobs.checks.results import CheckResult, Figure

NAMES = ("before", "fatal", "after")

connection = Connection(int(sys.argv[1]))
assignment = connection.recv()
(Path(assignment.request.workdir) / Path(assignment.scratch).name).mkdir(exist_ok=True)
connection.send(Message(planned=NAMES))
for name in (name for name in NAMES if name not in assignment.finished):
    connection.send(Message(began=name))
    if name == "fatal":
        os.kill(os.getpid(), signal.SIGKILL)
    connection.send(Message(result=CheckResult(name, "passed", figures=(Figure("error", 0.25, 0.5),))))
connection.send(Message(done=True))
