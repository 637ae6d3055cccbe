"""A pretraining run, put together."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from structxl_jax.config import EvaluationConfig, PretrainConfig, build, flatten
from structxl_jax.data.lanes import Source, log_frequencies
from structxl_jax.errors import InputError
from structxl_jax.experiment.heldout import HeldoutScorer
from structxl_jax.experiment.sources import training_batches
from structxl_jax.models.encoder import Compute
from structxl_jax.tasks.flops import flops_per_step
from structxl_jax.tasks.pretraining import PretrainingTask
from structxl_jax.training import loop, run
from structxl_jax.training.observer import Observer
from structxl_jax.training.placement import Placement
from structxl_jax.training.trainer import Trainer, make_trainer

logger = logging.getLogger(__name__)

_MOST_UNROLLED_LAYERS = 6  # on a CPU, where a scan costs run time; deeper models would compile for too long


def build_task(config: PretrainConfig, log_frequency_V: np.ndarray, platform: str) -> PretrainingTask:
    """The platform is the target's, which for `plan` is not this machine's."""
    on_cpu, dtype, scan = platform == "cpu", config.train.dtype, config.execution.scan_layers
    compute = Compute(
        dtype=jnp.float32 if dtype == "float32" or (dtype == "auto" and on_cpu) else jnp.bfloat16,
        scan_layers=scan == "on"
        or (scan == "auto" and (not on_cpu or config.model.layers > _MOST_UNROLLED_LAYERS)),
        remat=config.execution.remat,
    )
    return PretrainingTask(config, log_frequency_V, compute)


def build_trainer(task: PretrainingTask, placement: Placement) -> Trainer:
    return make_trainer(task, placement, task.config.optimizer, task.config.train, task.config.seed)


def pretrain(
    config: PretrainConfig, sources: Sequence[Source], workdir: str, observer: Observer | None = None
) -> dict[str, Any]:
    """Starts or resumes the run. Returns its last step and held-out scores."""
    batches = training_batches(config, sources)
    placement = Placement(config.execution)
    task = build_task(config, log_frequencies(sources), placement.platform)
    trainer = build_trainer(task, placement)
    tokenizer = sources[0].store.tokenizer
    job = loop.Job(
        trainer,
        batches,
        evaluate=HeldoutScorer(task, sources, placement),
        tokens_per_step=config.train.batch_size * config.data.length,
        flops_per_step=flops_per_step(config, tokenizer.size),
    )
    spec = run.RunSpec(
        "pretrain",
        config,
        [run.Source(store.fingerprint, weight, str(store.path)) for store, weight in sources],
        tokenizer,
        facts={"parameters": trainer.parameter_count, "flops_per_step": job.flops_per_step},
    )
    return loop.train(workdir, spec, job, observer)


def evaluate_heldout(model: str, sources: Sequence[Source], settings: Mapping[str, Any]) -> dict[str, Any]:
    """A run's newest checkpoint on the stores' held-out text. `settings` are keys of EvaluationConfig."""
    saved = run.Run(model)
    if saved.tokenizer().fingerprint != sources[0].store.tokenizer.fingerprint:
        raise InputError(
            f"{sources[0].store.path} was made with another tokenizer than {model}. "
            f"Prepare the text again with --tokenizer {model}."
        )
    config = saved.config(PretrainConfig)
    own = flatten({"heldout": dataclasses.asdict(config.heldout)})
    evaluation = build(EvaluationConfig, own | dict(settings))
    config = dataclasses.replace(config, heldout=evaluation.heldout, execution=evaluation.execution)
    placement = Placement(config.execution)
    task = build_task(config, log_frequencies(sources), placement.platform)
    step, params = saved.params()
    return {"step": step, **HeldoutScorer(task, sources, placement)(params)}
