"""The run's logs: metrics.jsonl, starts.jsonl and TensorBoard events. Only the first host writes them.

Logging never stops training or makes it wait for a bucket. Lines that could not be written are tried again
later, and until then each checkpoint holds a copy of them.
"""

import contextlib
import json
import logging
import math
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from etils import epath

from structxl_jax.errors import first_line
from structxl_jax.files.paths import is_remote, write_whole

logger = logging.getLogger(__name__)

LABELLED_PREFIX = "frozen "  # begins the name of a score on a set of --labelled
METRICS, STARTS, TENSORBOARD = "metrics.jsonl", "starts.jsonl", "tensorboard"
UNLOGGED = "unlogged"  # a key of a checkpoint's notes: the lines that metrics.jsonl may lack
UPLOAD_SECONDS = 30.0

Line = dict[str, Any]


class _GrowingFile:
    """An append-only file. One thread may add entries while another stores them."""

    def __init__(self, path: epath.Path, entries: Sequence[bytes] = ()) -> None:
        self._path, self.entries = path, list(entries)
        self.stored = 0  # how many of the entries are in the file
        self._can_append = self._has_warned = False

    def store(self) -> None:
        count = len(self.entries)
        if count == self.stored:
            return
        try:
            if self._can_append:
                with Path(self._path).open("ab") as file:
                    file.writelines(self.entries[self.stored : count])
            else:
                write_whole(self._path, b"".join(self.entries[:count]))
        except Exception as error:
            if not self._has_warned:
                logger.warning(
                    "could not write %s: %s. Training goes on, and the log is written later.",
                    self._path,
                    first_line(error).rstrip("."),
                )
            self._can_append, self._has_warned = False, True  # its last entry may be torn
        else:
            self.stored, self._can_append, self._has_warned = count, not is_remote(self._path), False


class _Events:
    """TensorBoard's file, without tensorboardX's writer, whose thread hangs on a full disk."""

    def __init__(self, folder: epath.Path, first_step: int) -> None:
        from tensorboardX.proto.event_pb2 import SessionLog

        self.file = _GrowingFile(folder / f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}")
        self._add(file_version="brain.Event:2")
        # This tells TensorBoard to forget what an earlier start logged from here on.
        self._add(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def add_scalars(self, step: int, scalars: dict[str, float]) -> None:
        from tensorboardX.proto.summary_pb2 import Summary

        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._add(step=step, summary=Summary(value=values))

    def _add(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import masked_crc32c

        event = Event(wall_time=time.time(), **fields).SerializeToString()
        parts = (len(event).to_bytes(8, "little"), event)
        self.file.entries.append(b"".join(part + masked_crc32c(part).to_bytes(4, "little") for part in parts))


class Logs(contextlib.AbstractContextManager["Logs"]):
    def __init__(self, folder: epath.Path, first_step: int, start: Line, unlogged: Sequence[Line]) -> None:
        """Lines from `first_step` on are dropped: those steps are about to be taken again."""
        logged = [line for line in read_lines(folder / METRICS) if line["step"] < first_step]
        self.lines = _completed(logged, unlogged)
        self._intact = len(self.lines) - len(unlogged)  # these first lines are in the file already
        self._metrics = _GrowingFile(folder / METRICS, _encoded(self.lines))
        self._events = _Events(folder / TENSORBOARD, first_step)
        starts = _GrowingFile(folder / STARTS, _encoded([*read_lines(folder / STARTS), start]))
        self._files = (self._metrics, starts, self._events.file)
        self._closed = threading.Event()
        self._uploader = threading.Thread(target=self._upload, name="logs", daemon=True)
        self._is_remote = is_remote(folder)
        if self._is_remote:
            self._uploader.start()
        else:
            self._store()

    def write(self, line: Line) -> None:
        self.lines.append(finite_or_none(line))
        self._metrics.entries += _encoded([line])
        scalars = {
            chart_name(key): value for key, value in line.items() if key != "step" and value is not None
        }
        self._events.add_scalars(line["step"], scalars)
        if not self._is_remote:
            self._store()

    def unlogged(self) -> list[Line]:
        return self.lines[max(self._intact, self._metrics.stored) :]

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        if self._is_remote:
            self._uploader.join()
        self._store()

    def _upload(self) -> None:
        """A bucket cannot append, so each file is sent whole."""
        self._store()
        while not self._closed.wait(UPLOAD_SECONDS):
            self._store()

    def _store(self) -> None:
        for file in self._files:
            file.store()


def complete_log(folder: epath.Path, unlogged: Sequence[Line]) -> None:
    """Adds the missing lines of a run that ended after its last checkpoint but before its log's upload."""
    logged = read_lines(folder / METRICS)
    if (lines := _completed(logged, unlogged)) != logged:
        _GrowingFile(folder / METRICS, _encoded(lines)).store()


def _completed(logged: Sequence[Line], unlogged: Sequence[Line]) -> list[Line]:
    first_unlogged = unlogged[0]["step"] if unlogged else math.inf
    return [*(line for line in logged if line["step"] < first_unlogged), *unlogged]


def _encoded(lines: Sequence[Line]) -> list[bytes]:
    return [json_line(line).encode() for line in lines]


def read_lines(path: epath.Path) -> list[dict[str, Any]]:
    """The whole lines of a log. A kill or a full disk may have torn the last."""
    lines = []
    with contextlib.suppress(FileNotFoundError):
        for text in path.read_bytes().splitlines():
            with contextlib.suppress(ValueError, RecursionError):
                lines.append(json.loads(text))
    return [line for line in lines if isinstance(line, dict) and isinstance(line.get("step"), int)]


def heldout_scores(line: Mapping[str, Any]) -> dict[str, Any]:
    """A line's held-out scores, without their prefix. Empty if it has none."""
    return {key.removeprefix("heldout_"): value for key, value in line.items() if key.startswith("heldout_")}


def without_tables(scores: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in scores.items() if not isinstance(value, dict)}


def json_line(values: dict[str, Any]) -> str:
    """Strict JSON: a number that is not finite becomes null."""
    return json.dumps(finite_or_none(values), allow_nan=False) + "\n"


def finite_or_none(values: dict[str, Any]) -> dict[str, Any]:
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in values.items()}


def chart_name(key: str) -> str:
    return key.replace("heldout_", "heldout/", 1) if key.startswith("heldout_") else f"train/{key}"
