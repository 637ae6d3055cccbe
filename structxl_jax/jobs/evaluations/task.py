"""`evaluate` on a task: of a model, or of a file of predictions, whoever made it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from structxl_jax.config.keys import assemble, checked_values
from structxl_jax.config.schema import FinetuneConfig, TaskSetup
from structxl_jax.data.labelled import splits
from structxl_jax.data.labelled.beir import Collection, is_judgments
from structxl_jax.data.labelled.examples import Example, Examples
from structxl_jax.data.labelled.reader import read_examples
from structxl_jax.errors import InputError
from structxl_jax.inference import search
from structxl_jax.inference.configs import tuned_config
from structxl_jax.inference.text_encoder import TextEncoder
from structxl_jax.inference.tuned_model import TunedModel
from structxl_jax.inference.unseen import unseen_part
from structxl_jax.interop.load import load_model
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.kinds import Kind, kind_for
from structxl_jax.tasks.kinds.embedding import Embedding, Similarity
from structxl_jax.tasks.sets import read_split
from structxl_jax.tasks.used_keys import refuse_unused_in_scoring
from structxl_jax.training.devices.placement import Placement


def score_file(predictions_file: str, data: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    config = assemble(TaskSetup, checked_values(FinetuneConfig, settings))
    kind = kind_for(config.task)
    scored: Examples | Collection
    if isinstance(kind, Embedding):
        kind, scored = _vector_set(data, config, settings)
    else:
        scored, *_ = read_split(
            data, config.data.split, kind.column_finder(config.data), labelled=True
        ).values()
        kind = kind_for(config.task, kind.head_for(scored, config.task.target, training=False))
    refuse_unused_in_scoring(settings, kind, runs_model=False)
    if isinstance(scored, Collection):
        return search.score_run(predictions_file, scored)
    return dataclasses.replace(kind, data=config.data).score_file(predictions_file, scored)


def task_scorer(data: str, settings: Mapping[str, Any]) -> Callable[[str], dict[str, Any]]:
    """What can be refused is refused before a model is loaded."""
    config = assemble(TaskSetup, checked_values(FinetuneConfig, settings))
    if isinstance(kind_for(config.task), Embedding):
        return _vector_scorer(data, config, settings)

    def scores_of(name: str) -> dict[str, Any]:
        model = load_model(name)
        tuned = TunedModel(model, tuned_config(model, settings, scoring=True))
        return tuned.evaluate(data, _asks_for_dev(settings))

    return scores_of


def _asks_for_dev(settings: Mapping[str, Any]) -> bool:
    return settings.get("data.split") == "dev"


def _vector_set(
    data: str, config: TaskSetup, settings: Mapping[str, Any]
) -> tuple[Kind, Examples | Collection]:
    """The set that is scored, and the kind that its labels call for."""
    kind, split = kind_for(config.task), config.data.split
    if "data.split" not in settings:
        found = splits.find_split(data, "test", kind.benchmark).get("", "")
        split = "test" if is_judgments(found) else split  # BEIR's published scores are for it
    (name,) = splits.require_split(data, split, kind.benchmark).values()
    if is_judgments(name):
        if kind.needs_label:
            raise InputError(f"{name} judges a search, and holds no scored pairs. Use --config retrieve.")
        return kind, Collection(name, config.data.encoding)
    examples = read_examples(name, kind.column_finder(config.data), labelled=True)
    kind = kind_for(config.task, kind.head_for(examples, config.task.target, training=False))
    kind.targets(examples.rows)
    return kind, examples


def _vector_scorer(
    data: str, config: TaskSetup, settings: Mapping[str, Any]
) -> Callable[[str], dict[str, Any]]:
    """Any model has vectors, whatever head it has."""
    kind, scored = _vector_set(data, config, settings)
    refuse_unused_in_scoring(settings, kind)
    if isinstance(scored, Collection):
        rows = [Example(scored.name, key, (scored.queries[key],)) for key in scored.grades]
        examples = Examples(scored.name, rows, ("query",), "")
    else:
        examples = scored

    def scores_of(model_name: str) -> dict[str, Any]:
        model, placement = load_model(model_name), Placement(config.execution)
        encoder = TextEncoder(model, settings.get("data.length") or None, None, config.train.dtype, placement)
        embedder, step = model.embedder or Embedder(), {"step": model.history.step if model.history else 0}
        unseen, counts = unseen_part(
            examples, kind, model, settings.get("data.keep_seen"), _asks_for_dev(settings)
        )
        if isinstance(kind, Similarity):
            return step | search.score_similarity(encoder, embedder, kind, unseen) | counts
        if isinstance(scored, Collection):
            asked = search.SearchSet.of_folder(scored, [str(row.id) for row in unseen.rows])
        else:
            asked = search.SearchSet.of_table(unseen)
        return step | search.score_search(encoder, embedder, asked) | counts

    return scores_of
