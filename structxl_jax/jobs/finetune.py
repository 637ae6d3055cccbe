"""`finetune`: trains a model on labelled examples."""

import dataclasses
import functools
import logging
import math
from typing import Any

from structxl_jax.config.model_defaults import warn_of_untrained_length
from structxl_jax.config.resolve import (
    ConfigSource,
    StoredConfig,
    kept_values,
    resolve,
    resolve_part,
)
from structxl_jax.config.schema import FinetuneConfig, TaskSetup
from structxl_jax.config_files import read_config
from structxl_jax.data.labelled.batches import TrainingBatches
from structxl_jax.data.labelled.examples import Prediction
from structxl_jax.data.labelled.seen import SeenExamples
from structxl_jax.data.labelled.writers import write_predictions
from structxl_jax.files.sources import locate
from structxl_jax.inference.predictor import Predictor
from structxl_jax.inference.unseen import NO_HASHES, seen_examples
from structxl_jax.interop.model import EXAMPLE_HASHES, LoadedModel
from structxl_jax.interop.runs import HEAD_FACT, INIT_FACT, kept_embedder, stored_sets
from structxl_jax.jobs.arguments import Name, Overrides, Result, Table, as_examples, as_keys, as_name
from structxl_jax.jobs.evaluations.test_set import score_test_set
from structxl_jax.jobs.initial_model import InitialModel
from structxl_jax.jobs.messages import messages
from structxl_jax.jobs.progress import training_progress
from structxl_jax.tasks.base import LayerDecay
from structxl_jax.tasks.compute import suggest_bfloat16
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.sets import StoredSets, TrainingSets, read_training_sets, with_fitted_lengths
from structxl_jax.tasks.used_keys import refuse_unused_in_training
from structxl_jax.training import loop
from structxl_jax.training.devices import hosts
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.runs import run
from structxl_jax.training.runs.state import Params
from structxl_jax.training.runs.stored_config import stored_config
from structxl_jax.training.trainer import make_trainer

logger = logging.getLogger(__name__)

DEV_PREDICTIONS = "dev_predictions.jsonl"
INHERITED_HASHES = "inherited_rows.hashes"  # of the examples that the initial model was trained on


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

    Returns the best step and its dev scores. If the data has a labelled test set, that step's scores on it
    are added as `test_accuracy` and so on.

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
    dev_set = None if dev is None else as_examples("dev", dev)
    sets = read_training_sets(as_examples("data", data), dev_set, setup.task, setup.data, stored_data)
    if not kept_values(source, stored):  # the command that began a run must still resume it
        refuse_unused_in_training(source, setup, sets.task, sets.makes_dev_set)
    return setup, sets


def train(
    source: ConfigSource[FinetuneConfig],
    stored: StoredConfig | None,
    sets: TrainingSets,
    init: str | LoadedModel,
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
    suggest_bfloat16(config, placement.platform)
    predictor = Predictor(task, tokenizer, placement, config.train.batch_size)
    _, features, cuts = predictor.encode(sets.train)
    dev_scorer = _DevScorer(predictor, sets, workdir)
    batches = TrainingBatches(
        features,
        task.collator(features),
        config.train.batch_size,
        task.data.length,
        task.data.buckets,
        config.seed,
    )

    # The trainer compiles the step, and the loop runs it.
    config = _with_steps(config, batches.steps_per_epoch)
    decay = config.optimizer.layer_decay
    scales = LayerDecay(decay, config.model.layers) if decay < 1 else None
    trainer = make_trainer(task, placement, config.optimizer, config.train, config.seed, scales)
    job = loop.Job(
        trainer,
        batches,
        evaluate=dev_scorer.evaluate,
        tokens_per_step=batches.tokens_per_step,
        initial_params=functools.partial(initial.take_finetuning_params, task, config.seed, features),
        best_by=task.best_by,
        on_best=dev_scorer.keep_predictions,
        start_can_win=lambda: initial.is_whole and not sets.read.splits_by_exact_text,
    )

    # What the run directory keeps, besides its checkpoints.
    counts = {"train_examples": len(sets.train.rows)} | {
        f"train_{name}": share for name, share in cuts.shares.items()
    }
    facts = {"parameters": trainer.parameter_count, INIT_FACT: initial.record, HEAD_FACT: task.head.to_json()}
    sources = [run.RecordedData(examples.fingerprint, 1.0, examples.name) for examples in sets.sources]
    files = kept_embedder(task.trained_embedder(), config.model)
    files[EXAMPLE_HASHES] = (sets.seen_examples | inherited).to_bytes()
    if len(inherited.hash_N):
        files[INHERITED_HASHES] = inherited.to_bytes()
    spec = run.RunSpec("finetune", config, sources, tokenizer, facts | counts, source.recipe, files)

    with training_progress() as observer:
        scores = loop.train(workdir, spec, job, observer)
    if config.train.steps and not scores["step"]:
        logger.warning(
            "no step scored as well as %s did before training, so the run's model is step 0. Try a lower "
            "optimizer.learning_rate or more examples, in a new --workdir.",
            initial.name,
        )
    else:
        task.warn_if_guessing(dev_scorer.examples.rows, scores)
    return scores | {"steps": config.train.steps} | counts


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


class _DevScorer:
    def __init__(self, predictor: Predictor, sets: TrainingSets, workdir: str) -> None:
        self._predictor, self._counts, self._file = (
            predictor,
            sets.dev_counts,
            locate(workdir) / DEV_PREDICTIONS,
        )
        self._encoded = {variant: predictor.encode(examples) for variant, examples in sets.dev.items()}
        self._latest: list[Prediction] = []
        self.examples = next(iter(sets.dev.values()))  # of the main variant

    def evaluate(self, params: Params) -> dict[str, Any]:
        predictor = dataclasses.replace(self._predictor, params=params)
        scores, self._latest = predictor.evaluate(self._encoded, predictor.task.config.fit_threshold)
        return scores | self._counts

    def keep_predictions(self) -> None:
        """Writes the latest ones, each beside its texts and its label, so that errors can be read."""
        with_cells, task = [], self._predictor.task
        for example in self.examples.rows:
            cells = dict(zip(self.examples.text_columns, example.texts, strict=False))
            cells |= {} if example.label is None else {"label": example.label}
            with_cells.append(example._replace(cells=cells))
        write_predictions(
            self._file, [(self.examples._replace(rows=with_cells), self._latest)], task.benchmark, task
        )
