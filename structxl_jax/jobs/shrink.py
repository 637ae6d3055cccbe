"""`shrink`: makes a smaller model, and trains it on unlabelled text to do what its teacher does."""

import dataclasses
import hashlib
import itertools
import json
import logging
import math
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from structxl_jax.config.keys import require
from structxl_jax.config.model_defaults import shrinking_rate
from structxl_jax.config.resolve import ConfigSource, resolve
from structxl_jax.config.schema import ShrinkConfig
from structxl_jax.config.unused_keys import optimizer_uses, refuse_unused
from structxl_jax.data import unlabelled
from structxl_jax.data.labelled.batches import TrainingBatches
from structxl_jax.data.unlabelled import Texts
from structxl_jax.errors import InputError
from structxl_jax.inference.teacher import Teacher
from structxl_jax.inference.unlabelled import reads_pairs, texts_for
from structxl_jax.interop import student as students
from structxl_jax.interop.load import load_model
from structxl_jax.interop.model import EXAMPLE_HASHES, LoadedModel, Shrinking
from structxl_jax.interop.runs import INIT_FACT, kept_embedder
from structxl_jax.interop.task_heads import read_length
from structxl_jax.interop.tokenizer import trained_tokenizer
from structxl_jax.jobs.arguments import Name, Overrides, Result, as_keys, as_name, as_names
from structxl_jax.jobs.initial_model import InitialModel
from structxl_jax.jobs.messages import messages
from structxl_jax.jobs.progress import training_progress
from structxl_jax.tasks.distillation import collate, unlabelled_features
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.kernel_trial import DEVICE_FACT
from structxl_jax.text.trimming import PieceCounter
from structxl_jax.training import loop
from structxl_jax.training.devices import hosts
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.runs import run
from structxl_jax.training.runs.stored_config import run_description, stored_config
from structxl_jax.training.trainer import make_trainer

logger = logging.getLogger(__name__)

_LAYERS = "model.layers"
_MOST_LENGTH = 256
_LEAST_STEPS, _MOST_EPOCHS = 900, 20
_EVALUATIONS = 4
_TEXTS_AT_A_TIME = 1024


@messages()
def shrink(
    model: Name,
    data: Name | Iterable[Name],
    workdir: Name,
    *,
    trim_vocabulary: bool = False,
    overrides: Overrides = None,
) -> Result:
    """Makes a smaller model in `workdir`, or resumes that. Returns its size, speed-up and agreement.

    Args:
        model: the teacher: a run, a model's folder or a hub id.
        data: unlabelled texts, as `embed` reads them, or a token store; or several of these.
        trim_vocabulary: drops the pieces that the texts do not use. All layers then stay, unless
            `model.layers` is given.
        overrides: config keys, as `{"model.layers": 2}`.
    """
    workdir, names = as_name("workdir", workdir), as_names("data", data)
    source = ConfigSource(ShrinkConfig, as_keys(overrides))
    stored = stored_config(workdir, "shrink", source)
    config = resolve(source, stored)
    architecture = ("model.*", False, "a model's own training: a student differs only in model.layers")
    unused = [architecture, ("execution.fit", False, "pretraining"), *optimizer_uses(config.optimizer)]
    refuse_unused(source.given.keys() - {_LAYERS}, unused)
    hosts.start_jax()
    original = load_model(as_name("model", model)).for_training()
    initial, resumed = InitialModel.of(original), run_description(workdir, "shrink")
    initial.require_same_on_hosts()
    _require_same_start(resumed, initial, trim_vocabulary, workdir)
    chosen = {*source.given, *(stored.values if stored else ())}
    config = _for_teacher(config, chosen, original, trim_vocabulary)

    rows, counter = texts_for(original, names, config.data), None
    if trim_vocabulary:
        counter = PieceCounter(original.tokenizer, original.config.first_position)
        rows = _counted(rows, counter, original.embedder or Embedder())
    as_pairs = reads_pairs(original, config.data)
    texts = unlabelled.sample(rows, config.data.length, config.data.most_texts, as_pairs)
    parts = unlabelled.split(texts, ", ".join(names))
    trimming = counter.trimming() if counter else None
    whole = students.with_pieces(original, trimming.kept) if trimming else original
    student = students.with_layers(whole, config.model.layers)
    if not (learns := student.config.layers < whole.config.layers):
        parts = texts[:1], ()  # the loop needs the shape of a batch, and a comparison could find nothing
    reading = trained_tokenizer(whole), whole.config, whole.embedder or Embedder(), config.data.length
    train, heldout = (unlabelled_features(unlabelled.paired(p) if as_pairs else p, *reading) for p in parts)
    batches = TrainingBatches(
        train, collate, config.train.batch_size, config.data.length, config.data.buckets, config.seed
    )
    config = _with_steps(dataclasses.replace(config, model=student.config), chosen, batches, learns)
    if learns:
        logger.info(
            "The student has %d of %d layers. It takes %s steps on %s %s, and %s more are held out.",
            *(student.config.layers, whole.config.layers, f"{config.train.steps:,}", f"{len(train):,}"),
            *("pairs" if as_pairs else "texts", f"{len(heldout):,}"),
        )

    placement = Placement(config.execution)
    teacher = Teacher(whole, heldout, config, placement, resumed)
    config, task = dataclasses.replace(config, execution=teacher.execution), teacher.lesson_for(student)
    trainer = make_trainer(
        task, placement, config.optimizer, config.train, config.seed, _without_embedding, teacher.frozen
    )
    job = loop.Job(
        trainer,
        batches,
        evaluate=teacher.examiner(task),
        tokens_per_step=batches.tokens_per_step,
        initial_params=lambda: student.params,
    )
    shrinking = Shrinking(
        teacher=original.public_name,
        teacher_revision=original.revision,
        teacher_parameters=original.parameter_count,
        teacher_layers=original.config.layers,
        teacher_pieces=original.tokenizer.size,
        texts=len(train) if learns else 0,
        heldout_texts=len(heldout),
        agreement_meaning=task.teacher.job.agreement.meaning,
    )
    facts = {
        "parameters": trainer.parameter_count,
        INIT_FACT: initial.record | {"trim_vocabulary": trim_vocabulary},
        DEVICE_FACT: placement.device_kind,
        students.SHRINKING_FACT: dataclasses.asdict(shrinking),
        students.INHERITED_FACT: students.inheritance(student),
    }
    files = kept_embedder(student.embedder, student.config)
    files |= {EXAMPLE_HASHES: student.example_hashes} if student.example_hashes else {}
    digest = hashlib.sha256(json.dumps([texts, student.tokenizer.fingerprint]).encode()).hexdigest()[:32]
    sources = [run.RecordedData(digest, 1.0, ", ".join(names))]
    with training_progress() as observer:
        spec = run.RunSpec("shrink", config, sources, student.tokenizer, facts, "", files)
        scores = loop.train(workdir, spec, job, observer)
    return {
        **dataclasses.asdict(shrinking),
        **scores,
        "parameters": student.parameter_count,
        "layers": student.config.layers,
        "pieces": student.tokenizer.size,
        "respelled_tokens": trimming.respelled_share if trimming else 0.0,
        "speedup": teacher.speedup_of(student) if learns else None,
    }


