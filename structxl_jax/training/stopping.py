"""The two ways in which a run is stopped from outside its loop: a signal, and the watchdog for stalls."""

import contextlib
import faulthandler
import multiprocessing
import os
import signal
import threading
from types import FrameType
from typing import Any

from structxl_jax.config.schema import TrainConfig
from structxl_jax.data import heartbeat

_STANDARD_ERROR = 2
POLLS_PER_LIMIT = 20


class StopSignal(contextlib.AbstractContextManager["StopSignal"]):
    """Records SIGTERM or Ctrl-C, so that the loop can save a checkpoint before it stops."""

    def __init__(self) -> None:
        self.received = False
        self._previous: dict[signal.Signals, Any] = {}
        if threading.current_thread() is threading.main_thread():
            numbers = (signal.SIGTERM, signal.SIGINT)
            self._previous = {number: signal.signal(number, self._receive) for number in numbers}

    def _receive(self, number: int, _: FrameType | None) -> None:
        if self.received and number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        self.received = True

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


class Watchdog(contextlib.AbstractContextManager["Watchdog"]):
    """Ends a process whose training has stalled, so that its launcher starts it again.

    Progress is measured in batches taken, for training or evaluation. A host runs at most one step ahead
    of its devices, so it stops taking batches when they hang.
    """

    def __init__(self, minutes: float) -> None:
        self._minutes = minutes
        self._limit = max(minutes, TrainConfig.stall_minutes)  # longer at first, to restore and compile
        self._closed = threading.Event()
        if minutes:
            threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def training_has_begun(self) -> None:
        self._limit = self._minutes

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    def _watch(self) -> None:
        # It counts polls and reads no clock, so that time spent suspended does not count as a stall.
        seen, idle_polls = (heartbeat.beats, self._limit), 0
        while not self._closed.wait(min(60 * self._minutes / POLLS_PER_LIMIT, threading.TIMEOUT_MAX)):
            now = (heartbeat.beats, self._limit)
            seen, idle_polls = now, (idle_polls + 1 if now == seen else 0)
            if idle_polls / POLLS_PER_LIMIT * self._minutes >= self._limit:
                self._end_process()

    def _end_process(self) -> None:
        message = (
            f"error: no step has finished for {self._limit:g} minutes. The stacks above show where this host "
            "waits. The same command resumes the run; if it is only slow, raise train.stall_minutes.\n"
        )
        try:
            faulthandler.dump_traceback(_STANDARD_ERROR)
            os.write(_STANDARD_ERROR, message.encode())
        finally:
            for worker in multiprocessing.active_children():
                worker.kill()
            os._exit(1)  # the main thread may be in a call that no exception can leave
