"""Keeps a CPU step's scratch memory between steps."""

import ctypes
import importlib.util
import os
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
_NEVER = -1


def keep_freed_memory() -> None:
    """Call before JAX starts its threads. Does nothing where JAX may use an accelerator, or without glibc.

    XLA allocates a step's scratch memory anew each time, and glibc hands large blocks back to the system when
    they are freed. So every step would take a page fault for each 4 KB of it.
    """
    has_plugin = any(importlib.util.find_spec(name) for name in ("libtpu", "jax_plugins"))
    if (has_plugin and os.environ.get("JAX_PLATFORMS") != "cpu") or platform.libc_ver()[0] != "glibc":
        return
    for option, value in [(_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, _NEVER)]:
        ctypes.CDLL(None).mallopt(option, value)
