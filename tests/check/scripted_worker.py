"""Stands in for the worker, without JAX. Its second check kills it."""

import os
import signal
import sys
from multiprocessing.connection import Connection
from pathlib import Path

from structxl_jax.jobs.checks.request import News
from structxl_jax.jobs.checks.results import Figure, Row

NAMES = ("before", "fatal", "after")

connection = Connection(int(sys.argv[1]))
orders = connection.recv()
(Path(orders.request.workdir) / Path(orders.scratch).name).mkdir(exist_ok=True)
connection.send(News(planned=NAMES))
for name in (name for name in NAMES if name not in orders.settled):
    connection.send(News(began=name))
    if name == "fatal":
        os.kill(os.getpid(), signal.SIGKILL)
    connection.send(News(row=Row(name, "passed", figures=(Figure("error", 0.25, 0.5),))))
connection.send(News(done=True))
