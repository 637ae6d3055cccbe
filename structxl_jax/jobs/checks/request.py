"""What the user asks to have checked, and the messages between the supervisor and its worker."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from structxl_jax.jobs.checks.results import CheckResult

ACCELERATOR_CONFIG, CPU_CONFIG = "structxl2:base", "structxl2:tiny"


class Request(NamedTuple):
    config: str | None  # None picks one for the platform
    overrides: Mapping[str, Any]
    vocab_size: int
    workdir: str | None  # a folder that every host sees


class Assignment(NamedTuple):
    """What the supervisor sends to a new worker."""

    request: Request
    scratch: str
    deadline: float  # by `time.monotonic`, which a machine's processes share
    finished: frozenset[str]  # the checks that an earlier worker ran before it died


class Message(NamedTuple):
    """What a worker sends to the supervisor. Each message fills a few of the fields."""

    facts: Mapping[str, Any] = {}
    planned: tuple[str, ...] = ()  # the names of all checks
    deadline: float | None = None  # the earliest of all hosts'
    began: str | None = None  # the name of the check that starts now
    result: CheckResult | None = None
    refusal: str | None = None  # the message of an InputError
    done: bool = False
