"""`finetune`: trains a model on labelled examples."""

import dataclasses
import functools
import logging
import math
from collections.abc import Mapping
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
from structxl_jax.data.labelled.examples import Examples, Prediction
from structxl_jax.data.labelled.features import FeatureSet
from structxl_jax.data.labelled.row_hashes import SeenRows
from structxl_jax.data.labelled.writers import write_predictions
from structxl_jax.files.sources import locate
from structxl_jax.inference.task_runner import TaskRunner
from structxl_jax.inference.unseen import NO_HASHES, seen_rows
from structxl_jax.interop.model import TRAINED_ROWS
from structxl_jax.interop.runs import HEAD_FACT, INIT_FACT, kept_embedder, stored_sets
from structxl_jax.jobs.arguments import Name, Overrides, Result, Table, as_examples, as_keys, as_name
from structxl_jax.jobs.evaluations.test_set import score_test_set
from structxl_jax.jobs.initial_model import InitialModel
from structxl_jax.jobs.messages import messages
from structxl_jax.jobs.progress import training_progress
from structxl_jax.tasks.compute import suggest_bfloat16
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.kinds import kind_for
from structxl_jax.tasks.kinds.classes import OneOfSeveral
from structxl_jax.tasks.lengths import fitted_to_data
from structxl_jax.tasks.sets import TrainingSets, read_training_sets
from structxl_jax.tasks.used_keys import refuse_unused_in_training
from structxl_jax.training import loop
from structxl_jax.training.devices import hosts
from structxl_jax.training.runs import run
from structxl_jax.training.runs.health import guesses
from structxl_jax.training.runs.state import Params
from structxl_jax.training.runs.stored_config import stored_config
from structxl_jax.training.trainer import make_trainer

logger = logging.getLogger(__name__)

