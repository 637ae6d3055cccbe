"""The failures that a command reports in one message, each with an exit code of its own."""

import difflib
import re
from collections.abc import Iterable


class StructXLError(Exception):
    """A failure whose message says all that the user needs: no traceback is shown."""

    exit_code = 1


class InputError(StructXLError, ValueError):
    """The user's input is wrong. The message names the place, the cause and the cure."""

    exit_code = 2


class Outage(StructXLError):
    """A service or a disk failed, and nothing says that the input is wrong: the same command may succeed."""

    def __init__(self, place: object, cause: str) -> None:
        super().__init__(place, cause)

    def __str__(self) -> str:
        place, cause = self.args
        return f"{place} cannot be used just now: {cause.rstrip('.')}. When that has passed, run this again."


class Diverged(StructXLError):
    """Too many steps in a row were not finite."""


class StoppedBySignal(StructXLError):
    """A signal stopped the run after a checkpoint was written: the same command continues it."""

    exit_code = 42


def suggest(wrong: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known name, or all of them when none is near."""
    names = sorted(known)
    nearest = difflib.get_close_matches(wrong, names, n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(names)}."


def plural(count: int, noun: str) -> str:
    several = re.sub(r"(?<=[^aeiou])y$", "ie", noun) + "s"
    return f"{count:,} {noun if count == 1 else several}"


def first_line(error: BaseException) -> str:
    """A library's error, short enough to stand inside a message of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]
