"""Which keys each kind of task and each command reads. One that the user gives in vain is refused.

A key that no table lists is taken to be read everywhere.
"""

from collections.abc import Iterator
from typing import Any

from structxl_jax.config.keys import Values, require
from structxl_jax.config.resolve import ConfigSource
from structxl_jax.config.schema import FinetuneConfig, TaskSetup
from structxl_jax.config.unused_keys import TRAINING_KEYS, optimizer_uses, refuse_unused
from structxl_jax.tasks.finetuning import SequenceTask
from structxl_jax.tasks.kinds.classes import Classes, OneOfSeveral
from structxl_jax.tasks.kinds.embedding import Embedding
from structxl_jax.tasks.kinds.kind import Kind
from structxl_jax.tasks.kinds.labels import Labels
from structxl_jax.tasks.kinds.rank import Rank
from structxl_jax.tasks.kinds.span import Span
from structxl_jax.tasks.kinds.tags import Tags

Use = tuple[str, bool, str]

# Keys, the kinds that read them, and those kinds in a user's words.
_KEYS_OF_KINDS: list[tuple[str, Any, str]] = [
    ("task.threshold data.label_separator", Labels, "several labels an example (task.target=labels)"),
    ("task.top", OneOfSeveral | Labels, "classes, labels and options"),
    ("task.scale task.negatives task.train_dense", Embedding, "--config embed"),
    ("task.span_head task.max_answer_tokens task.beam data.stride data.question_length", Span, "squad"),
    ("data.tag_scheme data.span_* data.split_words", Tags, "--config tag"),
    ("data.label_names", Classes | Labels | Tags | Embedding | Rank, "numbered labels and tags"),
]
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
    source: ConfigSource[Any], setup: TaskSetup, kind: Kind, makes_dev_set: bool
) -> None:
    given, task = source.meant_to_apply, setup.task
    has_threshold = bool(kind.threshold_key)
    is_asked_to_fit = given.get("task.fit_threshold", False)
    uses = [
        *_uses_of(kind),
        *optimizer_uses(setup.optimizer),
        ("task.fit_threshold task.threshold_slack", has_threshold, "task.target=labels and squad:v2.0"),
        ("task.threshold task.no_answer_threshold", not is_asked_to_fit, "task.fit_threshold=false"),
        ("task.beam", task.span_head != "independent", "task.span_head=conditional"),
        ("task.threshold_slack", task.fit_threshold, "task.fit_threshold=true"),
        ("train.epochs sweep.epochs", not setup.train.steps, "runs with no train.steps"),
        *((axis, key not in source.overrides, f"sweeps with no {key}") for axis, key in _AXES.items()),
        ("data.dev_share", makes_dev_set, "data that comes with no dev set"),
        ("data.split", False, "evaluate and predict; --dev names the dev set"),
        ("execution.fit", False, "pretraining"),
    ]
    refuse_unused(given, uses)
    _require_target(given, kind)


def refuse_unused_in_applying(given: Values, kind: Kind, config: FinetuneConfig, scoring: bool) -> None:
    """With a fine-tuned head, in `evaluate` or in `predict`."""
    uses = [
        *_uses_of(kind),
        (TRAINING_KEYS, False, "training"),
        ("task.beam", config.conditional_end, "XLNet's span head"),
        ("task.top", not scoring, "predict"),
        ("data.skip_bad_records data.keep_seen data.span_*", scoring, "labelled data, not for predict"),
    ]
    refuse_unused(given, uses)
    _require_target(given, kind)


def refuse_unused_in_scoring(given: Values, kind: Kind, runs_model: bool = True) -> None:
    """Of a model's vectors, or of a file of predictions."""
    uses = [
        *_uses_of(kind),
        (TRAINING_KEYS, False, "training"),
        ("task.top", False, "predict"),
        (_MODEL_KEYS, runs_model, "running a model, and --predictions runs none"),
        ("train.batch_size", False, "training and fine-tuned heads"),
    ]
    refuse_unused(given, uses)
    _require_target(given, kind)


def _uses_of(kind: Kind) -> Iterator[Use]:
    for keys, kinds, purpose in _KEYS_OF_KINDS:
        yield keys, isinstance(kind, kinds), purpose
    yield "task.no_answer_threshold", kind.benchmark.unanswerable, "squad:v2.0"
    yield "data.long_text", issubclass(kind.task, SequenceTask), "classes, numbers, labels, options and rank"
    yield "data.query_id_column", bool(kind.usual_query_ids), "queries with candidates"


def _require_target(given: Values, kind: Kind) -> None:
    target, benchmark = given.get("task.target", "auto"), kind.benchmark
    by_target = {"classes": Classes.name, "number": "regression", **benchmark.other_kinds}
    require(
        target == "auto" or isinstance(kind, Embedding) or by_target.get(target) == kind.name,
        f"task.target is {target}, but this task or model is one of {kind.name}. Leave it out.",
    )
