"""`finetune`: trains a model on labelled examples."""

import dataclasses
import logging
import math
from collections.abc import Mapping
from typing import Any

from structxl_jax.config.keys import flatten
from structxl_jax.config.model_defaults import warn_of_untrained_length
from structxl_jax.config.resolve import (
    ConfigSource,
    StoredConfig,
    kept_values,
    resolve,
    resolve_part,
)
from structxl_jax.config.schema import AdaptConfig, FinetuneConfig, TaskSetup
from structxl_jax.config_files import read_config
from structxl_jax.data.labelled.batches import TokenDropout, TrainingBatches
from structxl_jax.data.labelled.examples import Examples
from structxl_jax.data.labelled.features import FeatureSet
from structxl_jax.data.labelled.seen import SeenExamples
from structxl_jax.errors import InputError
from structxl_jax.inference.predictor import Predictor
from structxl_jax.inference.unseen import NO_HASHES, seen_examples
from structxl_jax.interop.model import EXAMPLE_HASHES
from structxl_jax.interop.runs import EPOCH_FACT, HEAD_FACT, INIT_FACT, kept_embedder, stored_sets
from structxl_jax.jobs.adapt import adapt, is_adapting
from structxl_jax.jobs.arguments import (
    Name,
    Overrides,
    Result,
    Table,
    as_examples,
    as_keys,
    as_name,
    as_texts,
)
from structxl_jax.jobs.evaluations.test_set import score_test_set
from structxl_jax.jobs.finetuning.cross_validation import CrossValidation
from structxl_jax.jobs.finetuning.dev_set import DevSet
from structxl_jax.jobs.finetuning.negatives import with_mined_negatives
from structxl_jax.jobs.finetuning.verdict import FAILED, verdict_on
from structxl_jax.jobs.initial_model import InitialModel
from structxl_jax.jobs.messages import messages
from structxl_jax.jobs.progress import training_progress
from structxl_jax.tasks.base import FinetuningTask
from structxl_jax.tasks.compute import suggest_bfloat16
from structxl_jax.tasks.data_defaults import is_small_dev_set, with_data_defaults
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.kernel_trial import DEVICE_FACT, with_chosen_kernel
from structxl_jax.tasks.sets import StoredSets, TrainingSets, read_training_sets, with_fitted_lengths
from structxl_jax.tasks.used_keys import refuse_unused_in_training
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.training import loop
from structxl_jax.training.devices import hosts
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.runs import run
from structxl_jax.training.runs.state import Params
from structxl_jax.training.runs.stored_config import run_description, stored_config
from structxl_jax.training.runs.trackers import load_trackers
from structxl_jax.training.trainer import make_trainer

logger = logging.getLogger(__name__)

INHERITED_HASHES = "inherited_rows.hashes"  # of the examples that the initial model was trained on
_START_WON = (
    "fine-tuning did not improve on the encoder of %s, so the run's model is step 0, which leaves it "
    "unchanged. More examples may help, or a lower optimizer.learning_rate, in a new --workdir."
)


@messages()
def finetune(
    config: Name,
    data: Table,
    init: Name,
    workdir: Name,
    *,
    dev: Table | None = None,
    overrides: Overrides = None,
) -> Result:
    """Trains `init` on labelled examples in `workdir`, or resumes the run there.

    Returns the best step, its held-out scores and whether it `failed`. If the data has a labelled test set,
    that step's scores on it are added as `test_accuracy` and so on. The config `adapt` takes documents
    alone, writes a model's folder to `workdir`, and returns what it counted.

    Args:
        config: a task, such as `classify`, or a config file.
        data: a file, a data set's folder, a list of dicts, a DataFrame or a Dataset.
        init: a run, a model's folder or a hub id.
        dev: in any form that `data` takes. By default its dev set, or a share of it.
        overrides: config keys, as `{"train.epochs": 5}`.
    """
    # Wrong input is refused before the model is loaded, as far as that can be told without it.
    init, workdir = as_name("init", init), as_name("workdir", workdir)
    source = read_config(FinetuneConfig, "finetune", as_name("config", config), as_keys(overrides))
    if is_adapting(source):
        if dev is not None:
            raise InputError("--dev: adapting reads no queries. Score the result with `structxl evaluate`.")
        adapting = read_config(AdaptConfig, "finetune", as_name("config", config), as_keys(overrides))
        return adapt(adapting, as_texts("data", data), init, workdir)
    stored = stored_config(workdir, "finetune", source)
    stored_data = stored_sets(run.Run(workdir)) if run.is_run(workdir) else None
    setup, sets = checked_input(source, stored, data, dev, stored_data)
    hosts.start_jax()
    return train(source, stored, sets, init, workdir) | score_test_set(sets, setup, workdir)


