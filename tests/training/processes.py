"""Helpers for tests that start real processes."""

import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
PATIENCE_SECONDS = 600


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
