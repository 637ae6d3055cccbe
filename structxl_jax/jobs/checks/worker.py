"""The process that holds the devices. It makes the checks one after another, and tells its supervisor."""

import logging
import os
import shutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from structxl_jax.errors import InputError, StructXLError, first_line
from structxl_jax.jobs.checks import machine
from structxl_jax.jobs.checks.request import News, Orders
from structxl_jax.jobs.checks.results import MEMORY_CURE, Figure, Row, Skipped, no_time
from structxl_jax.jobs.checks.schedule import Check, schedule
from structxl_jax.jobs.checks.supervisor import START
from structxl_jax.training.devices import hosts


def work(orders: Orders) -> Iterator[News]:
    try:
        machine.start(Path(orders.scratch))
        left = min(hosts.gather(orders.deadline - time.monotonic()))
        yield News(facts=machine.describe(), deadline=min(orders.deadline, time.monotonic() + left))
        name, config = machine.chosen_config(orders.request)
        checks = schedule(config, orders)
    except InputError as error:
        yield News(refusal=str(error))
        return
    except Exception as error:
        yield News(row=Row(START, "failed", _explained(error)))
        return
    facts = {
        "config": name,
        "overrides": dict(orders.request.overrides),
        "vocab_size": orders.request.vocab_size,
    }
    facts |= {"batch_size": config.train.batch_size, "length": config.data.length}
    yield News(facts=facts, planned=tuple(check.name for check in checks))
    yield from make_checks([check for check in checks if check.name not in orders.settled], orders.deadline)


def make_checks(checks: list[Check], deadline: float) -> Iterator[News]:
    """A check is not begun if even the quickest of its kind so far would not end in time."""
    quickest: dict[str, float] = {}
    for check in checks:
        yield News(began=check.name)
        if min(hosts.gather(deadline - time.monotonic())) < quickest.get(check.kind, 0):
            yield News(row=no_time(check.name))
            continue
        row, facts = _attempt(check)
        if row.status == "failed":
            yield News(row=row)  # at once, since the other hosts may be stuck waiting for this one
        row = _worst_of_hosts(row)
        quickest[check.kind] = min(row.seconds, quickest.get(check.kind, row.seconds))
        yield News(row=row, facts=facts)


def _attempt(check: Check) -> tuple[Row, Mapping[str, Any]]:
    began, facts = time.monotonic(), {}
    try:
        finding = check.make()
        holds, facts = all(figure.holds for figure in finding.figures), dict(finding.facts)
        row = Row(check.name, "passed" if holds else "failed", finding.note, tuple(finding.figures))
    except Skipped as reason:
        row = Row(check.name, "skipped", str(reason))
    except Exception as error:
        row = Row(check.name, "failed", _explained(error))
    return row._replace(seconds=time.monotonic() - began), facts


def _worst_of_hosts(row: Row) -> Row:
    rows = [Row(*own) for own in hosts.gather(row)]
    host = next((host for host, own in enumerate(rows) if own.status == "failed"), 0)
    worst = rows[host]._replace(figures=tuple(Figure(*own) for own in rows[host].figures))
    return worst._replace(note=f"on host {host}: {worst.note}") if host else worst


def _explained(error: Exception) -> str:
    if isinstance(error, StructXLError):
        return str(error)
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
        return f"out of memory. {MEMORY_CURE} ({first_line(error)})"
    traceback.print_exception(error)
    return f"{type(error).__name__}: {first_line(error)}"


def _end_with_supervisor(connection: Connection, scratch: str) -> None:
    """It sends nothing more, so the wait ends only if it has been killed."""
    connection.poll(None)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)


def main(connection: Connection) -> None:
    orders: Orders = connection.recv()
    threading.Thread(target=_end_with_supervisor, args=(connection, orders.scratch), daemon=True).start()
    logging.getLogger("structxl_jax").setLevel(logging.ERROR)  # its warnings would be about made-up text
    for news in work(orders):
        connection.send(news)
    connection.send(News(done=True))


if __name__ == "__main__":
    supervisor = Connection(int(sys.argv[1]))
    os.set_inheritable(supervisor.fileno(), False)  # a data worker's copy would hide this process's death
    main(supervisor)
