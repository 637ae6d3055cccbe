"""The part of a set that a model was not trained on, which is the part to score."""

import logging
from pathlib import PurePath

from structxl_jax.config.schema import FinetuneConfig
from structxl_jax.data.labelled.examples import Examples, Head
from structxl_jax.data.labelled.seen import KEEP_SEEN, SeenExamples, Unseen, without_seen
from structxl_jax.errors import InputError
from structxl_jax.inference.configs import fitted_thresholds
from structxl_jax.interop.model import History, LoadedModel
from structxl_jax.tasks.base import FinetuningTask
from structxl_jax.tasks.registry import task_for
from structxl_jax.training import upgrade

logger = logging.getLogger(__name__)

NO_HASHES = "%s keeps no hashes of its training examples, so any that recur here cannot be left out."


def seen_examples(model: LoadedModel, examples: Examples) -> SeenExamples | None:
    """None if an older fine-tuned model keeps no hashes, and these are not exactly its examples."""
    history = model.history
    if model.example_hashes is not None or not (history and history.head):
        return SeenExamples.from_bytes(model.example_hashes or b"")
    trained = upgrade.config(FinetuneConfig, history.config)
    task = task_for(trained.task, Head.from_json(history.head))
    return upgrade.seen_examples(
        history.config, [data["fingerprint"] for data in history.data], task, examples
    )


def unseen_part(
    examples: Examples, task: FinetuningTask, model: LoadedModel, keep_seen: bool | None, asks_for_dev: bool
) -> Unseen:
    """`keep_seen` is by default as the model was trained."""
    history = model.history
    if keep_seen is None:
        keep_seen = bool(history and history.config["data"].get("keep_seen"))
    if (seen := seen_examples(model, examples)) is None:
        if history and not keep_seen and _may_be_its_training_set(examples, history, asks_for_dev):
            raise InputError(
                f"{model.name} keeps no hashes of its training examples, and {examples.name} is not what it "
                f"was trained on, so it cannot tell which are new. Give that file as it was, or the new "
                f"examples under another name and with no data.split; or pass {KEEP_SEEN} to score all."
            )
        logger.warning(NO_HASHES, model.name)
        return Unseen(examples, {})
    unseen = without_seen(examples, seen.trained_on(examples.rows, task), task.benchmark, keep_seen)
    if not unseen.examples.rows:
        raise InputError(
            f"{model.name} was trained on every example of {examples.name}, so a score on them says nothing. "
            f"Give other examples, or pass {KEEP_SEEN}."
        )
    if picking := seen.picked_by(unseen.examples.rows, task).sum():
        picked = "checkpoint and threshold" if fitted_thresholds(model) else "checkpoint"
        logger.info(
            "The dev set, which may have picked the model's %s, had %s of the %s scored examples.",
            *(picked, f"{picking:,}", f"{len(unseen.examples.rows):,}"),
        )
    return unseen


def _may_be_its_training_set(examples: Examples, history: History, asks_for_dev: bool) -> bool:
    made_dev_set = len(history.data) == 1
    return (asks_for_dev and made_dev_set) or PurePath(examples.name).name == history.data[0]["name"]
