"""The training loop: resume or start, then step, log, evaluate and save until the run ends."""

import contextlib
import datetime
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from etils import epath

from structxl_jax.config.keys import dotted
from structxl_jax.data.prefetch import Batch, Batches, Prefetcher
from structxl_jax.errors import Diverged, InputError, StoppedBySignal
from structxl_jax.training.devices import hosts
from structxl_jax.training.devices.utilization import peak_flops
from structxl_jax.training.observer import Observer
from structxl_jax.training.runs import checksums
from structxl_jax.training.runs.checkpoint_folder import BEST
from structxl_jax.training.runs.logs import (
    TENSORBOARD,
    UNLOGGED,
    Logs,
    complete_log,
    finite_or_none,
    without_tables,
)
from structxl_jax.training.runs.reporting import TRACKER_ID, Reporter, tracker_id
from structxl_jax.training.runs.restoring import Restored, restore_newest
from structxl_jax.training.runs.run import Claim, RunSpec, changed_keys, claim_run
from structxl_jax.training.runs.saving import Saver
from structxl_jax.training.runs.state import Params, TrainState
from structxl_jax.training.runs.trackers import TrackedRun, Tracker, load_trackers
from structxl_jax.training.step import Requests, StepMetrics
from structxl_jax.training.stopping import StopSignal, Watchdog
from structxl_jax.training.tally import Speedometer, Tally
from structxl_jax.training.task import FROZEN
from structxl_jax.training.trainer import Trainer

logger = logging.getLogger(__name__)


class Job(NamedTuple):
    """All that the loop needs to know of what it trains."""

    trainer: Trainer
    batches: Batches
    # The held-out scores after a step. Its `loss` is logged for step 0.
    evaluate: Callable[[int, Params], Mapping[str, Any]]
    tokens_per_step: int
    flops_per_step: float | None = None
    initial_params: Callable[[], Params] | None = None  # called only when no checkpoint exists
    first_state: Callable[[TrainState], Restored] | None = None  # likewise, to go on from another run
    best_by: str | None = None  # the evaluation's key that picks the run's model; `loss` should be low
    on_best: Callable[[], None] = lambda: None  # called on the first host after each new best evaluation
    # Whether a step, with its evaluation, may be the best.
    can_win: Callable[[int, Mapping[str, Any]], bool] = lambda step, scores: True
    # Given the logged lines and the run's length, returns warnings by name. Each is shown once.
    diagnose: Callable[[Sequence[Mapping[str, Any]], int], Mapping[str, str]] = lambda lines, steps: {}


def train(
    workdir: epath.PathLike, spec: RunSpec, job: Job, observer: Observer | None = None
) -> dict[str, Any]:
    """Runs to the last step, from wherever the directory stands. Returns the last or best evaluation."""
    trainer = job.trainer
    trackers = load_trackers(trainer.train.report_to)
    with (
        Watchdog(trainer.train.stall_minutes) as watchdog,
        StopSignal() as stop,
        claim_run(workdir, spec) as claim,
        contextlib.ExitStack() as stack,
    ):
        restored = restore_newest(claim.run.checkpoints, trainer.abstract_state)
        if restored and restored.step == trainer.train.steps:
            logger.info("%s has already finished its %d steps.", workdir, restored.step)
            if UNLOGGED in restored.notes and hosts.is_first_host():
                complete_log(claim.run.path, restored.notes[UNLOGGED])
            return restored.notes.get(BEST) or {"step": restored.step, **restored.notes["evaluation"]}
        loop = _Loop(job, claim, stop, (observer if hosts.is_first_host() else None) or Observer(), stack)
        if restored:
            loop.require_same_frozen(restored)
        elif job.first_state:
            restored = job.first_state(trainer.abstract_state)
        loop.begin(restored, trackers)
        del restored  # under pmap it is a second copy of the state
        return loop.finish(watchdog)


