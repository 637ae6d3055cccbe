"""Shows a run's progress on standard error: a bar on a terminal, plain lines anywhere else."""

import contextlib
import datetime
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.text import Text

from structxl_jax.training.observer import Observer
from structxl_jax.training.runs.logs import LABELLED_PREFIX, heldout_scores

Block = TypeVar("Block")

HEADLINES = ("token_loss", "unigram_loss", "word_order_accuracy", "sentence_accuracy")
_UNSHOWN = ("cut_", "commonest_", "folds", "temperature")
QUIET_SECONDS = 60.0  # a line is printed at least this often, however slow the steps are


@contextlib.contextmanager
def training_progress() -> Iterator[Observer]:
    with contextlib.ExitStack() as stack:
        yield _Bar(console, stack) if (console := live_console()) else _Lines()


def live_console() -> Console | None:
    """The console if standard error is a terminal. A notebook gets plain lines, which need no widget."""
    console = Console(stderr=True)
    return console if sys.stderr.isatty() and console.is_interactive else None


def counted(blocks: Iterable[Block], size: Callable[[Block], int], unit: str) -> Iterator[Block]:
    """Yields the blocks of a stream of unknown length, and shows how many items have passed."""
    console, done, began = live_console(), 0, time.monotonic()
    columns = BarColumn(), TextColumn("{task.description}")
    with Progress(
        *columns, console=console, transient=True, disable=not console, redirect_stdout=False
    ) as bar:
        task, printed_at = bar.add_task("compiling", total=None), began
        for block in blocks:
            done, now = done + size(block), time.monotonic()
            bar.update(
                task, description=(pace := f"{done:,} {unit} done, {done / (now - began):,.0f} {unit}/s")
            )
            if not console and now - printed_at >= QUIET_SECONDS:
                printed_at = now
                print(pace, file=sys.stderr, flush=True)
            yield block


class _Lines(Observer):
    def started(self, step: int, steps: int, tokens_per_step: int) -> None:
        self._step, self._steps, self._tokens_per_step = step, steps, tokens_per_step
        self._losses, self._pace, self._has_compiled = "", "", False
        self._printed_at = time.monotonic()

    def compiling(self) -> None:
        again = " for another batch length" * self._has_compiled
        self._print(self._step, f"compiling the training step{again}")
        self._has_compiled = True

    def stepped(self, step: int, losses: Mapping[str, float | None], tokens_per_second: float) -> None:
        seconds_left = (self._steps - step) * self._tokens_per_step / tokens_per_second
        self._step, self._losses = step, _figures(losses)
        self._pace = (
            f"{tokens_per_second:,.0f} tokens/s  {datetime.timedelta(seconds=round(seconds_left))} left"
        )
        self._show_step(step)

    def logged(self, line: Mapping[str, Any]) -> None:
        if line["step"]:
            self._show_interval(line)
        heldout = heldout_scores(line)
        headlines = {name: heldout[name] for name in HEADLINES if name in heldout}
        headlines |= {name: value for name, value in heldout.items() if name.startswith(LABELLED_PREFIX)}
        if any(value is not None for value in heldout.values()):
            heldout = {name: value for name, value in heldout.items() if not name.startswith(_UNSHOWN)}
            self._print(line["step"], f"held-out scores: {_figures(headlines or heldout)}")

    def _show_step(self, step: int) -> None:
        if time.monotonic() - self._printed_at >= QUIET_SECONDS:
            self._print(step, f"{self._losses}  {self._pace}")

    def _show_interval(self, line: Mapping[str, Any]) -> None:
        utilization = f"  utilization {line['utilization']:.1%}" if "utilization" in line else ""
        self._print(
            line["step"], f"{_figures({'loss': line['loss']})}  {self._losses}  {self._pace}{utilization}"
        )

    def _print(self, step: int, text: str) -> None:
        with contextlib.suppress(OSError):  # it may be a file on a full disk
            print(f"step {step}/{self._steps}  {text}", file=sys.stderr, flush=True)
        self._printed_at = time.monotonic()


class _Bar(_Lines):
    """The losses get a line of their own, so that a narrow terminal cuts none off."""

    def __init__(self, console: Console, stack: contextlib.ExitStack) -> None:
        self._console, self._stack = console, stack
        pace = TextColumn("{task.description}", markup=False)
        self._bar = Progress(TextColumn("step"), MofNCompleteColumn(), BarColumn(), pace, console=console)

    def started(self, step: int, steps: int, tokens_per_step: int) -> None:
        super().started(step, steps, tokens_per_step)
        self._task = self._bar.add_task("compiling", total=steps, completed=step)
        live = Live(
            console=self._console, get_renderable=self._draw, refresh_per_second=2, redirect_stdout=False
        )
        self._stack.enter_context(live)

    def compiling(self) -> None:
        self._bar.update(self._task, description="compiling")

    def _draw(self) -> Group:
        return Group(self._bar, Text(self._losses))

    def _show_step(self, step: int) -> None:
        self._bar.update(self._task, completed=step, description=self._pace)

    def _show_interval(self, line: Mapping[str, Any]) -> None:
        """The bar already shows it."""


def _figures(values: Mapping[str, Any]) -> str:
    shown = {name: f"{value:.3f}" if isinstance(value, float) else value for name, value in values.items()}
    return "  ".join(f"{name} {'-' if value is None else value}" for name, value in shown.items())
