"""What a fine-tuning run's best scores are worth: their interval, the frozen encoder's, and any failure."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from etils import epath

from structxl_jax.config.schema import FinetuneConfig
from structxl_jax.jobs.evaluations.statistics import correlation_interval, share_interval
from structxl_jax.jobs.finetuning.suspects import read_suspects
from structxl_jax.tasks.base import FinetuningTask
from structxl_jax.tasks.data_defaults import is_small_dev_set
from structxl_jax.training.runs.logs import METRICS, read_lines

Scores = Mapping[str, Any]

FAILED = (
    "training failed: {} Check that the labels belong to the texts. Then try more examples, a stronger "
    "--init or another optimizer.learning_rate, in a new --workdir."
)


def verdict_on(run: epath.Path, config: FinetuneConfig, task: FinetuningTask, best: Scores) -> dict[str, Any]:
    name, lines, verdict = task.score_names[0], read_lines(run / METRICS), dict[str, Any]()
    if best.get(name) is not None and name in _INTERVALS and (interval := _INTERVALS[name](best, name)):
        verdict[f"{name}_interval"] = interval
    if task.fits_head and lines and lines[0]["step"] == 0:
        verdict["frozen_accuracy"] = lines[0].get("heldout_accuracy")
    if (suspects := read_suspects(run)) is not None:
        verdict["suspects"] = len(suspects)
    if is_small_dev_set(config, best):
        verdict["small_dev_set"] = True
    return verdict | {"failed": bool(task.failure(best))}


def _of_items(scores: Scores, name: str) -> list[float]:
    """F1 over entities or labels is 2J / (1 + J), where J is the right ones' share of all that occur."""
    if not (scores.get("recall") and "by_label" in scores):
        return []
    right = scores["recall"] / 100 * sum(figures["examples"] for figures in scores["by_label"].values())
    share = scores[name] / (200 - scores[name])
    return [200 * end / (100 + end) for end in share_interval(share, math.ceil(right / share - 1e-6))]


_INTERVALS: dict[str, Callable[[Scores, str], list[float]]] = {
    "accuracy": lambda scores, name: share_interval(scores[name] / 100, scores["examples"]),
    "f1": _of_items,
    "micro_f1": _of_items,
    "pearson": lambda scores, name: correlation_interval(scores[name] / 100, scores["examples"]),
}
