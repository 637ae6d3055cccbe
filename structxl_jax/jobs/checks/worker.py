"""The process that holds the devices. It runs the checks in turn, and reports to its supervisor."""

import functools
import importlib.metadata
import logging
import os
import platform
import re
import shutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from structxl_jax.config.backbones import BACKBONES
from structxl_jax.config.schema import PretrainConfig
from structxl_jax.config_files import load_pretrain_config
from structxl_jax.errors import InputError, StructXLError, first_line
from structxl_jax.jobs.checks.embedding import measure_embedding
from structxl_jax.jobs.checks.gradients import TOLERANCES, GradientCheck
from structxl_jax.jobs.checks.learning import ShortRun
from structxl_jax.jobs.checks.miniature import FOR_STOCK_KERNEL
from structxl_jax.jobs.checks.request import ACCELERATOR_CONFIG, CPU_CONFIG, Assignment, Message, Request
from structxl_jax.jobs.checks.results import (
    MEMORY_CURE,
    CheckResult,
    Figure,
    Measurement,
    Skipped,
    out_of_time,
)
from structxl_jax.jobs.checks.speed import measure_speed
from structxl_jax.jobs.checks.supervisor import START
from structxl_jax.tasks.compute import compute_for, obstacle_to_kernel
from structxl_jax.training.devices import hosts
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.devices.slices import GIB

_PACKAGES = re.compile(r"structxl.jax|jax|jaxlib|flax|optax|orbax.checkpoint|numpy|libtpu.*|jax.*plugin")
_VARIABLES = ("JAX_PLATFORMS", "XLA_FLAGS", "LIBTPU_INIT_ARGS", "XLA_PYTHON_CLIENT_MEM_FRACTION")
_BASE_ROW_BYTES = 3 * GIB // 2  # generous, so that it covers the parameters and the optimizer too
_MAX_ROWS_PER_DEVICE = 32


class Check(NamedTuple):
    kind: str
    case: str
    run: Callable[[], Measurement]

    @property
    def name(self) -> str:
        return f"{self.kind} {self.case}".strip()


def work(assignment: Assignment) -> Iterator[Message]:
    try:
        _start_jax(Path(assignment.scratch))
        left = min(hosts.gather(assignment.deadline - time.monotonic()))
        yield Message(facts=_describe_machine(), deadline=min(assignment.deadline, time.monotonic() + left))
        name, config = chosen_config(assignment.request)
        checks = schedule(config, assignment)
    except InputError as error:
        yield Message(refusal=str(error))
        return
    except Exception as error:
        yield Message(result=CheckResult(START, "failed", _explained(error)))
        return
    facts = {
        "config": name,
        "overrides": dict(assignment.request.overrides),
        "vocab_size": assignment.request.vocab_size,
    }
    facts |= {"batch_size": config.train.batch_size, "length": config.data.length}
    yield Message(facts=facts, planned=tuple(check.name for check in checks))
    yield from run_each(
        [check for check in checks if check.name not in assignment.finished], assignment.deadline
    )


def _start_jax(scratch: Path) -> None:
    """Starts JAX with a CPU beside the devices, since the reference gradient is computed there."""
    # JAX starts only the platforms that are listed. The first stays the default.
    listed = jax.config.values["jax_platforms"]
    if listed and "cpu" not in listed.split(","):
        jax.config.update("jax_platforms", f"{listed},cpu")
    hosts.start_jax()
    # One step is compiled three times. Only the first host writes to a cache, so several gain nothing.
    if jax.process_count() == 1 and not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(scratch / "compiled"))


def _describe_machine() -> dict[str, Any]:
    device = jax.local_devices()[0]
    installed = {package.name: package.version for package in importlib.metadata.distributions()}
    packages = {name: installed[name] for name in sorted(filter(_PACKAGES.fullmatch, map(str, installed)))}
    return {
        "platform": device.platform,
        "device_kind": device.device_kind,
        "devices": jax.device_count(),
        "hosts": jax.process_count(),
        "host": jax.process_index(),
        "system": f"{platform.platform()}; {' '.join(device.client.platform_version.split())}",
        "versions": {"python": platform.python_version(), **packages},
        "environment": {name: os.environ[name] for name in _VARIABLES if os.environ.get(name)},
    }


def chosen_config(request: Request) -> tuple[str, PretrainConfig]:
    """The user's config as it is, or a shipped one with a batch that suits the devices."""
    on_cpu = jax.default_backend() == "cpu"
    name = request.config or (CPU_CONFIG if on_cpu else ACCELERATOR_CONFIG)
    config = load_pretrain_config(name, request.overrides)
    placement, accumulation = Placement(config.execution), config.execution.accumulation
    if not request.config:
        rows = config.train.batch_size // accumulation if on_cpu else _base_rows(placement)
        batch = {"train.batch_size": placement.whole_rows(rows) * accumulation}
        config = load_pretrain_config(name, batch | dict(request.overrides))
    placement.require_divisible(config.train.batch_size)
    return name, config


