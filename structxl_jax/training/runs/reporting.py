"""Passes a run's logged lines on to a tracker, in a thread, so that training never waits for it."""

import contextlib
import logging
import threading
import uuid
from collections.abc import Sequence

from etils import epath

from structxl_jax.errors import first_line
from structxl_jax.training.runs.logs import STARTS, Line, chart_name, read_lines
from structxl_jax.training.runs.trackers import STEP, TrackedRun, Tracker

logger = logging.getLogger(__name__)

TRACKER_ID = "tracker_id"  # a key of starts.jsonl
POLL_SECONDS, RETRY_SECONDS, CLOSING_SECONDS = 1.0, 60.0, 30.0


def tracker_id(folder: epath.Path) -> str:
    """That of an earlier start, or a new one."""
    earlier = (start[TRACKER_ID] for start in read_lines(folder / STARTS) if TRACKER_ID in start)
    return next(earlier, uuid.uuid4().hex)


class Reporter(contextlib.AbstractContextManager["Reporter"]):
    def __init__(self, name: str, tracker: type[Tracker], run: TrackedRun, lines: Sequence[Line]) -> None:
        """`lines` are those of earlier starts, and the log appends the new ones to them."""
        self._name, self._open, self._run, self._lines = name, tracker, run, lines
        self._earlier, self._sent = len(lines), 0
        self._tracker: Tracker | None = None
        self._exit_code, self._has_ended, self._closed = 0, False, threading.Event()
        self._thread = threading.Thread(target=self._report, name=name, daemon=True)
        self._thread.start()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._exit_code = getattr(error, "exit_code", 1) if error else 0
        self._closed.set()
        self._thread.join(CLOSING_SECONDS)
        if not self._has_ended:
            logger.warning("%s may lack some of this run's metrics. metrics.jsonl has them all.", self._name)

    def _report(self) -> None:
        is_failing = is_last = False
        while not is_last:
            is_last = self._closed.is_set()
            try:
                self._catch_up(is_last)
                is_failing = False
            except Exception as error:
                if not is_failing:
                    cause = first_line(error).rstrip(".")
                    logger.warning("could not report to %s: %s. Training goes on.", self._name, cause)
                is_failing = True
            self._closed.wait(RETRY_SECONDS if is_failing else POLL_SECONDS)

    def _catch_up(self, ends: bool) -> None:
        if self._tracker is None:
            self._tracker = self._open(self._run)
            # A step that is taken again is sent again, since its values may differ.
            self._sent = sum(line[STEP] <= self._tracker.last_step for line in self._lines[: self._earlier])
        for line in self._lines[self._sent :]:
            numbers = {
                chart_name(key): value
                for key, value in line.items()
                if key != STEP and isinstance(value, int | float)
            }
            self._tracker.send(numbers | {STEP: line[STEP]})
            self._sent += 1
        if ends:
            self._tracker.end(self._exit_code)
            self._has_ended = True
