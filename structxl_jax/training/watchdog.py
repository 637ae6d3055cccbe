"""Ends a process whose training has stopped moving, so that its launcher starts it again."""

import contextlib
import faulthandler
import multiprocessing
import os
import threading

from structxl_jax.config.schema import TrainConfig
from structxl_jax.data import heartbeat

STANDARD_ERROR = 2
LOOKS = 20  # within the limit


class Watchdog(contextlib.AbstractContextManager["Watchdog"]):
    """Watches batches being taken: a host takes one only when the step before the last has finished.

    So an evaluation of any length shows life too.
    """

    def __init__(self, minutes: float) -> None:
        self._minutes = minutes
        self._limit = max(minutes, TrainConfig.stall_minutes)  # a start restores and compiles
        self._closed = threading.Event()
        if minutes:
            threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def training_has_begun(self) -> None:
        self._limit = self._minutes

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    def _watch(self) -> None:
        # It counts its own looks and reads no clock, so time spent suspended is no stall.
        seen, idle_looks = (heartbeat.beats, self._limit), 0
        while not self._closed.wait(min(60 * self._minutes / LOOKS, threading.TIMEOUT_MAX)):
            now = (heartbeat.beats, self._limit)
            seen, idle_looks = now, (idle_looks + 1 if now == seen else 0)
            if idle_looks / LOOKS * self._minutes >= self._limit:
                self._end_process()

    def _end_process(self) -> None:
        message = (
            f"error: no step has finished for {self._limit:g} minutes. The stacks above show where this host "
            "waits. The same command resumes the run; if it is only slow, raise train.stall_minutes.\n"
        )
        try:
            faulthandler.dump_traceback(STANDARD_ERROR)
            os.write(STANDARD_ERROR, message.encode())
        finally:
            for worker in multiprocessing.active_children():
                worker.kill()
            os._exit(1)  # the main thread may be in a call that no exception can leave
