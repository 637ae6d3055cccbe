"""Keeps a second trainer out of a live run directory."""

import contextlib
import errno
import fcntl
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from etils import epath

from structxl_jax.errors import InputError, Outage, StructXLError
from structxl_jax.files.paths import is_remote, write_whole

logger = logging.getLogger(__name__)

LOCK = "lock"
RENEW_SECONDS = 5.0
SILENCE_SECONDS = 30.0  # a lease that has not changed for this long has no holder


@contextlib.contextmanager
def held(folder: epath.Path) -> Iterator[Callable[[], None]]:
    """Holds the folder, and yields a check that raises if another trainer has taken it over."""
    with contextlib.ExitStack() as stack:
        if not is_remote(folder) and _lock_file(folder, stack):
            yield lambda: None
        else:
            yield stack.enter_context(Lease(folder)).check


def _refusal(folder: epath.Path, holder: str) -> InputError:
    return InputError(
        f"{folder} is in use by another trainer ({holder or 'which is just starting'}). "
        "Stop that one first, or give another --workdir."
    )


def _this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


def _lock_file(folder: epath.Path, stack: contextlib.ExitStack) -> bool:
    """False where the file system has no locks. The kernel lets go when the holder dies, however it dies."""
    file = stack.enter_context(Path(folder, LOCK).open("a+", errors="replace"))  # noqa: SIM115
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.seek(0)
        raise _refusal(folder, file.read().strip()) from None
    except OSError as error:
        if error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            return False
        raise
    file.truncate(0)
    with contextlib.suppress(OSError):  # on a full disk, this start may yet make room by removing a torn save
        os.write(file.fileno(), f"{_this_process()}\n".encode())
    return True


class Lease(contextlib.AbstractContextManager["Lease"]):
    """A file that its holder keeps rewriting. Others watch it change, so no clocks are compared."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder, self._path = folder, folder / LOCK
        self._owner = f"{_this_process()}, lease {uuid.uuid4().hex[:8]}"
        self._released = threading.Event()
        self._successor = ""
        self._wait_for_silence()
        self._renew()
        time.sleep(RENEW_SECONDS / 5)  # of two that started together, the later writer stays
        if (holder := self._holder(self._read())) != self._owner:
            raise _refusal(folder, holder)
        self._thread = threading.Thread(target=self._keep, name="lease", daemon=True)
        self._thread.start()

    def check(self) -> None:
        if self._successor:
            raise StructXLError(f"another trainer ({self._successor}) has taken {self._folder} over.")

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._thread.join()
        if not self._successor:
            with contextlib.suppress(OSError, Outage):
                self._path.unlink()

    def _wait_for_silence(self) -> None:
        if not (first := self._read()):
            return
        logger.info("Waiting up to %.0f s to see whether %s is alive.", SILENCE_SECONDS, self._holder(first))
        deadline = time.monotonic() + SILENCE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 2)
            if not (now := self._read()):
                return
            if now != first:
                raise _refusal(self._folder, self._holder(now))

    def _keep(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with contextlib.suppress(Exception):  # a bucket that does not answer now may answer next time
                if (holder := self._holder(self._read())) not in ("", self._owner):
                    self._successor = holder
                    return
                self._renew()

    def _renew(self) -> None:
        write_whole(self._path, f"{self._owner}\n{time.time()}\n")

    def _read(self) -> str:
        try:
            return self._path.read_bytes().decode(errors="replace")
        except FileNotFoundError:
            return ""

    @staticmethod
    def _holder(text: str) -> str:
        return text.partition("\n")[0]
