"""What a command must know of other hosts, without loading JAX."""

import os
import sys
import threading

LEAVE_SECONDS = 5.0


def has_other_hosts() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def is_first_host() -> bool:
    return not has_other_hosts() or sys.modules["jax"].process_index() == 0


def leave_soon(exit_code: int) -> None:
    """Exits within seconds. JAX would wait minutes for other hosts, which may be stuck inside a step."""
    if has_other_hosts():
        timer = threading.Timer(LEAVE_SECONDS, os._exit, [exit_code])
        timer.daemon = True
        timer.start()
