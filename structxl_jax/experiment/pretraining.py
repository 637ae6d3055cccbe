"""A pretraining run, put together."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from structxl_jax.config import ExecutionConfig, PretrainConfig
from structxl_jax.data.lanes import WeightedStore, log_frequencies
from structxl_jax.devices.placement import Placement
from structxl_jax.experiment.initial_model import InitialModel, require_fresh_start
from structxl_jax.experiment.parent import PARENT_FACT, Parent
from structxl_jax.inference.heldout import HeldoutScorer
from structxl_jax.interop.runs import INIT_FACT
from structxl_jax.objectives.batches import (
    PretrainingBatch,
    PretrainingBatches,
    blank_batch,
    training_batches,
)
from structxl_jax.objectives.description import describe_row
from structxl_jax.runs import run
from structxl_jax.runs.health import diagnose
from structxl_jax.settings import warn_of_untrained_length
from structxl_jax.tasks.compute import compute_for, suggest_bfloat16
from structxl_jax.tasks.flops import flops_per_step
from structxl_jax.tasks.pretraining import PretrainingTask
from structxl_jax.training import loop
from structxl_jax.training.fitting import fitted
from structxl_jax.training.observer import Observer
from structxl_jax.training.trainer import Trainer, make_trainer

logger = logging.getLogger(__name__)

_SAMPLED_ROWS = 64


def build_task(config: PretrainConfig, log_frequency_V: np.ndarray, platform: str) -> PretrainingTask:
    """The platform is the target's, which for `plan` is not this machine's."""
    return PretrainingTask(config, log_frequency_V, compute_for(config, platform))


def build_trainer(task: PretrainingTask, placement: Placement) -> Trainer:
    return make_trainer(task, placement, task.config.optimizer, task.config.train, task.config.seed)


def blank_trainer(
    config: PretrainConfig, vocab_size: int, devices: Sequence[Any] | None, execution: ExecutionConfig
) -> tuple[Trainer, PretrainingBatch]:
    """The config's step under other execution keys, and a batch that shows the shape of a row."""
    config, placement = dataclasses.replace(config, execution=execution), Placement(execution, devices)
    task = build_task(config, np.zeros(vocab_size, np.float32), placement.platform)
    return build_trainer(task, placement), blank_batch(config, 1)


def fitted_config(config: PretrainConfig, vocab_size: int) -> PretrainConfig:
    build = functools.partial(blank_trainer, config, vocab_size, None)
    execution = fitted(build, config.execution, Placement(config.execution).memory_limit)
    return dataclasses.replace(config, execution=execution)


def starting_logits(sources: Sequence[WeightedStore], vocab_size: int) -> np.ndarray:
    """The log frequencies. Rows that an embedding has beyond the tokenizer's pieces count as the rarest."""
    log_frequency_V = log_frequencies(sources)
    return np.pad(log_frequency_V, (0, vocab_size - len(log_frequency_V)), mode="minimum")


def pretrain(
    config: PretrainConfig,
    sources: Sequence[WeightedStore],
    workdir: str,
    observer: Observer | None = None,
    initial: InitialModel | None = None,
    config_name: str | None = None,
    parent: Parent | None = None,
) -> dict[str, Any]:
    """Starts or resumes the run. Returns its last step and held-out scores."""
    if parent:
        initial = _inherited(parent, config, sources, workdir)
    elif initial is None:
        require_fresh_start(workdir)
    else:
        warn_of_untrained_length(initial, config.data.length)
        if initial.loaded and initial.loaded.embedder:
            logger.info(
                "%s is an embedder, and pretraining does not train vectors: the result is a plain encoder. "
                "`finetune --config embed` makes an embedder of that.",
                initial.name,
            )
    tokenizer = sources[0].store.tokenizer
    vocab_size = initial.vocab_size if initial else tokenizer.size
    config = fitted_config(config, vocab_size)
    batches = training_batches(config, sources)
    _warn_of_no_pairs(batches, sources)
    placement = Placement(config.execution)
    suggest_bfloat16(config, placement.platform)
    task = build_task(config, starting_logits(sources, vocab_size), placement.platform)
    trainer = build_trainer(task, placement)
    job = loop.Job(
        trainer,
        batches,
        evaluate=HeldoutScorer(task, sources, placement),
        tokens_per_step=config.train.batch_size * config.data.length,
        flops_per_step=flops_per_step(config, vocab_size),
        initial_params=functools.partial(initial.take_params, task) if initial else None,
        diagnose=diagnose,
    )
    facts = {
        "parameters": trainer.parameter_count,
        "flops_per_step": job.flops_per_step,
        "example": describe_row(batches, step=0, row=0),  # so that a report needs no store
    }
    spec = run.RunSpec(
        "pretrain",
        config,
        [run.RecordedData(store.fingerprint, weight, str(store.path)) for store, weight in sources],
        tokenizer,
        facts
        | ({INIT_FACT: initial.record} if initial else {})
        | ({PARENT_FACT: dataclasses.asdict(parent)} if parent else {}),
        config_name,
    )
    if parent:
        job = job._replace(first_state=functools.partial(parent.restore, spec))
    scores = loop.train(workdir, spec, job, observer)
    start, earlier = (parent.step, parent.flops) if parent else (0, 0.0)
    return scores | {"flops": earlier + (scores["step"] - start) * flops_per_step(config, vocab_size)}


def _warn_of_no_pairs(batches: PretrainingBatches, sources: Sequence[WeightedStore]) -> None:
    objective, rows = batches.config.objective, np.arange(min(batches.config.train.batch_size, _SAMPLED_ROWS))
    labelled = (batches(step, rows).relation_weight_B.any() for step in range(_SAMPLED_ROWS // len(rows)))
    if objective.sentence_classes and objective.pair_share >= 0.25 and not any(labelled):
        logger.warning(
            "%s gives no sentence pairs, which need several documents of several sentences each, so the "
            "sentence objective learns nothing. Prepare the text with another --format, or set "
            "objective.sentence=none.",
            sources[0].store.path,
        )


def _inherited(
    parent: Parent, config: PretrainConfig, sources: Sequence[WeightedStore], workdir: str
) -> InitialModel | None:
    """The model that the first of these runs started from."""
    has_own = run.is_run(workdir) and run.Run(workdir).checkpoints.steps()
    if not has_own:
        parent.require_fit(config, sources)
    record = run.Run(workdir if has_own else parent.path).facts.get(INIT_FACT)
    return InitialModel(record["name"], record) if record else None
