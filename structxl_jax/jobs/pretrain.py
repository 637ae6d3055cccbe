"""`pretrain`: wires a config to the data, the task and the devices, and starts the training loop."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from structxl_jax.config.model_defaults import for_continuing, warn_of_untrained_length
from structxl_jax.config.resolve import resolve
from structxl_jax.config.schema import ExecutionConfig, PretrainConfig
from structxl_jax.config.unused_keys import refuse_unused_in_pretraining
from structxl_jax.config_files import read_config
from structxl_jax.data.mixture import WeightedStore, log_frequencies, open_sources
from structxl_jax.data.objectives.batches import (
    PretrainingBatch,
    PretrainingBatches,
    blank_batch,
    describe_row,
    training_batches,
)
from structxl_jax.errors import InputError
from structxl_jax.inference.heldout import HeldoutScorer
from structxl_jax.interop.runs import INIT_FACT
from structxl_jax.jobs.arguments import Name, Overrides, Result, as_keys, as_name, as_names
from structxl_jax.jobs.evaluations.labelled import LabelledSet, open_sets
from structxl_jax.jobs.initial_model import InitialModel, require_fresh_start
from structxl_jax.jobs.labelled_watch import LabelledWatch
from structxl_jax.jobs.messages import messages
from structxl_jax.jobs.parent_run import PARENT_FACT, Parent
from structxl_jax.jobs.progress import training_progress
from structxl_jax.tasks.compute import compute_for, suggest_bfloat16
from structxl_jax.tasks.flops import flops_per_step
from structxl_jax.tasks.kernel_trial import DEVICE_FACT, with_chosen_kernel
from structxl_jax.tasks.pretraining import PretrainingTask
from structxl_jax.training import loop
from structxl_jax.training.devices import hosts
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.fitting import fitted
from structxl_jax.training.observer import Observer
from structxl_jax.training.optimizer import NewWeights
from structxl_jax.training.runs import run
from structxl_jax.training.runs.health import diagnose
from structxl_jax.training.runs.stored_config import run_description, stored_config
from structxl_jax.training.trainer import Trainer, make_trainer

logger = logging.getLogger(__name__)

_SAMPLED_ROWS = 64
_MOST_LABELLED = 1000  # examples to fit a classifier to, while the devices wait


@messages()
def pretrain(
    config: Name,
    data: Name | Iterable[Name],
    workdir: Name,
    *,
    init: Name | None = None,
    new_vocabulary: bool = False,
    from_run: Name | None = None,
    labelled: Iterable[str] = (),
    overrides: Overrides = None,
) -> Result:
    """Pretrains a model in `workdir`, or resumes the run there. Returns its held-out scores.

    Args:
        config: a recipe with its size, such as `xlnet:tiny`, or a config file.
        data: a token store or several, each as `STORE` or `STORE:WEIGHT`.
        init: a model whose weights the run starts from.
        new_vocabulary: moves `init` to the store's tokenizer.
        from_run: a run or its checkpoint to go on from, with its optimizer and its place in the data.
        labelled: sets that the frozen encoder is scored on at each evaluation, each as `TASK=PATH`.
        overrides: config keys, as `{"train.steps": 500}`.
    """
    source = read_config(PretrainConfig, "pretrain", as_name("config", config), as_keys(overrides))
    workdir = as_name("workdir", workdir)
    if init is not None and from_run is not None:
        raise InputError("--from has weights of its own. Give either it or --init.")
    if new_vocabulary and init is None:
        raise InputError("--new-vocabulary moves a trained model to the store's tokenizer. Give --init too.")
    stored = stored_config(workdir, "pretrain", source, has_init=init is not None)
    if init is None and from_run is None:
        resolve(source, stored)  # a wrong key is refused before the stores are opened, which may copy them
    stores = open_sources(as_names("data", data))
    hosts.start_jax()
    sets = open_sets(labelled, most=_MOST_LABELLED)
    if unfit := [each.title for each in sets if not each.frozen]:
        raise InputError(
            f"--labelled: {unfit[0]} can be scored only after fine-tuning. Give a set for classify with one "
            "class a text, tag, embed or minimal_pairs."
        )
    parent = Parent.of(None if from_run is None else as_name("from_run", from_run), workdir)
    initial = (
        None if init is None else InitialModel.open(as_name("init", init), stores, workdir, new_vocabulary)
    )
    inherited = stored_config(parent.path, "pretrain", source) if parent and from_run and not stored else None
    tokens = sum(store.train.num_tokens for store, _ in stores)
    defaults = functools.partial(for_continuing, text_tokens=tokens, new_vocabulary=new_vocabulary)
    resolved = resolve(source, stored or inherited, initial, model_defaults=defaults, announce=True)
    if not stored:  # a run resumes by the command that began it
        refuse_unused_in_pretraining(source.meant_to_apply, resolved, continues=bool(initial or parent))
        if initial and "seed" not in source.given:
            resolved = _with_unused_seed(resolved, initial, stores)
    with training_progress() as observer:
        return train(resolved, stores, workdir, observer, initial, source.recipe, parent, sets)


def train(
    config: PretrainConfig,
    sources: Sequence[WeightedStore],
    workdir: str,
    observer: Observer | None = None,
    initial: InitialModel | None = None,
    config_name: str | None = None,
    parent: Parent | None = None,
    labelled: Sequence[LabelledSet] = (),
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
    config = fitted_config(config, vocab_size, run_description(workdir, "pretrain"))
    batches = training_batches(config, sources)
    _warn_of_no_pairs(batches, sources)
    placement = Placement(config.execution)
    suggest_bfloat16(config, placement.platform)
    task = build_task(config, starting_logits(sources, vocab_size), placement.platform)
    trainer = build_trainer(task, placement, initial.new_weights(task) if initial else ())
    heldout = HeldoutScorer(task, sources, placement)
    watch = LabelledWatch(labelled, config, tokenizer, initial, placement)
    job = loop.Job(
        trainer,
        batches,
        evaluate=lambda step, params: heldout(params) | watch.scores(step, params),
        tokens_per_step=config.train.batch_size * config.data.length,
        flops_per_step=flops_per_step(config, vocab_size),
        initial_params=functools.partial(initial.take_params, task, config.seed) if initial else None,
        diagnose=diagnose,
    )
    facts = {
        "parameters": trainer.parameter_count,
        "flops_per_step": job.flops_per_step,
        DEVICE_FACT: placement.device_kind,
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
    scores |= {"labelled": watch.summary(workdir, scores)} if labelled else {}
    start, earlier = (parent.step, parent.flops) if parent else (0, 0.0)
    return scores | {"flops": earlier + (scores["step"] - start) * flops_per_step(config, vocab_size)}


def build_task(config: PretrainConfig, log_frequency_V: np.ndarray, platform: str) -> PretrainingTask:
    """The platform is the target's, which for `plan` is not this machine's."""
    return PretrainingTask(config, log_frequency_V, compute_for(config, platform))


def build_trainer(task: PretrainingTask, placement: Placement, new_names: Iterable[str] = ()) -> Trainer:
    config = task.config
    new = NewWeights(frozenset(new_names), config.new_weights.rate_factor, config.new_weights.alone_share)
    return make_trainer(task, placement, config.optimizer, config.train, config.seed, new=new)


def blank_trainer(
    config: PretrainConfig, vocab_size: int, devices: Sequence[Any] | None, execution: ExecutionConfig
) -> tuple[Trainer, PretrainingBatch]:
    """The config's step under other execution keys, and a batch that shows the shape of a row."""
    config, placement = dataclasses.replace(config, execution=execution), Placement(execution, devices)
    task = build_task(config, np.zeros(vocab_size, np.float32), placement.platform)
    return build_trainer(task, placement), blank_batch(config, 1)


