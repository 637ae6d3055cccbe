"""Builds batches ahead of the step. Worker processes import this module, so it must not import JAX."""

import contextlib
import multiprocessing
import pickle
import queue
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from structxl_jax.data import heartbeat
from structxl_jax.data.spawning import without_main_module
from structxl_jax.errors import StructXLError

Batch = Any  # a tree of arrays, rows on the first axis
Batches = Callable[[int, np.ndarray], Batch]  # builds the given rows of a step's global batch
AHEAD = 4  # batches that wait in the queue


class Prefetcher(contextlib.AbstractContextManager["Prefetcher"]):
    """Yields `batches(step, rows)` for each step in order, from a thread or from `workers` processes."""

    def __init__(self, batches: Batches, steps: range, rows: np.ndarray, workers: int = 0) -> None:
        self._steps = steps
        self._ready: queue.Queue[Any] = queue.Queue(AHEAD)
        self._closed = threading.Event()
        shares = [steps[index::workers] for index in range(min(workers, len(steps)))]
        self._workers = [_Worker(batches, share, rows) for share in shares]
        self._build = self._receive if self._workers else lambda step: batches(step, rows)
        self._thread = threading.Thread(target=self._fill, name="batches", daemon=True)
        self._thread.start()

    def __iter__(self) -> Iterator[Any]:
        for _ in self._steps:
            batch = self._ready.get()
            if isinstance(batch, BaseException):
                raise batch
            heartbeat.beat()
            yield batch

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        for worker in self._workers:
            worker.process.kill()
            worker.process.join()
        with contextlib.suppress(queue.Empty):
            self._ready.get_nowait()  # makes room for the batch that the thread may be holding
        self._thread.join()

    def _receive(self, step: int) -> Any:
        return self._workers[(step - self._steps.start) % len(self._workers)].receive()

    def _fill(self) -> None:
        for step in self._steps:
            try:
                batch = self._build(step)
            except BaseException as error:
                batch = error
            if self._closed.is_set():
                return
            self._ready.put(batch)
            if isinstance(batch, BaseException):
                return


class _Worker:
    def __init__(self, batches: Batches, steps: range, rows: np.ndarray) -> None:
        context = multiprocessing.get_context("spawn")  # forking a process that runs JAX can deadlock
        self._inbox, outbox = context.Pipe(duplex=False)
        self.process = context.Process(target=_work, args=(batches, steps, rows, outbox), daemon=True)
        with contextlib.nullcontext() if b"__main__" in pickle.dumps(batches) else without_main_module():
            self.process.start()
        outbox.close()

    def receive(self) -> Any:
        try:
            return self._inbox.recv()
        except (EOFError, OSError):
            raise StructXLError(
                f"a process that builds batches (pid {self.process.pid}) died. "
                "If memory ran out, lower execution.data_workers. The same command resumes the run."
            ) from None


def _work(batches: Batches, steps: range, rows: np.ndarray, outbox: Connection) -> None:
    # Schedulers signal every process of a job, and the trainer needs a few more batches to stop cleanly.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(BrokenPipeError):  # the trainer is gone
        for step in steps:
            try:
                batch = batches(step, rows)
            except Exception as error:
                error.add_note(traceback.format_exc())
                outbox.send(error)
                return
            outbox.send(batch)