def checked_input(
    source: ConfigSource[Any],
    stored: StoredConfig | None,
    data: Table,
    dev: Table | None,
    stored_data: StoredSets | None,
) -> tuple[TaskSetup, TrainingSets]:
    """The keys and the examples of a run or a sweep, as far as they can be checked without a model."""
    setup = resolve_part(source, stored, TaskSetup)
    load_trackers(setup.train.report_to)
    dev_set = None if dev is None else as_examples("dev", dev)
    sets = read_training_sets(as_examples("data", data), dev_set, setup.task, setup.data, stored_data)
    if not kept_values(source, stored):  # the command that began a run must still resume it
        refuse_unused_in_training(source, setup, sets.task, sets.makes_dev_set, sets.fold_N is not None)
    return setup, sets


def train(
    source: ConfigSource[FinetuneConfig],
    stored: StoredConfig | None,
    sets: TrainingSets,
    init: str,
    workdir: str,
) -> dict[str, Any]:
    """Starts or resumes the run. Returns the step that scored best on the dev set, and its scores."""
    # The initial model decides the architecture and the tokenizer, and may have seen some of the examples.
    initial = InitialModel.open(init, (), workdir)
    inherited = _inherited_examples(initial, sets, workdir)
    sets = sets.for_initial_model(inherited)
    config = resolve(source, stored, initial, announce=True)
    warn_of_untrained_length(initial, config.data.length)
    tokenizer = initial.loaded.tokenizer if initial.loaded else run.Run(workdir).tokenizer()
    embedder = initial.embedder(workdir) or Embedder(length=initial.trained_length)

    # The task turns examples into features, and features into batches.
    task, placement = dataclasses.replace(sets.task, embedder=embedder), Placement(config.execution)
    config = with_fitted_lengths(config, initial.trained_length, task, tokenizer, sets.train)
    task = task.for_model(config, initial.vocab_size, embedder, placement.platform)
    examples, mined_files = with_mined_negatives(sets.train, initial.loaded, config, placement, workdir)
    encoded = Predictor(task, tokenizer, placement, config.train.batch_size).encode(examples)
    resumed = run_description(workdir, "finetune")
    began_with = flatten(resumed.get("config", {}))
    folds = 0 if sets.fold_N is None else config.data.folds
    config = with_data_defaults(config, source.given, task, sets.train, encoded.features, folds, began_with)
    config = with_chosen_kernel(config, placement, resumed)
    task = initial.with_pooling(task.for_model(config, initial.vocab_size, embedder, placement.platform))
    suggest_bfloat16(config, placement.platform)
    encoded = _with_made_examples(encoded, sets.train, task, tokenizer)
    markers, rate = (tokenizer.special.cls, tokenizer.special.sep), config.data.token_dropout
    batches = TrainingBatches(
        encoded.features,
        task.collator(encoded.features),
        config.train.batch_size,
        task.data.length,
        task.data.buckets,
        config.seed,
        TokenDropout(rate, markers) if rate else None,
    )

    # The trainer compiles the step, and the loop runs it.
    config = _with_steps(config, batches.steps_per_epoch)
    scales = task.update_scales(config.optimizer)
    trainer = make_trainer(task, placement, config.optimizer, config.train, config.seed, scales)
    scored = Predictor(task, tokenizer, placement, config.train.batch_size), sets, encoded, workdir
    heldout = DevSet(*scored) if sets.fold_N is None else CrossValidation(*scored, trainer, batches)

    def initial_params() -> Params:
        params = initial.take_finetuning_params(task, config.seed, encoded.features)
        return heldout.start(params, fits_head=task.fits_head and not initial.is_whole)

    def can_win(step: int, scores: Mapping[str, Any]) -> bool:
        if 0 < step < config.train.steps and is_small_dev_set(config, scores):
            return False
        starts_trained = (initial.is_whole or task.fits_head) and not sets.read.splits_by_exact_text
        return (step > 0 or starts_trained or not config.train.steps) and heldout.can_win(scores)

    job = loop.Job(
        trainer,
        batches,
        evaluate=heldout.evaluate,
        tokens_per_step=batches.tokens_per_step,
        initial_params=initial_params,
        best_by=heldout.best_by,
        can_win=can_win,
        on_best=heldout.keep_predictions,
    )

    # What the run directory keeps, besides its checkpoints.
    counts = {"train_examples": len(sets.train.rows)} | {
        f"train_{name}": share for name, share in encoded.cuts.shares.items()
    }
    facts = {"parameters": trainer.parameter_count, INIT_FACT: initial.record, HEAD_FACT: task.head.to_json()}
    facts |= {EPOCH_FACT: batches.steps_per_epoch, DEVICE_FACT: placement.device_kind}
    sources = [run.RecordedData(examples.fingerprint, 1.0, examples.name) for examples in sets.sources]
    files = kept_embedder(task.trained_embedder(), config.model) | mined_files
    files[EXAMPLE_HASHES] = (sets.seen_examples | inherited).to_bytes()
    if len(inherited.hash_N):
        files[INHERITED_HASHES] = inherited.to_bytes()
    spec = run.RunSpec("finetune", config, sources, tokenizer, facts | counts, source.recipe, files)

    with training_progress() as observer:
        scores = loop.train(workdir, spec, job, observer)
    verdict = hosts.on_first_host(lambda: verdict_on(run.Run(workdir).path, config, task, scores))
    if failure := task.failure(scores):
        logger.warning("%s", FAILED.format(failure))
    elif config.train.steps and not scores["step"]:
        logger.warning(_START_WON, initial.name)
    return scores | verdict | {"steps": config.train.steps} | counts


