"""`evaluate` on a task: of a model, or of a file of predictions, whoever wrote it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from structxl_jax.config.keys import assemble, checked_values
from structxl_jax.config.schema import FinetuneConfig, TaskSetup
from structxl_jax.data.labelled import splits
from structxl_jax.data.labelled.beir import Collection, is_judgments
from structxl_jax.data.labelled.examples import Example, Examples
from structxl_jax.data.labelled.reader import read_examples
from structxl_jax.data.labelled.seen import Unseen
from structxl_jax.errors import InputError
from structxl_jax.inference.configs import tuned_config
from structxl_jax.inference.predictor import Predictor
from structxl_jax.inference.text_encoder import TextEncoder
from structxl_jax.inference.unseen import unseen_part
from structxl_jax.interop.load import load_model
from structxl_jax.interop.model import LoadedModel
from structxl_jax.jobs.evaluations.search import score_methods
from structxl_jax.jobs.evaluations.search_options import SearchOptions
from structxl_jax.retrieval.bm25 import require_language
from structxl_jax.retrieval.reranker import require_depth
from structxl_jax.tasks import search
from structxl_jax.tasks.base import FinetuningTask
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.registry import task_for
from structxl_jax.tasks.sets import fitted_task, read_split
from structxl_jax.tasks.used_keys import refuse_unused_in_scoring
from structxl_jax.training.devices.placement import Placement


def score_file(predictions_file: str, data: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    setup = assemble(TaskSetup, checked_values(FinetuneConfig, settings))
    task = task_for(setup.task, None, setup.data)
    scored: Examples | Collection
    if task.has_head:
        scored, *_ = read_split(
            data, setup.data.split, task.column_finder(setup.data), labelled=True
        ).values()
        task = fitted_task(task, scored, training=False)
    else:
        task, scored = _vector_set(task, data, settings)
    refuse_unused_in_scoring(settings, task, runs_model=False)
    if isinstance(scored, Collection):
        return search.score_hits(predictions_file, scored)
    return task.score_file(predictions_file, scored)


def task_scorer(
    data: str, settings: Mapping[str, Any], options: SearchOptions
) -> Callable[[str], dict[str, Any]]:
    """From a model's name to its scores. What can be refused without a model is refused at once."""
    setup = assemble(TaskSetup, checked_values(FinetuneConfig, settings))
    if not (task := task_for(setup.task, None, setup.data)).has_head:
        return _vector_scorer(task, data, setup, settings, options)
    options.refuse()
    return lambda name: _head_scores(load_model(name), data, settings)


def _head_scores(model: LoadedModel, data: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    predictor = Predictor.of(model, tuned_config(model, settings, scoring=True))
    task, unseen = predictor.task, {}
    for variant, examples in read_split(
        data, task.data.split, task.column_finder(task.data), labelled=True
    ).items():
        named = examples if model.history else task.with_head_names(examples)
        unseen[variant] = unseen_part(named, task, model, task.data.keep_seen, _asks_for_dev(settings))
    return _step_of(model) | scores_on(predictor, unseen)


def scores_on(predictor: Predictor, variants: Mapping[str, Unseen]) -> dict[str, Any]:
    encoded = {name: predictor.encode(unseen.examples) for name, unseen in variants.items()}
    scores = predictor.evaluate(encoded).scores | next(iter(variants.values())).counts
    if key := predictor.task.threshold_key:
        scores[key] = getattr(predictor.task.config, key)
    # Not the loss: a regression's is in other units than it was in training.
    return {name: value for name, value in scores.items() if not name.endswith("loss")}


def _step_of(model: LoadedModel) -> dict[str, Any]:
    return {"step": model.step or 0}


def _asks_for_dev(settings: Mapping[str, Any]) -> bool:
    return settings.get("data.split") == "dev"


def _vector_set(
    task: FinetuningTask, data: str, settings: Mapping[str, Any]
) -> tuple[FinetuningTask, Examples | Collection]:
    """The task that the set's labels call for, and the set: a table, or a BEIR folder."""
    split = task.data.split
    if "data.split" not in settings:
        test = splits.find_split(data, "test", task.benchmark).get("", "")
        split = "test" if is_judgments(test) else split  # BEIR's published scores are for its test sets
    (name,) = splits.require_split(data, split, task.benchmark).values()
    if is_judgments(name):
        if task.needs_label:
            raise InputError(f"{name} judges a search, and holds no scored pairs. Use --config retrieve.")
        return task, Collection(name, task.data.encoding)
    examples = read_examples(name, task.column_finder(task.data), labelled=True)
    task = fitted_task(task, examples, training=False)
    task.targets(examples.rows)
    return task, examples


def _vector_scorer(
    task: FinetuningTask, data: str, setup: TaskSetup, settings: Mapping[str, Any], options: SearchOptions
) -> Callable[[str], dict[str, Any]]:
    """Any model has vectors, whatever head it has."""
    task, scored = _vector_set(task, data, settings)
    refuse_unused_in_scoring(settings, task)
    if task.needs_label:
        options.refuse()
    require_depth(options.rerank_depth, bool(options.rerank))
    require_language(options.language)
    if isinstance(scored, Collection):
        queries = [Example(scored.name, key, (scored.queries[key],)) for key in scored.grades]
        examples = Examples(scored.name, queries, ("query",), "")
    else:
        examples = scored

    def scores_of(name: str) -> dict[str, Any]:
        models = [load_model(each) for each in (name, options.baseline) if each]
        model, unseen, counts = models[0], examples, dict[str, int]()
        for each in models:  # neither may have been trained on a query that compares them
            unseen, more = unseen_part(
                unseen, task, each, settings.get("data.keep_seen"), _asks_for_dev(settings)
            )
            counts = {key: counts.get(key, 0) + more.get(key, 0) for key in counts | more}
        window, dtype, placement = (
            settings.get("data.length") or None,
            setup.train.dtype,
            Placement(setup.execution),
        )
        if task.needs_label:
            scoring = dataclasses.replace(task, embedder=model.embedder or Embedder())
            scores = scoring.score_vectors(TextEncoder(model, window, None, dtype, placement), unseen)
        else:
            asked = (
                search.SearchSet.of_folder(scored, [str(query.id) for query in unseen.rows])
                if isinstance(scored, Collection)
                else search.SearchSet.of_table(unseen)
            )
            scores = score_methods(models, asked, options, window, dtype, placement)
        return _step_of(model) | scores | counts

    return scores_of
