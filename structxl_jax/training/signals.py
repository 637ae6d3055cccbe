"""Turns SIGTERM and Ctrl-C into a wish to stop, which the loop honours with a checkpoint."""

import contextlib
import signal
import threading
from types import FrameType
from typing import Any


class StopSignal(contextlib.AbstractContextManager["StopSignal"]):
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
