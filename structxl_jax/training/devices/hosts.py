"""Starting JAX on one host or many, and keeping the hosts in agreement."""

import ctypes
import importlib.util
import json
import logging
import os
import platform
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from structxl_jax.errors import InputError, StructXLError
from structxl_jax.files.paths import cache_folder

Result = TypeVar("Result")

JOIN_SECONDS = 1800  # each host first copies the store, and they do not finish together
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
_NEVER = -1


def start_jax() -> None:
    """Call before anything touches a device. It joins the other hosts, if the environment names any."""
    _keep_freed_memory()
    if is_joining := not jax.distributed.is_initialized():
        _join_hosts()
    # Only the first process writes to the cache. After a hit it would skip the part of compiling in which
    # the other processes wait for it, so several processes get no cache by default.
    if not jax.distributed.is_initialized() or jax.process_count() == 1:
        _enable_compilation_cache()
    _require_expected_devices()
    if is_joining:
        # On CPUs the first collective connects the hosts, and fails if one of them is 30 seconds late, as the
        # first host is after it has waited for a dead trainer's lease. Just now they are all here.
        gather(None)
    if not is_first_host():
        logging.getLogger("structxl_jax").setLevel(logging.ERROR)


def is_first_host() -> bool:
    return jax.process_index() == 0


def gather(value: Any) -> list[Any]:
    """Every host's JSON value, on every host."""
    if jax.process_count() == 1:
        return [value]
    encoded = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(encoded))).max())
    size = 1 << max(10, longest.bit_length())  # few shapes to compile
    padded = np.frombuffer(encoded.ljust(size), np.uint8)
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


def on_first_host(action: Callable[[], Result]) -> Result:
    """Runs `action` on the first host. Every host gets its result, as JSON, or raises its error."""
    if jax.process_count() == 1:
        return action()
    outcome: dict[str, Any] = {}
    if is_first_host():
        try:
            outcome = {"result": action()}
        except StructXLError as error:
            outcome = {"error": str(error), "is_input": isinstance(error, InputError)}
    outcome = gather(outcome)[0]
    if "error" in outcome:
        raise (InputError if outcome["is_input"] else StructXLError)(outcome["error"])
    return outcome["result"]


def _keep_freed_memory() -> None:
    """Tunes glibc's allocator for training on a CPU. It must run before JAX starts its threads.

    XLA allocates a step's scratch memory anew each time, and glibc hands large blocks back to the system when
    they are freed. So every step would take a page fault for each 4 KB of it.
    """
    has_plugin = any(importlib.util.find_spec(name) for name in ("libtpu", "jax_plugins"))
    if (has_plugin and os.environ.get("JAX_PLATFORMS") != "cpu") or platform.libc_ver()[0] != "glibc":
        return
    for option, value in [(_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, _NEVER)]:
        ctypes.CDLL(None).mallopt(option, value)


def _enable_compilation_cache() -> None:
    if "JAX_COMPILATION_CACHE_DIR" in os.environ or jax.config.values["jax_compilation_cache_dir"]:
        return
    try:
        folder = cache_folder() / "jax"
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return  # a read-only home costs only time
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))


def _join_hosts() -> None:
    coordinator, mode = os.environ.get("STRUCTXL_COORDINATOR"), os.environ.get("STRUCTXL_DISTRIBUTED")
    if not coordinator and not mode:
        return
    _keep_standard_output_for_python()
    # JAX's preemption service would swallow SIGTERM. The loop itself agrees on a step to stop at.
    jax.config.update("jax_enable_preemption_service", False)
    if coordinator:
        count, index = _whole_number("STRUCTXL_PROCESS_COUNT"), _whole_number("STRUCTXL_PROCESS_ID")
        if index >= count:
            raise InputError(
                f"STRUCTXL_PROCESS_ID is {index}. Give one under STRUCTXL_PROCESS_COUNT ({count})."
            )
        if count > 1:
            jax.distributed.initialize(
                coordinator,
                count,
                index,
                cluster_detection_method="deactivate",
                coordinator_bind_address=coordinator,
                initialization_timeout=JOIN_SECONDS,
            )
    elif mode == "auto":
        jax.distributed.initialize(initialization_timeout=JOIN_SECONDS)
    else:
        raise InputError(f"STRUCTXL_DISTRIBUTED is {mode!r}. Set it to auto, or unset it for one process.")


def _keep_standard_output_for_python() -> None:
    """Gloo, which connects CPU processes, reports each connection there and would spoil a JSON result."""
    if (original := sys.__stdout__) and sys.stdout is original:
        original.flush()
        sys.stdout = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)


def _whole_number(variable: str) -> int:
    value = os.environ.get(variable, "")
    if not value.isdecimal():
        raise InputError(f"{variable} is {value!r}. Set it to a whole number.")
    return int(value)


def _require_expected_devices() -> None:
    # Exit code 1 and not 2, so that a launcher tries again: another process may have held the chips.
    backend = os.environ.get("STRUCTXL_EXPECT_PLATFORM")
    if backend and jax.default_backend() != backend:
        raise StructXLError(
            f"STRUCTXL_EXPECT_PLATFORM is {backend}, but JAX runs on {jax.default_backend()}. "
            "End any process that holds the chips, and check that the tpu or cuda extra is installed."
        )
    if os.environ.get("STRUCTXL_EXPECT_DEVICES"):
        expected = _whole_number("STRUCTXL_EXPECT_DEVICES")
        if jax.device_count() != expected:
            raise StructXLError(
                f"STRUCTXL_EXPECT_DEVICES is {expected}, but JAX finds {jax.device_count()} devices in "
                f"{jax.process_count()} processes. Check that the command runs on every host."
            )
