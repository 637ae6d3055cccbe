"""What the page shows of a fine-tuning run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from structxl_jax.config.keys import nest
from structxl_jax.config.schema import FinetuneConfig
from structxl_jax.data.labelled.examples import Head
from structxl_jax.interop.runs import HEAD_FACT, stored_test
from structxl_jax.jobs.finetuning.suspects import Suspect, read_suspects
from structxl_jax.jobs.finetuning.verdict import FAILED, verdict_on
from structxl_jax.jobs.reports.charts import draw_calibration
from structxl_jax.jobs.reports.records import RunRecord
from structxl_jax.jobs.reports.tables import CONFUSION, THRESHOLDS, label_tables, worst_first
from structxl_jax.tasks.base import FinetuningTask
from structxl_jax.tasks.registry import task_for
from structxl_jax.training import upgrade

_MOST_DRAWN_CLASSES, _MOST_SUSPECTS = 30, 20


class Confusion(NamedTuple):
    labels: list[str]
    counts: list[list[int]]  # a row for each label, with a last column for the classes that are not drawn
    classes: int


class Tuned(NamedTuple):
    run: RunRecord
    name: str  # of the task's first score
    scores: dict[str, Any]  # of the best step, with their interval and baselines
    others: list[str]  # the names of its other scores
    test: dict[str, Any]
    tables: dict[str, list[list[str]]]
    thresholds: list[list[str]]
    confusion: Confusion | None
    calibration: str  # a picture
    shown_suspects: list[Suspect]

    @classmethod
    def of(cls, run: RunRecord, colour: str, shows_texts: bool) -> "Tuned":
        task, best, test = _task_of(run), run.best, stored_test(run.path)
        tables = label_tables(best)
        tables.pop(CONFUSION, None)
        return cls(
            run,
            task.score_names[0],
            best | verdict_on(run.path, _config_of(run), task, best) if best else {},
            [name for name in task.score_names[1:] if name in best],
            test.get("scores", {}) if best and test.get("step") == best.get("step") else {},
            {heading: rows for heading, rows in tables.items() if heading != THRESHOLDS},
            tables.get(THRESHOLDS, []),
            _confusion(best) if "confusion" in best else None,
            draw_calibration(best["by_confidence"], colour) if "by_confidence" in best else "",
            (read_suspects(run.path) or [])[:_MOST_SUSPECTS] if shows_texts else [],
        )


def failures_of(run: RunRecord) -> list[str]:
    """A run that is still training has not failed yet."""
    has_ended = run.is_tuned and run.last["step"] == run.config["train.steps"]
    return [FAILED.format(why)] if has_ended and (why := _task_of(run).failure(run.best)) else []


def _config_of(run: RunRecord) -> FinetuneConfig:
    stored = nest({key: value for key, value in run.config.items() if not key.startswith("--")})
    return upgrade.config(FinetuneConfig, stored)


def _task_of(run: RunRecord) -> FinetuningTask:
    return task_for(_config_of(run).task, Head.from_json(run.facts[HEAD_FACT]))


def _confusion(scores: Mapping[str, Any]) -> Confusion:
    labels, rows = worst_first(scores["by_label"])[:_MOST_DRAWN_CLASSES], []
    for label in labels:
        counts = scores["confusion"].get(label, {})
        drawn = [counts.get(predicted, 0) for predicted in labels]
        rows.append([*drawn, sum(counts.values()) - sum(drawn)])
    return Confusion(labels, rows, len(scores["by_label"]))
