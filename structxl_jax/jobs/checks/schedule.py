"""Which checks apply here, and their order: one of each kind first, in case the time runs out."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, get_args

import jax.numpy as jnp

from structxl_jax.config.backbones import BACKBONES
from structxl_jax.config.keys import key_types
from structxl_jax.config.schema import PretrainConfig
from structxl_jax.jobs.checks.gradients import Problem
from structxl_jax.jobs.checks.learning import ShortRun
from structxl_jax.jobs.checks.miniature import FOR_STOCK_KERNEL
from structxl_jax.jobs.checks.request import Orders
from structxl_jax.jobs.checks.results import Finding
from structxl_jax.jobs.checks.speed import measure_speed
from structxl_jax.tasks.compute import compute_for
from structxl_jax.training.devices.placement import Placement


class Check(NamedTuple):
    kind: str
    case: str
    make: Callable[[], Finding]

    @property
    def name(self) -> str:
        return f"{self.kind} {self.case}".strip()


def schedule(config: PretrainConfig, orders: Orders) -> list[Check]:
    scratch, request = Path(orders.scratch), orders.request
    own_dtype = jnp.dtype(compute_for(config, Placement(config.execution).platform).dtype).name
    dtypes = [dtype for dtype in _choices("train.dtype", own_dtype) if dtype != "auto"]
    gradients, variants = [], []
    for backbone in dict.fromkeys([config.model.backbone, *BACKBONES]):
        problem = Problem(backbone, config.execution, scratch)
        by_kernel = dict.fromkeys(_choices("execution.kernel", config.execution.kernel), problem)
        if BACKBONES[backbone].stock_kernels:
            by_kernel["stock"] = Problem(backbone, config.execution, scratch, FOR_STOCK_KERNEL)
        else:
            del by_kernel["stock"]
        first, *others = (
            Check("gradient", f"{backbone} {dtype} {kernel}", functools.partial(own.compare, dtype, kernel))
            for kernel, own in by_kernel.items()
            if own.can_use(kernel)
            for dtype in dtypes
            if (kernel, dtype) != ("stock", "float32")  # Splash multiplies at a TPU's default precision
        )
        gradients += [first, Check("slope", backbone, problem.compare_slopes)]
        variants += others
    run = ShortRun(config, scratch, request.workdir)
    speed = functools.partial(measure_speed, config, request.vocab_size, scratch, orders.deadline)
    once = [Check("speed", "", speed), Check("learning", "", run.learn), Check("resume", "", run.resume)]
    return [*gradients[:2], *once, *gradients[2:], *variants]


def _choices(key: str, first: str) -> list[str]:
    return list(dict.fromkeys([first, *get_args(key_types(PretrainConfig)[key])]))