class _Loop:
    def __init__(
        self, job: Job, claim: Claim, stop: StopSignal, observer: Observer, stack: contextlib.ExitStack
    ) -> None:
        self.job, self.claim, self.stop, self.observer, self.stack = job, claim, stop, observer, stack
        self.trainer, self.config = job.trainer, job.trainer.train
        self.saver = stack.enter_context(Saver(claim.run.checkpoints, self.config.rolling_count))
        self.logs: Logs | None = None
        self.step = 0  # the steps whose metrics have been read
        self.tally, self.speed = Tally(), Speedometer()
        self.evaluation: dict[str, Any] = {}
        self.best: dict[str, Any] | None = None  # a step and its evaluation
        self.compiled_shapes: set[tuple] = set()
        self.warned: set[str] = set()
        self.agreed = Requests()  # the requests of any host that are still to be acted on
        self.saved_at = time.monotonic()
        self.profile = stack.enter_context(contextlib.ExitStack())
        # A checkpoint holds only the checksums of the frozen arrays.
        self.frozen = checksums.describe(self.trainer.global_frozen())

    def require_same_frozen(self, restored: Restored) -> None:
        stored = restored.notes.get(FROZEN, {})
        if changed := [path for path in stored | self.frozen if stored.get(path) != self.frozen.get(path)]:
            raise InputError(
                f"{self.claim.run.path} was trained with other frozen weights: {changed[0]} differs. "
                "Give the same models to resume it, or another --workdir for a new run."
            )

    def begin(self, restored: Restored | None, trackers: Mapping[str, type[Tracker]]) -> None:
        self.step = self.first_step = restored.step if restored else 0
        steps, workers = range(self.step, self.config.steps), self.trainer.placement.data_workers
        self.batches = self.stack.enter_context(
            Prefetcher(self.job.batches, steps, self.trainer.local_rows, workers)
        )
        if restored:
            self.state = self.trainer.from_global(restored.state)
            self.tally = Tally.from_json(restored.notes["tally"])
            self.best = restored.notes.get(BEST)
            logger.info("Resuming %s from step %d.", self.claim.run.path, self.step)
            if not restored.exact:
                logger.warning(
                    "the resume is not exact: older checkpoints do not keep the recurrence memory, so every "
                    "row of the batch starts with an empty one."
                )
        else:
            self.state = self.trainer.init_state(
                self.job.initial_params() if self.job.initial_params else None
            )
        if hosts.is_first_host():
            self._open_logs(restored, trackers)
        self.observer.started(self.step, self.config.steps, self.job.tokens_per_step)
        if not restored:
            heldout = self._evaluate()
            self._log({"step": 0, "loss": self.evaluation.get("loss"), "tokens": 0, **heldout})
            if self.best and self.config.steps:
                self._save()

    def _open_logs(self, restored: Restored | None, trackers: Mapping[str, type[Tracker]]) -> None:
        run = self.claim.run
        first_new_line, notes = (self.step + 1, restored.notes) if restored else (0, {})
        start = self._start_line(restored) | ({TRACKER_ID: tracker_id(run.path)} if trackers else {})
        self.logs = self.stack.enter_context(Logs(run.path, first_new_line, start, notes.get(UNLOGGED, [])))
        for name, tracker in trackers.items():
            tracked = TrackedRun(start[TRACKER_ID], run.path.name, run.kind, dotted(self.claim.config))
            self.stack.enter_context(Reporter(name, tracker, tracked, self.logs.lines))

    def finish(self, watchdog: Watchdog) -> dict[str, Any]:
        """Metrics are read a step late, so that the devices have work while the host reads them."""
        unread: StepMetrics | None = None
        batches = iter(self.batches)
        for step in range(self.step, self.config.steps):
            asked = time.perf_counter()
            batch = next(batches)
            self.speed.waited += time.perf_counter() - asked
            self._switch_profiler(step)
            with self._compiling(batch):
                self.state, metrics = self.trainer.step(self.state, batch, step, self._requests())
            if step == self.first_step:
                self.speed.restart()
                watchdog.training_has_begun()
            if unread is not None:
                self._read(unread)
            unread = metrics
            if any(self.agreed) or self._evaluates(step + 1) or self._keeps(step + 1):
                self._read(metrics)
                unread = None
                self._save_or_stop()
        if self.config.steps == 0:
            self._save()
        self.saver.wait()
        return self.best or {"step": self.step, **self.evaluation}

    @contextlib.contextmanager
    def _compiling(self, batch: Batch) -> Iterator[None]:
        """The step compiles for each new shape of a batch. That time is left out of the speed."""
        if (shapes := tuple(leaf.shape for leaf in jax.tree.leaves(batch))) in self.compiled_shapes:
            yield
            return
        self.compiled_shapes.add(shapes)
        self.observer.compiling()
        with self.speed.paused():
            yield

    def _evaluates(self, step: int) -> bool:
        return step == self.config.steps or _is_multiple(step, self.config.eval_every)

    def _keeps(self, step: int) -> bool:
        return step == self.config.steps or _is_multiple(step, self.config.checkpoint_every)

    def _requests(self) -> Requests:
        minutes = (time.monotonic() - self.saved_at) / 60
        # During a streak of skipped steps, a rolling checkpoint would only push out one from before it.
        due = 0 < self.config.rolling_minutes <= minutes and not self.tally.skipped_streak
        return Requests(save=due, stop=self.stop.received)

    def _read(self, unread: StepMetrics) -> None:
        metrics = self.trainer.fetch(unread)
        self.step += 1
        self.speed.steps += 1
        self.tally.add(metrics)
        self.agreed = Requests(*(bool(a or b) for a, b in zip(self.agreed, metrics.requests, strict=True)))
        self.saver.check()
        self.claim.check()
        coefficients = self.trainer.task.loss_coefficients
        means = self.tally.means(coefficients)
        losses = {name: means.get(name) for name in coefficients}
        self.observer.stepped(self.step, losses, self.speed.read()[0] * self.job.tokens_per_step)
        diverged = self.tally.skipped_streak >= self.config.max_skipped_streak
        if not metrics.finite:
            logger.warning("step %d was skipped: its loss or gradient is not finite.", self.step)
        if diverged or self._evaluates(self.step) or _is_multiple(self.step, self.config.log_every):
            self._log_interval(means, evaluate=self._evaluates(self.step) and not diverged)
        if diverged:
            self.saver.wait()
            raise Diverged(
                f"{self.tally.skipped_streak} steps in a row, up to step {self.step}, had a loss or gradient "
                "that is not finite. The checkpoints are intact. Start a run with a lower "
                "optimizer.learning_rate, or raise train.max_skipped_streak to go on."
            )

    def _log_interval(self, means: Mapping[str, float | None], evaluate: bool) -> None:
        steps_per_second, wait_share = self.speed.read()
        line = {
            "step": self.step,
            **means,
            "learning_rate": self.trainer.rate(self.step - 1),
            "gradient_norm": self.tally.gradient_norm.mean,
            "tokens": self.step * self.job.tokens_per_step,
            "tokens_per_second": steps_per_second * self.job.tokens_per_step,
            "skipped_steps": self.tally.skipped_steps,
            "skipped_streak": self.tally.skipped_streak,
            "batch_wait_share": wait_share,
        }
        placement = self.trainer.placement
        if self.job.flops_per_step and (peak := peak_flops(placement.device_kind)):
            line["utilization"] = steps_per_second * self.job.flops_per_step / (peak * placement.device_count)
        self._log(line | self._evaluate() if evaluate else line)
        self.tally.start_interval()
        self.speed.restart()

    def _evaluate(self) -> dict[str, Any]:
        params = self.trainer.global_params(self.state)
        scores = self.job.evaluate(self.step, params)
        self.evaluation = finite_or_none({name: _plain(score) for name, score in scores.items()})
        key = self.job.best_by
        leads = key and _merit(self.evaluation, key) >= _merit(self.best or {}, key)
        if leads and self.job.can_win(self.step, self.evaluation):
            self.best = {"step": self.step, **self.evaluation}
            hosts.on_first_host(self.job.on_best)
        # Tables, such as scores by class, are kept for the best checkpoint alone.
        return {f"heldout_{name}": score for name, score in without_tables(self.evaluation).items()}

    def _log(self, line: dict[str, Any]) -> None:
        if not self.logs:  # only the first host has them, and an observer
            return
        self.logs.write(line)
        self.observer.logged(line)
        for fault, sentence in self.job.diagnose(self.logs.lines, self.config.steps).items():
            if fault not in self.warned:
                self.warned.add(fault)
                logger.warning("%s", sentence)

    def _save_or_stop(self) -> None:
        agreed, self.agreed = self.agreed, Requests()
        if any(agreed) or self._keeps(self.step) or (self.best and self.best["step"] == self.step):
            self._save()
        if agreed.stop and self.step < self.config.steps:
            self.saver.wait()
            raise StoppedBySignal(
                f"a signal arrived, and step {self.step} was saved. The same command resumes the run."
            )

    def _save(self) -> None:
        state = self.trainer.to_global(self.state)
        notes: dict[str, Any] = {"tally": self.tally.to_json()} | ({BEST: self.best} if self.best else {})
        if self.frozen:
            notes[FROZEN] = self.frozen
        if self.logs and (unlogged := self.logs.unlogged()):  # the first host's notes are the ones stored
            notes[UNLOGGED] = unlogged
        if self.step == self.config.steps:
            state, notes = state._replace(carry=()), notes | {"evaluation": self.evaluation}
        self.saver.save(self.step, state, notes, kept=self._keeps(self.step))
        self.saved_at = time.monotonic()

    def _switch_profiler(self, step: int) -> None:
        execution = self.trainer.placement.execution
        if not execution.profile_steps or not hosts.is_first_host():
            return
        if step == self.first_step + execution.profile_start:
            jax.block_until_ready(self.state)
            self.profile.enter_context(jax.profiler.trace(str(self.claim.run.path / TENSORBOARD)))
        elif step == self.first_step + execution.profile_start + execution.profile_steps:
            jax.block_until_ready(self.state)
            self.profile.close()

    def _start_line(self, restored: Restored | None) -> dict[str, Any]:
        placement = self.trainer.placement
        return {
            "step": self.step,
            "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "exact": restored is None or restored.exact,
            "processes": jax.process_count(),
            "devices": placement.device_count,
            "device_kind": placement.device_kind,
            "jax": jax.__version__,
            "changed": {
                key: now for key, (_, now) in changed_keys(self.claim.run, self.claim.config).items()
            },
        }


def _is_multiple(step: int, interval: int) -> bool:
    return interval > 0 and step % interval == 0


def _merit(scores: Mapping[str, Any], key: str) -> float:
    if (score := scores.get(key)) is None:
        return -math.inf
    return -score if key == "loss" else score


def _plain(number: Any) -> Any:
    return number.item() if hasattr(number, "item") else number
