"""What the user asks to have checked, and what the two processes tell each other."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from structxl_jax.jobs.checks.results import Row

ACCELERATOR_CONFIG, CPU_CONFIG = "structxl:base", "structxl:tiny"


class Request(NamedTuple):
    config: str | None  # None: by the platform
    overrides: Mapping[str, Any]
    vocab_size: int
    workdir: str | None  # a folder that every host sees


class Orders(NamedTuple):
    """All that a worker is told."""

    request: Request
    scratch: str
    deadline: float  # by `time.monotonic`, which a machine's processes share
    settled: frozenset[str]  # the checks that an earlier worker has dealt with


class News(NamedTuple):
    """One message of a worker's."""

    facts: Mapping[str, Any] = {}
    planned: tuple[str, ...] = ()
    deadline: float | None = None  # the earliest of all hosts'
    began: str | None = None
    row: Row | None = None
    refusal: str | None = None  # the request is wrong
    done: bool = False
