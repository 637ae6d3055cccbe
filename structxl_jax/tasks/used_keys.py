"""Refuses a config key that the user gives and that this task or command would not read.

Each task lists its keys in `config_keys`. A key that is listed nowhere is read everywhere.
"""

from collections.abc import Iterator
from typing import Any

from structxl_jax.config.keys import Values, require
from structxl_jax.config.resolve import ConfigSource
from structxl_jax.config.schema import TaskSetup
from structxl_jax.config.unused_keys import TRAINING_KEYS, optimizer_uses, refuse_unused
from structxl_jax.tasks.base import FinetuningTask
from structxl_jax.tasks.data_defaults import FEW_EXAMPLES
from structxl_jax.tasks.registry import TASKS

_AXES = {
    "sweep.batch_sizes": "train.batch_size",
    "sweep.learning_rates": "optimizer.learning_rate",
    "sweep.epochs": "train.epochs",
    "sweep.dropouts": "model.dropout",
}
_MODEL_KEYS = (
    "train.* execution.* task.threshold task.no_answer_threshold task.max_answer_tokens task.beam "
    "data.length data.long_text data.stride data.question_length data.split_words"
)


def refuse_unused_in_training(
    source: ConfigSource[Any],
    setup: TaskSetup,
    task: FinetuningTask,
    makes_dev_set: bool,
    has_folds: bool = False,
) -> None:
    given, config = source.meant_to_apply, setup.task
    has_threshold = bool(task.threshold_key)
    is_asked_to_fit = given.get("task.fit_threshold", False)
    uses = [
        *_task_uses(task),
        *optimizer_uses(setup.optimizer),
        ("task.fit_threshold task.threshold_slack", has_threshold, "task.target=labels and squad:v2.0"),
        ("task.threshold task.no_answer_threshold", not is_asked_to_fit, "task.fit_threshold=false"),
        ("task.beam", config.span_head != "independent", "task.span_head=conditional"),
        ("task.threshold_slack", config.fit_threshold, "task.fit_threshold=true"),
        ("train.epochs sweep.epochs", not setup.train.steps, "runs with no train.steps"),
        *((axis, key not in source.overrides, f"sweeps with no {key}") for axis, key in _AXES.items()),
        ("data.dev_share", makes_dev_set, "data that comes with no dev set, and is not cross-validated"),
        (
            "data.folds",
            has_folds or not setup.data.folds,
            f"sets of up to {FEW_EXAMPLES:,} examples that come with no dev set",
        ),
        ("data.split", False, "evaluate and predict; --dev names the dev set"),
        ("execution.fit", False, "pretraining"),
    ]
    refuse_unused(given, uses)
    _require_target(given, task)


def refuse_unused_in_applying(given: Values, task: FinetuningTask, scoring: bool) -> None:
    """With a fine-tuned head, in `evaluate` or in `predict`."""
    uses = [
        *_task_uses(task),
        (TRAINING_KEYS, False, "training"),
        ("task.beam", task.config.span_head != "independent", "XLNet's span head"),
        ("task.top", not scoring, "predict"),
        ("data.skip_bad_records data.keep_seen data.span_*", scoring, "labelled data, not for predict"),
    ]
    refuse_unused(given, uses)
    _require_target(given, task)


def refuse_unused_in_scoring(given: Values, task: FinetuningTask, runs_model: bool = True) -> None:
    """Of a model's vectors, or of a file of predictions."""
    uses = [
        *_task_uses(task),
        (TRAINING_KEYS, False, "training"),
        ("task.top", False, "predict"),
        ("task.abstain_below", False, "running a classifier"),
        (_MODEL_KEYS, runs_model, "running a model, and --predictions runs none"),
        ("train.batch_size", False, "training and fine-tuned heads"),
    ]
    refuse_unused(given, uses)
    _require_target(given, task)


def _task_uses(task: FinetuningTask) -> Iterator[tuple[str, bool, str]]:
    titles: dict[str, dict[str, None]] = {}
    for other in TASKS.values():
        for key in other.config_keys.split():
            titles.setdefault(key, {})[other.title] = None
    for key, readers in titles.items():
        yield key, key in task.config_keys.split(), ", ".join(readers)
    yield "task.abstain_below", not task.benchmark.labels, "--config classify"
    yield "task.no_answer_threshold", task.benchmark.unanswerable, "squad:v2.0"


def _require_target(given: Values, task: FinetuningTask) -> None:
    target = given.get("task.target", "auto")
    require(
        target in ("auto", *task.config_targets),
        f"task.target is {target}, but this task or model is for {task.title}. Leave it out.",
    )
