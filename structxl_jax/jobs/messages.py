"""Shows what the package logs while a function or a command runs, and leaves logging as it was."""

import contextlib
import logging
import sys
from collections.abc import Iterator

_PACKAGE = logging.getLogger("structxl_jax")


class _StandardError(logging.Handler):
    """Looks standard error up for each message, since a progress bar replaces it while it is drawn."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        with contextlib.suppress(OSError):  # it may be a file on a full disk, which must not stop a run
            print(prefix + record.getMessage(), file=sys.stderr, flush=True)


@contextlib.contextmanager
def messages(always: bool = False) -> Iterator[None]:
    """On standard error, unless the program has handlers of its own. A level that it has set holds."""
    with contextlib.ExitStack() as undo:
        undo.callback(_PACKAGE.setLevel, _PACKAGE.level)
        undo.callback(setattr, _PACKAGE, "propagate", _PACKAGE.propagate)
        if always or not _PACKAGE.hasHandlers():
            _lend(_PACKAGE, _StandardError(), undo)
            _PACKAGE.setLevel(logging.INFO if always else _PACKAGE.level or logging.INFO)
            _PACKAGE.propagate = False
        undo.enter_context(root_kept())
        yield


@contextlib.contextmanager
def root_kept() -> Iterator[None]:
    """orbax logs through absl, which would give a bare root logger a handler for good."""
    with contextlib.ExitStack() as undo:
        if not logging.root.handlers and logging.lastResort:
            _lend(logging.root, logging.lastResort, undo)
        yield


def _lend(logger: logging.Logger, handler: logging.Handler, undo: contextlib.ExitStack) -> None:
    logger.addHandler(handler)
    undo.callback(logger.removeHandler, handler)
