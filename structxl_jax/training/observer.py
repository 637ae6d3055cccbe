"""How a run tells a progress display what happens."""

from collections.abc import Mapping
from typing import Any


class Observer:
    """Callbacks for a run's progress, called on the first host. This base class does nothing."""

    def started(self, step: int, steps: int, tokens_per_step: int) -> None:
        """The run starts or resumes after `step` steps."""

    def compiling(self) -> None:
        """The next step has a new shape, and has to be compiled."""

    def stepped(self, step: int, losses: Mapping[str, float | None], tokens_per_second: float) -> None:
        """A step has ended. The losses are means since the last logged line."""

    def logged(self, line: Mapping[str, Any]) -> None:
        """A line went to metrics.jsonl."""