def _with_made_examples(
    encoded: FeatureSet, train: Examples, task: FinetuningTask, tokenizer: Tokenizer
) -> FeatureSet:
    if not (made := task.made_examples()):
        return encoded
    features = task.features(train._replace(rows=made), tokenizer).features
    numbered = [feature._replace(example=len(train.rows) + feature.example) for feature in features]
    return FeatureSet([*train.rows, *made], encoded.features + numbered, encoded.cuts)


def _with_steps(config: FinetuneConfig, steps_per_epoch: int) -> FinetuneConfig:
    """Fills in the step counts that the config leaves to the epochs."""
    steps = config.train.steps or math.ceil(round(config.train.epochs * steps_per_epoch, 6))
    schedule = dataclasses.replace(
        config.train, steps=steps, eval_every=config.train.eval_every or steps_per_epoch
    )
    return dataclasses.replace(config, train=schedule)


def _inherited_examples(initial: InitialModel, sets: TrainingSets, workdir: str) -> SeenExamples:
    """Those that earlier fine-tunings have shown the initial model."""
    if initial.loaded:
        if (seen := seen_examples(initial.loaded, sets.read.train)) is None:
            logger.warning(NO_HASHES, initial.name)
        return seen or SeenExamples()
    file = run.Run(workdir).path / INHERITED_HASHES
    return SeenExamples.from_bytes(file.read_bytes() if file.exists() else b"")
