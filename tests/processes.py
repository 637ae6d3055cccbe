"""Helpers for tests that start real processes."""

import time
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).resolve().parents[1]
PATIENCE_SECONDS = 600


def wait_until(condition, patience=PATIENCE_SECONDS, pause=0.01):
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
