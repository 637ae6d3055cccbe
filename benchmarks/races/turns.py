"""Times the sides of a race (StructXL and its peers) step by step in turn, each in a separate process.

A shared machine drifts in speed by a quarter within minutes. Sides that alternate meet the same drift.
"""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROUNDS = 7
_PAUSE = 0.5  # seconds, in which the last side's idle threads stop spinning

Step = Callable[[], object]  # returns when its work is done


class Inputs(NamedTuple):
    data: Path  # the public data
    store: str  # its Wikipedia, prepared
    overrides: Mapping[str, Any]  # of the training steps


Side = Callable[[Inputs], Sequence[Step]]  # warms up, and gives a step for each round


def serve(steps: Iterable[Step]) -> None:
    """In a side's process: takes a step for each line of standard input, and prints its seconds."""
    print("\nseconds 0", flush=True)
    for step in steps:
        input()
        started = time.perf_counter()
        step()
        print("\nseconds", time.perf_counter() - started, flush=True)


def take_turns(race: str, names: Iterable[str]) -> dict[str, list[float]]:
    """Starts this script again with `--side` for each. Returns the seconds of their rounds."""
    sides = {}
    for name in names:
        command = [sys.executable, *sys.argv, "--side", race, name]
        sides[name] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        _next_seconds(sides[name])
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(ROUNDS):
        for name, side in sides.items():
            time.sleep(_PAUSE)
            print(file=side.stdin, flush=True)
            seconds[name].append(_next_seconds(side))
    for side in sides.values():
        side.communicate()
    return seconds


def _next_seconds(side: subprocess.Popen[str]) -> float:
    for line in side.stdout or ():
        if line.startswith("seconds "):
            return float(line.removeprefix("seconds "))
    raise SystemExit(f"{side.args!r} ended with exit code {side.wait()} before it had timed its steps.")