DEV_PREDICTIONS = "dev_predictions.jsonl"
INHERITED_ROWS = "inherited_rows.hashes"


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

    Returns the dev scores of the step that they picked, and as `test_accuracy` and so on that step's scores
    on the data's test set, if it has one with labels.

    Args:
        config: a task, such as `classify`, or a config file.
        data: a file, a data set's folder, a list of dicts, a DataFrame or a Dataset.
        init: a run, a model's folder or a hub id.
        dev: the same kind of thing as `data`. By default its dev set, or a share of it.
        overrides: config keys, as `{"train.epochs": 5}`.
    """
    # Wrong input is refused before the model is loaded, as far as that can be told without it.
    init, workdir = as_name("init", init), as_name("workdir", workdir)
    source = read_config(FinetuneConfig, "finetune", as_name("config", config), as_keys(overrides))
    stored = stored_config(workdir, "finetune", source)
    setup = resolve_part(source, stored, TaskSetup)
    dev_set = None if dev is None else as_examples("dev", dev)
    begun = stored_sets(run.Run(workdir)) if run.is_run(workdir) else None
    sets = read_training_sets(as_examples("data", data), dev_set, setup.task, setup.data, begun)
    if not kept_values(source, stored):  # a run resumes by the command that began it
        refuse_unused_in_training(source, setup, sets.kind, sets.makes_dev_set)
    hosts.start_jax()
    return train(source, stored, sets, init, workdir) | score_test_set(sets, setup, workdir)


def train(
    source: ConfigSource[FinetuneConfig],
    stored: StoredConfig | None,
    sets: TrainingSets,
    model: str,
    workdir: str,
) -> dict[str, Any]:
    """Starts or resumes the run. Returns the step that scored best on the dev set, and its scores."""
    initial = InitialModel.open(model, (), workdir)
    inherited = _inherited_rows(initial, sets, workdir)
    sets = sets.after(inherited)
    config = resolve(source, stored, initial, announce=True)
    warn_of_untrained_length(initial, config.data.length)
    tokenizer = initial.loaded.tokenizer if initial.loaded else run.Run(workdir).tokenizer()
    embedder = initial.embedder(workdir) or Embedder(length=initial.trained_length)
    kind = kind_for(config.task, sets.head, embedder)
    config = fitted_to_data(config, initial.trained_length, kind, tokenizer, sets.train)
    runner = TaskRunner(config, kind, tokenizer, initial.vocab_size)
    suggest_bfloat16(config, runner.placement.platform)
    train, dev = runner.encode(sets.train), {name: runner.encode(own) for name, own in sets.dev.items()}
    data, schedule = config.data, config.train
    batches = TrainingBatches(
        train.features, schedule.batch_size, data.length, data.buckets, config.seed, kind.collator
    )
    schedule = dataclasses.replace(
        schedule,
        steps=schedule.steps or math.ceil(round(schedule.epochs * batches.steps_per_epoch, 6)),
        eval_every=schedule.eval_every or batches.steps_per_epoch,
    )
    scales = runner.task.update_scales if config.optimizer.layer_decay < 1 else None
    trainer = make_trainer(runner.task, runner.placement, config.optimizer, schedule, config.seed, scales)
    dev_scorer = _DevScorer(runner, dev, next(iter(sets.dev.values())), sets.dev_counts, workdir)
    job = loop.Job(
        trainer,
        batches,
        evaluate=dev_scorer.evaluate,
        tokens_per_step=batches.tokens_per_step,
        initial_params=functools.partial(initial.take_params, runner.task, runner.kind, train.features),
        best_by=kind.best_by(config.task),
        on_best=dev_scorer.keep_predictions,
        start_can_win=lambda: initial.is_whole and not sets.read.splits_by_exact_text,
    )
    training = {"train_examples": len(sets.train.rows)} | {
        f"train_{k}": v for k, v in train.cuts.shares.items()
    }
    facts = {
        "parameters": trainer.parameter_count,
        INIT_FACT: initial.record,
        HEAD_FACT: dataclasses.asdict(sets.head),
    }
    sources = [run.RecordedData(examples.fingerprint, 1.0, examples.name) for examples in sets.sources]
    config = dataclasses.replace(config, train=schedule)
    files = kept_embedder(kind.trained_embedder(config), config.model)
    files[TRAINED_ROWS] = (sets.seen_rows | inherited).to_bytes()
    if len(inherited.hash_N):
        files[INHERITED_ROWS] = inherited.to_bytes()
    spec = run.RunSpec("finetune", config, sources, tokenizer, facts | training, source.recipe, files)
    with training_progress() as observer:
        scores = loop.train(workdir, spec, job, observer)
    _warn_of_no_gain(scores, sets, initial.name, schedule.steps)
    return scores | {"steps": schedule.steps} | training


def _inherited_rows(initial: InitialModel, sets: TrainingSets, workdir: str) -> SeenRows:
    """What earlier fine-tunings have shown the initial model."""
    if initial.loaded:
        if (seen := seen_rows(initial.loaded, sets.read.train)) is None:
            logger.warning(NO_HASHES, initial.name)
        return seen or SeenRows()
    file = run.Run(workdir).path / INHERITED_ROWS
    return SeenRows.from_bytes(file.read_bytes() if file.exists() else b"")


def _warn_of_no_gain(scores: Mapping[str, Any], sets: TrainingSets, initial: str, steps: int) -> None:
    if steps and not scores["step"]:
        logger.warning(
            "no step scored as well as %s did before training, so the run's model is step 0. Try a lower "
            "optimizer.learning_rate or more examples, in a new --workdir.",
            initial,
        )
    elif isinstance(sets.kind, OneOfSeveral):
        classes = sets.kind.targets(next(iter(sets.dev.values())).rows)
        if warning := guesses(scores["accuracy"], classes):
            logger.warning("%s", warning)


@dataclasses.dataclass
class _DevScorer:
    runner: TaskRunner
    encoded: dict[str, FeatureSet]
    examples: Examples  # the main variant
    counts: dict[str, int]
    workdir: str
    latest: list[Prediction] = dataclasses.field(default_factory=list)

    def evaluate(self, params: Params) -> dict[str, Any]:
        scores, self.latest = self.runner.evaluate(
            params, self.encoded, self.runner.config.task.fit_threshold
        )
        return scores | self.counts

    def keep_predictions(self) -> None:
        """Each beside its texts and its right answer, so that errors can be read."""
        rows, kind = [], self.runner.kind
        for row in self.examples.rows:
            texts = dict(zip(self.examples.text_columns, row.texts, strict=False))
            rows.append(row._replace(cells=texts | ({} if row.label is None else {"label": row.label})))
        blocks = [(self.examples._replace(rows=rows), self.latest)]
        write_predictions(locate(self.workdir) / DEV_PREDICTIONS, blocks, kind.benchmark, kind)
