"""Scores a finished run's model on the data's test set, which took no part in choosing it."""

import dataclasses
import logging
from typing import Any

from structxl_jax.config.schema import TaskSetup
from structxl_jax.data.labelled import splits
from structxl_jax.data.labelled.beir import is_judgments
from structxl_jax.data.labelled.seen import SeenExamples, without_seen
from structxl_jax.errors import InputError
from structxl_jax.files.paths import open_path, write_json, writing
from structxl_jax.inference.configs import tuned_config
from structxl_jax.inference.predictor import Predictor
from structxl_jax.interop.load import load_model
from structxl_jax.interop.runs import TEST_SCORES, stored_test
from structxl_jax.jobs.evaluations.task import scores_on
from structxl_jax.tasks.sets import TrainingSets, Variants, read_split
from structxl_jax.training.devices import hosts
from structxl_jax.training.runs.logs import finite_or_none, without_tables
from structxl_jax.training.runs.stored_config import FORMAT_VERSION

logger = logging.getLogger(__name__)


def score_test_set(sets: TrainingSets, setup: TaskSetup, workdir: str) -> dict[str, Any]:
    """Empty where there is no labelled test set. The run keeps the scores, so they are computed once."""
    try:
        return _score_once(sets, setup, workdir)
    except InputError as error:  # many have no labels
        logger.info("The test set is not scored; the run itself is complete. %s", error)
        return {}


def _score_once(sets: TrainingSets, setup: TaskSetup, workdir: str) -> dict[str, Any]:
    if not (test := _read_test_set(sets)):
        return {}
    file, fingerprints = (
        open_path(workdir) / TEST_SCORES,
        [examples.fingerprint for examples in test.values()],
    )
    if (stored := hosts.on_first_host(lambda: stored_test(file.parent))).get("data") != fingerprints:
        stored = {"format_version": FORMAT_VERSION, "data": fingerprints}
        stored |= _scored(test, sets, setup, workdir)

        def keep() -> None:
            with writing(file):
                write_json(file, stored)

        hosts.on_first_host(keep)
    return {splits.TEST_PREFIX + name: value for name, value in stored["scores"].items()}


def _read_test_set(sets: TrainingSets) -> Variants:
    task, path = sets.task, sets.read.path
    if not (found := splits.find_split(path, "test", task.benchmark)):
        return {}
    if any(map(is_judgments, found.values())):
        raise InputError("Its queries are for the whole corpus: use `structxl evaluate --config retrieve`.")
    test = read_split(path, "test", task.column_finder(sets.read.data), labelled=True)
    for examples in test.values():
        task.targets(examples.rows)
        if task.needs_label and len({str(example.label) for example in examples.rows}) == 1:
            raise InputError(f"All of {examples.name} has one label, so the real labels seem to be withheld.")
    return test


def _scored(test: Variants, sets: TrainingSets, setup: TaskSetup, workdir: str) -> dict[str, Any]:
    model, task = load_model(workdir), sets.task
    seen = SeenExamples.from_bytes(model.example_hashes) if model.example_hashes else sets.seen_examples
    unseen = {
        variant: without_seen(
            examples,
            seen.trained_on(examples.rows, task) | seen.picked_by(examples.rows, task),
            task.benchmark,
            setup.data.keep_seen,
            seen_in="training or the dev set",
        )
        for variant, examples in test.items()
    }
    scores: dict[str, Any] = {}
    if all(examples.examples.rows for examples in unseen.values()):
        config = tuned_config(model, {"train.dtype": setup.train.dtype})
        scores = scores_on(
            Predictor.of(model, dataclasses.replace(config, execution=setup.execution)), unseen
        )
    return {
        "step": model.history.step if scores and model.history else None,
        "scores": finite_or_none(without_tables(scores)),
    }
