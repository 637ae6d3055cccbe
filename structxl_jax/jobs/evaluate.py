"""`evaluate`, and the registry of what it can score."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from structxl_jax.config.keys import build
from structxl_jax.config.schema import FinetuneConfig, MinimalPairsConfig, PretrainConfig, ProbingConfig
from structxl_jax.config.unused_keys import TRAINING_KEYS, refuse_unused
from structxl_jax.config_files import read_config, read_inference_keys
from structxl_jax.errors import InputError
from structxl_jax.jobs.arguments import (
    Name,
    Overrides,
    Result,
    Table,
    as_examples,
    as_keys,
    as_name,
    as_names,
)
from structxl_jax.jobs.evaluations.search_options import SearchOptions
from structxl_jax.jobs.messages import messages

logger = logging.getLogger(__name__)

Scorer = Callable[[str], Result]  # of a model's name


@messages()
def evaluate(
    config: Name,
    data: Table,
    model: Name | None = None,
    *,
    predictions: Name | None = None,
    every_checkpoint: bool = False,
    baseline: Name | None = None,
    rerank: Name | None = None,
    rerank_depth: int | None = None,
    language: str = "auto",
    overrides: Overrides = None,
) -> Result:
    """Scores a model, or a file of predictions.

    Args:
        config: `heldout`, `probes`, `minimal_pairs`, a task such as `classify`, or a config file.
        data: token stores for the first two, and otherwise what `finetune` takes.
        model: a run, a model's folder or a hub id.
        every_checkpoint: scores each kept checkpoint of the run, and lists them under `checkpoints`.
        baseline: for a search, a second embedder to compare the model with.
        rerank: for a search, a cross-encoder that reads the hybrid's best `rerank_depth` hits.
        language: for a search, that of BM25's stemmer, or `none`.
        overrides: config keys, as `{"data.split": "test"}`.
    """
    config = as_name("config", config)
    evaluation = evaluation_of(config)
    settings = read_inference_keys(evaluation.config, config, as_keys(overrides))
    are_names = isinstance(data, Sequence) and all(isinstance(item, str | os.PathLike) for item in data)
    is_stores = evaluation.config in (PretrainConfig, ProbingConfig)
    names = as_names("data", data) if are_names or is_stores else [as_examples("data", data)]
    if len(names) > 1 and not evaluation.takes_several:
        raise InputError(f"--config {config} scores one data set. Give one --data.")
    if (model is None) == (predictions is None):
        raise InputError("there is one thing to score. Give either model or predictions.")
    options = SearchOptions(
        baseline=None if baseline is None else as_name("baseline", baseline),
        rerank=None if rerank is None else as_name("rerank", rerank),
        rerank_depth=rerank_depth,
        language=language,
    )
    if predictions is not None or evaluation.config is not FinetuneConfig:
        options.refuse()
    if predictions is not None:
        if evaluation.config is not FinetuneConfig or every_checkpoint:
            raise InputError("--predictions goes with a task's --config alone. Give --model instead.")
        from structxl_jax.jobs.evaluations.task import score_file

        return score_file(as_name("predictions", predictions), names[0], settings)
    model, scores_of = as_name("model", model), evaluation.scorer(names, settings, options)

    from structxl_jax.interop.load import kept_checkpoints
    from structxl_jax.training.devices import hosts

    hosts.start_jax()
    scores = [scores_of(name) for name in (kept_checkpoints(model) if every_checkpoint else [model])]
    if "best_f1" in scores[0]:
        logger.info("best_f1 is at best_threshold, which was fitted on this very set.")
    return {"checkpoints": scores} if every_checkpoint else scores[0]


def _heldout_scorer(stores: list[str], settings: Mapping[str, Any], _: SearchOptions) -> Scorer:
    from structxl_jax.data.mixture import open_sources
    from structxl_jax.jobs.evaluations.heldout import evaluate_heldout

    sources = open_sources(stores)
    return lambda model: evaluate_heldout(model, sources, settings)


def _probe_scorer(stores: list[str], settings: Mapping[str, Any], _: SearchOptions) -> Scorer:
    from structxl_jax.data.mixture import open_sources
    from structxl_jax.interop.load import load_model
    from structxl_jax.jobs.evaluations.probes import ProbeSet, probe

    examples = ProbeSet(open_sources(stores)[0].store, build(ProbingConfig, settings).probes)
    return lambda model: probe(load_model(model), examples)


def _minimal_pair_scorer(data: list[str], settings: Mapping[str, Any], _: SearchOptions) -> Scorer:
    from structxl_jax.inference.text_encoder import TextEncoder
    from structxl_jax.interop.load import load_model
    from structxl_jax.jobs.evaluations.minimal_pairs import MinimalPairs
    from structxl_jax.training.devices.placement import Placement

    config = build(MinimalPairsConfig, settings)
    pairs = MinimalPairs.read(data[0], config.minimal_pairs.examples, config.minimal_pairs.encoding)
    refuse_unused(settings, [(TRAINING_KEYS, False, "training")])

    def scores_of(name: str) -> Result:
        model = load_model(name)
        encoder = TextEncoder(model, None, None, "auto", Placement(config.execution))
        return {"step": model.step or 0} | pairs.score(encoder)

    return scores_of


def _task_scorer(data: list[str], settings: Mapping[str, Any], options: SearchOptions) -> Scorer:
    from structxl_jax.jobs.evaluations.task import task_scorer

    return task_scorer(data[0], settings, options)


class Evaluation(NamedTuple):
    config: type
    scorer: Callable[[list[str], Mapping[str, Any], SearchOptions], Scorer]  # of the data and the keys
    takes_several: bool = False  # data sets


# By how a key begins that only this evaluation's configs have. The first that fits is taken.
EVALUATIONS = {
    "task.name": Evaluation(FinetuneConfig, _task_scorer),
    "minimal_pairs.": Evaluation(MinimalPairsConfig, _minimal_pair_scorer),
    "probes.": Evaluation(ProbingConfig, _probe_scorer),
    "": Evaluation(PretrainConfig, _heldout_scorer, takes_several=True),
}


def evaluation_of(config: str) -> Evaluation:
    keys = ["", *read_config(FinetuneConfig, "eval", config, {}).values]
    return next(
        evaluation for sign, evaluation in EVALUATIONS.items() if any(key.startswith(sign) for key in keys)
    )
