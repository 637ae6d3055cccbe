"""Scores a finished run's model on the data's test set, which has picked nothing."""

import dataclasses
import logging
from typing import Any

from structxl_jax.config.schema import TaskSetup
from structxl_jax.data.labelled import splits
from structxl_jax.data.labelled.beir import is_judgments
from structxl_jax.data.labelled.row_hashes import SeenRows, without_seen
from structxl_jax.errors import InputError
from structxl_jax.files.paths import open_path, write_json, writing
from structxl_jax.inference.configs import tuned_config
from structxl_jax.inference.tuned_model import TunedModel
from structxl_jax.interop.load import load_model
from structxl_jax.interop.runs import TEST_SCORES, stored_test
from structxl_jax.tasks.sets import TrainingSets, Variants, read_split
from structxl_jax.training.devices import hosts
from structxl_jax.training.runs.logs import finite_or_none
from structxl_jax.training.runs.stored_config import FORMAT_VERSION

logger = logging.getLogger(__name__)


def score_test_set(sets: TrainingSets, setup: TaskSetup, workdir: str) -> dict[str, Any]:
    """Empty where there is no labelled test set. The run keeps the scores, and does not take them again."""
    try:
        return _score_once(sets, setup, workdir)
    except InputError as error:  # many have no labels
        logger.info("The test set is not scored, which does the run no harm. %s", error)
        return {}


def _score_once(sets: TrainingSets, setup: TaskSetup, workdir: str) -> dict[str, Any]:
    if not (test := _read_test_set(sets)):
        return {}
    file, fingerprints = open_path(workdir) / TEST_SCORES, [own.fingerprint for own in test.values()]
    if (stored := hosts.on_first_host(lambda: stored_test(file.parent))).get("data") != fingerprints:
        stored = {"format_version": FORMAT_VERSION, "data": fingerprints}
        stored |= _scored(test, sets, setup, workdir)

        def keep() -> None:
            with writing(file):
                write_json(file, stored)

        hosts.on_first_host(keep)
    return {splits.TEST_PREFIX + name: value for name, value in stored["scores"].items()}


def _read_test_set(sets: TrainingSets) -> Variants:
    kind, path = sets.kind, sets.read.path
    if not (found := splits.find_split(path, "test", kind.benchmark)):
        return {}
    if any(map(is_judgments, found.values())):
        raise InputError("Its queries are for the whole corpus: use `structxl evaluate --config retrieve`.")
    test = read_split(path, "test", kind.column_finder(sets.read.data), labelled=True)
    for examples in test.values():
        kind.targets(examples.rows)
        if kind.needs_label and len({str(row.label) for row in examples.rows}) == 1:
            raise InputError(f"Every example of {examples.name} has the same label, as if it were a filler.")
    return test


def _scored(test: Variants, sets: TrainingSets, setup: TaskSetup, workdir: str) -> dict[str, Any]:
    model, kind = load_model(workdir), sets.kind
    seen = SeenRows.from_bytes(model.trained_rows) if model.trained_rows else sets.seen_rows
    unseen = {
        variant: without_seen(
            own,
            seen.trained_on(own.rows, kind) | seen.picked_by(own.rows, kind),
            kind.benchmark,
            setup.data.keep_seen,
            seen_in="training or the dev set",
        )
        for variant, own in test.items()
    }
    scores: dict[str, Any] = {}
    if all(own.examples.rows for own in unseen.values()):
        config = tuned_config(model, {"train.dtype": setup.train.dtype})
        tuned = TunedModel(model, dataclasses.replace(config, execution=setup.execution))
        scores = tuned.score(unseen)
    figures = {name: own for name, own in scores.items() if name != "step" and not isinstance(own, dict)}
    return {"step": scores.get("step"), "scores": finite_or_none(figures)}
