"""Times the config's step at full size, fed as in a run: tokens a second, utilization and peak memory."""

import itertools
import resource
import sys
import time
from pathlib import Path

import jax

from structxl_jax.config.schema import PretrainConfig
from structxl_jax.data.mixture import log_frequencies
from structxl_jax.data.objectives.batches import training_batches
from structxl_jax.data.prefetch import Prefetcher
from structxl_jax.jobs.checks.miniature import synthetic_stores
from structxl_jax.jobs.checks.results import Figure, Measurement
from structxl_jax.jobs.pretrain import build_task, build_trainer, fitted_config
from structxl_jax.tasks.flops import flops_per_step
from structxl_jax.training.devices import hosts
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.devices.utilization import peak_flops
from structxl_jax.training.step import StepMetrics

_MAX_SECONDS, _SHARE_OF_TIME_LEFT = 15.0, 0.05
_MIN_STEPS, _MAX_STEPS = 2, 50


def measure_speed(config: PretrainConfig, vocab_size: int, scratch: Path, deadline: float) -> Measurement:
    config = fitted_config(config, vocab_size)
    placement, sources = Placement(config.execution), synthetic_stores(config, vocab_size, scratch)
    trainer = build_trainer(build_task(config, log_frequencies(sources), placement.platform), placement)
    state = trainer.init_state()
    finite: list[jax.Array] = []
    build_batch, workers = training_batches(config, sources), placement.data_workers
    with Prefetcher(build_batch, range(2 + _MAX_STEPS), trainer.local_rows, workers) as prefetcher:
        batches = iter(prefetcher)

        def seconds_per_step(steps: int) -> float:
            """Metrics are read a step late, as in a run. Each step has the first's learning rate."""
            nonlocal state
            began = time.perf_counter()
            unread: list[StepMetrics] = []
            for batch in itertools.islice(batches, steps):
                state, metrics = trainer.step(state, batch, 0)
                finite.extend(trainer.fetch(earlier).finite for earlier in unread)
                unread = [metrics]
            finite.extend(trainer.fetch(earlier).finite for earlier in unread)
            jax.block_until_ready(state)
            return (time.perf_counter() - began) / steps

        seconds_per_step(1)  # it compiles
        budget = min(_MAX_SECONDS, _SHARE_OF_TIME_LEFT * (deadline - time.monotonic()))
        affordable = budget / seconds_per_step(1)
        steps = max(_MIN_STEPS, min(_MAX_STEPS, *hosts.gather(int(affordable))))
        seconds = max(hosts.gather(seconds_per_step(steps)))
    peak = peak_flops(placement.device_kind)
    used, limit = max(hosts.gather(_peak_memory(placement)), key=lambda pair: pair[0])
    facts = {
        "tokens_per_second": config.train.batch_size * config.data.length / seconds,
        "utilization": peak
        and flops_per_step(config, vocab_size) / (seconds * peak * placement.device_count),
        "kernel": config.execution.kernel,
        "peak_memory_bytes": used,
        "memory_limit_bytes": limit,
    }
    note = f"{steps} steps of {seconds:.3g} s, with {trainer.parameter_count:,} parameters"
    return Measurement([Figure("steps not finite", len(finite) - int(sum(finite)), 0)], note, facts)


def _peak_memory(placement: Placement) -> tuple[int, int | None]:
    """The peak and the limit of this host's fullest device in bytes. On a CPU, the process's peak."""
    counts = [stats for device in placement.mesh.local_devices if (stats := device.memory_stats())]
    if not counts:
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit, None
    # A TPU counts a program's temporaries as reserved, and not as in use.
    used = max(stats["peak_bytes_in_use"] + stats.get("peak_bytes_reserved", 0) for stats in counts)
    return used, counts[0].get("bytes_limit")
