"""Keeps a second trainer out of a run directory: by a file lock, or where there is none by a lease."""

import contextlib
import errno
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator

import filelock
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
        try:
            is_locked = not is_remote(folder) and lock_file(folder / LOCK, stack)
        except filelock.Timeout:
            raise _refusal(folder, _read(folder / LOCK).strip()) from None
        yield (lambda: None) if is_locked else stack.enter_context(Lease(folder)).check


def _refusal(folder: epath.Path, holder: str) -> InputError:
    return InputError(
        f"{folder} is in use by another trainer ({holder or 'which is just starting'}). "
        "Stop that one first, or give another --workdir."
    )


def _this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


def lock_file(path: epath.PathLike, stack: contextlib.ExitStack) -> bool:
    """Locks a local file until the stack closes or the process dies, and writes the holder's name into it.

    Raises `filelock.Timeout` if it is held already. Returns False where the file system has no locks.
    """
    # A soft lock is a file's existence, which would outlive a killed holder on another host.
    lock = filelock.FileLock(path, blocking=False, fallback_to_soft=False, on_acquired=_write_holder)
    try:
        stack.enter_context(lock)
    except OSError as error:
        if error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            return False
        raise
    return True


def _write_holder(descriptor: int) -> None:
    os.ftruncate(descriptor, 0)
    with contextlib.suppress(OSError):  # on a full disk, this start may yet make room by removing a torn save
        os.write(descriptor, f"{_this_process()}\n".encode())


def _read(path: epath.Path) -> str:
    try:
        return path.read_bytes().decode(errors="replace")
    except FileNotFoundError:
        return ""


class Lease(contextlib.AbstractContextManager["Lease"]):
    """A file that its holder keeps rewriting. Others watch for changes, so hosts' clocks need not agree."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder, self._path = folder, folder / LOCK
        self._owner = f"{_this_process()}, lease {uuid.uuid4().hex[:8]}"
        self._released = threading.Event()
        self._successor = ""
        self._wait_for_silence()
        self._renew()
        time.sleep(RENEW_SECONDS / 5)  # if two start together, the one that wrote last wins
        if (holder := self._holder(_read(self._path))) != self._owner:
            raise _refusal(folder, holder)
        self._thread = threading.Thread(target=self._keep_renewing, name="lease", daemon=True)
        self._thread.start()

    def check(self) -> None:
        if self._successor:
            raise StructXLError(
                f"another trainer ({self._successor}) has taken {self._folder} over, so this one stops. "
                "Run only one trainer for each --workdir."
            )

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._thread.join()
        if not self._successor:
            with contextlib.suppress(OSError, Outage):
                self._path.unlink()

    def _wait_for_silence(self) -> None:
        if not (first := _read(self._path)):
            return
        logger.info(
            "%s is locked by %s. Waiting up to %.0f s to see whether that trainer is still running.",
            *(self._folder, self._holder(first), SILENCE_SECONDS),
        )
        deadline = time.monotonic() + SILENCE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 2)
            if not (now := _read(self._path)):
                return
            if now != first:
                raise _refusal(self._folder, self._holder(now))

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with contextlib.suppress(Exception):  # a bucket that does not answer now may answer next time
                if (holder := self._holder(_read(self._path))) not in ("", self._owner):
                    self._successor = holder
                    return
                self._renew()

    def _renew(self) -> None:
        write_whole(self._path, f"{self._owner}\n{time.time()}\n")

    @staticmethod
    def _holder(text: str) -> str:
        return text.partition("\n")[0]