def _require_same_start(resumed: dict[str, Any], initial: InitialModel, trims: bool, workdir: str) -> None:
    if not (recorded := resumed.get("facts", {}).get(INIT_FACT)):
        return
    if (recorded["fingerprint"], recorded["trim_vocabulary"]) != (initial.record["fingerprint"], trims):
        raise InputError(
            f"{workdir} holds another run: it shrinks {recorded['name']} (fingerprint "
            f"{recorded['fingerprint'][:12]}) with{'out' * (not recorded['trim_vocabulary'])} "
            "--trim-vocabulary. Give the same to resume it, or another --workdir for a new run."
        )


def _for_teacher(config: ShrinkConfig, chosen: set[str], teacher: LoadedModel, trims: bool) -> ShrinkConfig:
    """Fills in the layers, the length and the rate, where neither the user nor a stored run has."""
    has, most_length = teacher.config.layers, teacher.config.fitted_length(config.data.length)
    layers = config.model.layers if _LAYERS in chosen else has if trims else max(1, has // 2)
    require(
        layers < has + trims,
        f"model.layers is {layers}, and {teacher.name} has {has}. "
        + ("Give fewer" if has > 1 else "Leave it out")
        + ", or keep them all with --trim-vocabulary." * (not trims)
        + "." * trims,
    )
    require(
        config.data.length == most_length,
        f"data.length ({config.data.length}) exceeds the model's {most_length} positions. Lower it.",
    )
    return dataclasses.replace(
        config,
        model=dataclasses.replace(teacher.config, layers=layers),
        data=dataclasses.replace(
            config.data, length=config.data.length or min(read_length(teacher), _MOST_LENGTH)
        ),
        optimizer=config.optimizer
        if "optimizer.learning_rate" in chosen
        else dataclasses.replace(config.optimizer, learning_rate=shrinking_rate(teacher)),
    )


def _with_steps(
    config: ShrinkConfig, chosen: set[str], batches: TrainingBatches, learns: bool
) -> ShrinkConfig:
    train, per_epoch = config.train, batches.steps_per_epoch
    steps = math.ceil(round(train.epochs * per_epoch, 6))
    if "train.epochs" not in chosen:
        steps = max(steps, min(_LEAST_STEPS, _MOST_EPOCHS * per_epoch))
    if not learns:
        steps = 0
    elif "train.steps" in chosen:
        steps = train.steps
    every = train.eval_every if "train.eval_every" in chosen else math.ceil(steps / _EVALUATIONS)
    return dataclasses.replace(config, train=dataclasses.replace(train, steps=steps, eval_every=every))


def _counted(rows: Iterator[Texts], counter: PieceCounter, embedder: Embedder) -> Iterator[Texts]:
    """Passes the rows on, and has their pieces counted as the model will read them."""
    prompts = dict.fromkeys([embedder.documents.prompt, embedder.queries.prompt, embedder.plain.prompt])
    while block := list(itertools.islice(rows, _TEXTS_AT_A_TIME)):
        counter.add([embedder.prepared(prompt, text) for prompt in prompts for row in block for text in row])
        yield from block


def _without_embedding(params: Any) -> Any:
    """Pieces that the texts lack could not follow the others, so all stay the teacher's."""
    return jax.tree.map_with_path(lambda path, _: np.float32(path[-1].key != "token_embedding"), params)
