"""Lets the sides of a benchmark take their steps in turn, each in a process of its own.

A shared machine drifts in speed by a quarter within minutes. Sides that alternate meet the same drift.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any


def serve(steps: Iterable[Callable[[], object]], facts: Callable[[], Mapping[str, Any]]) -> None:
    """In a side's process, once it is warm: takes a step whenever it is told to."""
    _answer(None)
    for step in steps:
        input()
        started = time.perf_counter()
        step()
        _answer(time.perf_counter() - started)
    input()
    _answer(facts())


def _answer(value: Any) -> None:
    print("\nanswer", json.dumps(value), flush=True)


def take_turns(names: Iterable[str], steps: int) -> dict[str, dict[str, Any]]:
    """Starts this script again with `--side NAME` for each. Returns each side's facts and its `seconds`."""
    sides = {}
    for name in names:
        command = [sys.executable, *sys.argv, "--side", name]
        sides[name] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        _next_answer(sides[name])

    def ask(side: subprocess.Popen[str]) -> Any:
        print(file=side.stdin, flush=True)
        return _next_answer(side)

    rounds = [{name: ask(side) for name, side in sides.items()} for _ in range(steps)]
    results = {}
    for name, side in sides.items():
        results[name] = ask(side) | {"seconds": [seconds[name] for seconds in rounds]}
        side.communicate()
    return results


def _next_answer(side: subprocess.Popen[str]) -> Any:
    for line in side.stdout or ():
        if line.startswith("answer "):
            return json.loads(line.removeprefix("answer "))
    raise SystemExit(f"A side ended with exit code {side.wait()}.")