def fitted_config(config: PretrainConfig, vocab_size: int, resumed: Mapping[str, Any] = {}) -> PretrainConfig:
    """With the kernel that suits the devices, and then the accumulation that suits their memory."""
    placement = Placement(config.execution)
    config = with_chosen_kernel(config, placement, resumed)
    build = functools.partial(blank_trainer, config, vocab_size, None)
    execution = fitted(build, config.execution, placement.memory_limit)
    return dataclasses.replace(config, execution=execution)


def starting_logits(sources: Sequence[WeightedStore], vocab_size: int) -> np.ndarray:
    """The log frequencies. Rows that an embedding has beyond the tokenizer's pieces count as the rarest."""
    log_frequency_V = log_frequencies(sources)
    return np.pad(log_frequency_V, (0, vocab_size - len(log_frequency_V)), mode="minimum")


def _with_unused_seed(
    config: PretrainConfig, initial: InitialModel, stores: Sequence[WeightedStore]
) -> PretrainConfig:
    """Seeds rise along a chain of runs on the same data, so that no batches come twice."""
    history = initial.loaded.history if initial.loaded else None
    if not history or history.config["seed"] < config.seed:
        return config
    if [data["fingerprint"] for data in history.data] != [store.fingerprint for store, _ in stores]:
        return config
    logger.info(
        "%s was trained on this data, so the run takes seed=%d and does not repeat its batches. "
        "To keep its optimizer too, give --from in the place of --init.",
        *(initial.name, seed := history.config["seed"] + 1),
    )
    return dataclasses.replace(config, seed=seed)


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
    has_begun = run.is_run(workdir) and run.Run(workdir).checkpoints.steps()
    if not has_begun:
        parent.require_fit(config, sources)
    record = run.Run(workdir if has_begun else parent.path).facts.get(INIT_FACT)
    return InitialModel(record["name"], record) if record else None