def _base_rows(placement: Placement) -> int:
    """A batch that fits, with a power of two rows a device. The recipe's would be slow on a few devices."""
    fitting = (placement.memory_limit or 0) // _BASE_ROW_BYTES
    return min(_MAX_ROWS_PER_DEVICE, 1 << max(0, fitting.bit_length() - 1)) * placement.device_count


def schedule(config: PretrainConfig, assignment: Assignment) -> list[Check]:
    """The checks that apply here. One of each kind comes first, in case the time runs out."""
    scratch, request = Path(assignment.scratch), assignment.request
    backend = Placement(config.execution).platform
    dtypes = dict.fromkeys([jnp.dtype(compute_for(config, backend).dtype).name, *TOLERANCES])
    gradients, later = [], []
    for backbone in dict.fromkeys([config.model.backbone, *BACKBONES]):
        plain = GradientCheck(backbone, config.execution, scratch)
        first, *others = (
            Check("gradient", f"{backbone} {dtype} plain", functools.partial(plain.compare, dtype, "plain"))
            for dtype in dtypes
        )
        gradients += [first, Check("slope", backbone, plain.compare_slopes)]
        fused = GradientCheck(backbone, config.execution, scratch, FOR_STOCK_KERNEL)
        if not obstacle_to_kernel(fused.config("bfloat16", "stock"), backend):
            gradients.append(
                Check("gradient", f"{backbone} bfloat16 stock", functools.partial(_compare_kernel, fused))
            )
        later += others
    run = ShortRun(config, scratch, request.workdir)
    once = [
        Check(
            "speed",
            "",
            functools.partial(measure_speed, config, request.vocab_size, scratch, assignment.deadline),
        ),
        Check("learning", "", run.learn),
        Check("resume", "", run.resume),
        Check("embedding", "", functools.partial(measure_embedding, config)),
    ]
    return [*gradients[:2], *once, *gradients[2:], *later]


def _compare_kernel(check: GradientCheck) -> Measurement:
    """A healthy machine may lack the kernel, as older GPUs do. That is a fault only if it is asked for."""
    try:
        return check.compare("bfloat16", "stock")
    except Exception as error:
        if check.execution.kernel == "stock":
            raise
        raise Skipped(
            f"the kernel does not run here, so runs use plain attention ({_explained(error)})"
        ) from None


def run_each(checks: list[Check], deadline: float) -> Iterator[Message]:
    """Skips a check if even the quickest of its kind so far would not end in time."""
    quickest: dict[str, float] = {}
    for check in checks:
        yield Message(began=check.name)
        if min(hosts.gather(deadline - time.monotonic())) < quickest.get(check.kind, 0):
            yield Message(result=out_of_time(check.name))
            continue
        result, facts = _attempt(check)
        if result.status == "failed":
            yield Message(result=result)  # at once, since the other hosts may be stuck waiting for this one
        result = _worst_of_hosts(result)
        quickest[check.kind] = min(result.seconds, quickest.get(check.kind, result.seconds))
        yield Message(result=result, facts=facts)


def _attempt(check: Check) -> tuple[CheckResult, Mapping[str, Any]]:
    began, facts = time.monotonic(), {}
    try:
        measurement = check.run()
        holds, facts = all(figure.holds for figure in measurement.figures), dict(measurement.facts)
        result = CheckResult(
            check.name, "passed" if holds else "failed", measurement.note, tuple(measurement.figures)
        )
    except Skipped as reason:
        result = CheckResult(check.name, "skipped", str(reason))
    except Exception as error:
        result = CheckResult(check.name, "failed", _explained(error))
    return result._replace(seconds=time.monotonic() - began), facts


def _worst_of_hosts(result: CheckResult) -> CheckResult:
    results = [CheckResult(*fields) for fields in hosts.gather(result)]
    host = next((host for host, other in enumerate(results) if other.status == "failed"), 0)
    worst = results[host]._replace(figures=tuple(Figure(*fields) for fields in results[host].figures))
    return worst._replace(note=f"on host {host}: {worst.note}") if host else worst


def _explained(error: Exception) -> str:
    if isinstance(error, StructXLError):
        return str(error)
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
        return f"out of memory. {MEMORY_CURE} ({first_line(error)})"
    traceback.print_exception(error)
    return f"{type(error).__name__}: {first_line(error)}"


def _end_with_supervisor(connection: Connection, scratch: str) -> None:
    """The supervisor sends nothing more, so this wait ends only when it has been killed."""
    connection.poll(None)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)


def main(connection: Connection) -> None:
    assignment: Assignment = connection.recv()
    threading.Thread(target=_end_with_supervisor, args=(connection, assignment.scratch), daemon=True).start()
    # Warnings about the synthetic text would only confuse.
    logging.getLogger("structxl_jax").setLevel(logging.ERROR)
    for message in work(assignment):
        connection.send(message)
    connection.send(Message(done=True))


if __name__ == "__main__":
    supervisor = Connection(int(sys.argv[1]))
    os.set_inheritable(supervisor.fileno(), False)  # a data worker's copy would hide this process's death
    main(supervisor)
