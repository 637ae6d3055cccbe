"""What every launcher shares: the trainer's exit codes, the restart rule, and the command line's form."""

from __future__ import annotations

import argparse
import enum
import signal
import sys
from collections.abc import Callable, Collection, Sequence
from typing import NoReturn

DONE = 0
FAILED = 1
WRONG_INPUT = 2
STOPPED = 42
INTERRUPTED = 130
# Names a file that the trainer makes when it has saved a checkpoint. Failures before that no longer count.
SAVED_VARIABLE = "STRUCTXL_SAVED_FILE"


class LaunchError(Exception):
    """A failure whose message says all that the user needs: no traceback is shown."""

    def __init__(self, message: str, exit_code: int = FAILED) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class Outcome(enum.IntEnum):
    """How one attempt ended on all its workers together, valued as the launcher's own exit code."""

    DONE = DONE
    FAILED = FAILED
    WRONG_INPUT = WRONG_INPUT
    STOPPED = STOPPED


def outcome_of(exit_codes: Collection[int]) -> Outcome:
    # Wrong input comes first: one worker's refusal makes its peers fail, and no restart would cure it.
    if WRONG_INPUT in exit_codes:
        return Outcome.WRONG_INPUT
    if any(code not in (DONE, STOPPED) for code in exit_codes):
        return Outcome.FAILED
    return Outcome.STOPPED if STOPPED in exit_codes else Outcome.DONE


def say(message: str) -> None:
    # One write, so that the line is not torn by a worker that shares the stream.
    try:
        sys.stderr.write(f"launch: {message}\n")
        sys.stderr.flush()
    except OSError:
        pass  # A closed terminal must not keep a supervisor from seeing its workers out.


def at_least(minimum: int) -> Callable[[str], int]:
    """An argparse type for whole numbers."""

    def whole_number(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be {minimum} or more, not {text}")
        return int(text)

    return whole_number


def seconds(text: str) -> float:
    """An argparse type for durations."""
    if not 0 <= float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"must be a number of seconds, not {text}")
    return float(text)


def add_max_restarts(parser: argparse.ArgumentParser) -> None:
    summary = "give up after this many restarts with no new checkpoint between them (default 3)"
    parser.add_argument("--max-restarts", type=at_least(0), default=3, metavar="N", help=summary)


def add_grace(parser: argparse.ArgumentParser, parse_seconds: Callable[[str], float], note: str = "") -> None:
    summary = f"the time that a stopped job gets to save a checkpoint (default 300{note})"
    parser.add_argument("--grace", type=parse_seconds, default=300, metavar="SECONDS", help=summary)


def parse(parser: argparse.ArgumentParser, words: Sequence[str]) -> argparse.Namespace:
    """Parses what stands before the first `--`, and keeps what follows, untouched, as `command`."""
    cut = words.index("--") if "--" in words else len(words)
    arguments, unknown = parser.parse_known_args(words[:cut])
    if unknown:
        parser.error(f"unknown arguments: {' '.join(unknown)}. The command to run goes after `--`.")
    arguments.command = list(words[cut + 1 :])
    if arguments.takes_command and not arguments.command:
        parser.error("no command to run. Give it after `--`, as in `-- structxl pretrain --config ...`.")
    if arguments.command and not arguments.takes_command:
        parser.error("this action runs no command. Drop what follows `--`.")
    return arguments


def run_main(main: Callable[[Sequence[str]], int]) -> NoReturn:
    # These end a launcher as Ctrl-C does, so that it still says what is billed. Under nohup, SIGHUP does not.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        sys.exit(int(main(sys.argv[1:])))
    except LaunchError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        say("interrupted")
        sys.exit(INTERRUPTED)
