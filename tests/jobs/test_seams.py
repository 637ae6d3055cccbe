"""What a new job can build on without editing the loop, shown by a toy distillation."""

import dataclasses
import functools
import traceback
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from structxl_jax.config.keys import build
from structxl_jax.config.schema import FinetuneConfig, ModelConfig
from structxl_jax.data.labelled.batches import TrainingBatches
from structxl_jax.interop.model import LoadedModel
from structxl_jax.jobs.initial_model import InitialModel
from structxl_jax.models.encoder import Encoder
from structxl_jax.models.pooling import EmbeddingModel, embed
from structxl_jax.models.pretraining import PretrainingModel
from structxl_jax.tasks.base import sample_rows
from structxl_jax.tasks.embedder import Embedder, Role
from structxl_jax.tasks.embedding import collate_texts, text_features
from structxl_jax.training import loop, step
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.runs.run import Run, RunSpec
from structxl_jax.training.task import FROZEN, Term
from structxl_jax.training.trainer import make_trainer
from tests.finetuning import small
from tests.interop.folders import command
from tests.models.oracles import random_params
from tests.processes import CHECKOUT
from tests.text.vocabularies import numbered_tokenizer

TEACHER_PIECES, STUDENT_PIECES = 60, 30


@dataclasses.dataclass(frozen=True)
class Distillation:
    student: EmbeddingModel
    teacher: EmbeddingModel

    @property
    def loss_coefficients(self):
        return {"distance": 1.0}

    def init_params(self, key):
        encoder = Encoder(self.student.config, self.student.vocab_size)
        return {"encoder": encoder.init(key, sample_rows())["params"]}

    def init_carry(self, rows):
        return None

    def loss_weights(self, batch):
        return {"distance": jnp.sum(batch.stop_B > 0, dtype=jnp.float32)}

    def measure(self, params, carry, batch, noise):
        gap_BD = embed(self.student, params, batch) - embed(self.teacher, params[FROZEN], batch)
        total = jnp.where(batch.stop_B > 0, (gap_BD**2).sum(axis=1), 0).sum()
        return {"distance": Term(total, self.loss_weights(batch)["distance"])}, None


def test_a_student_made_of_a_teachers_layer_and_vocabulary_learns_its_vectors_from_unlabelled_text(tmp_path):
    shape = ModelConfig(layers=2, width=16, heads=2, inner_width=16, max_positions=16)
    encoder = random_params(PretrainingModel(shape, TEACHER_PIECES, 0), deviation=0.3)["encoder"]
    kept = {"layers": jax.tree.map(lambda stacked: stacked[:1], encoder["layers"])}
    kept["token_embedding"] = encoder["token_embedding"][:STUDENT_PIECES]
    student_shape, tokenizer = dataclasses.replace(shape, layers=1), numbered_tokenizer(STUDENT_PIECES)
    student = LoadedModel("student", student_shape, tokenizer, {"encoder": encoder | kept})

    numbers = np.random.default_rng(0).integers(6, STUDENT_PIECES, (48, 6))
    texts = [" ".join(f"w{number}" for number in text) for text in numbers]
    features = text_features(texts, tokenizer, student_shape, Embedder(), Role("", 16), 16)
    batches = TrainingBatches(features[:40], collate_texts, 8, window=16, buckets=1, seed=0)

    keys = {"train.steps": 60, "train.batch_size": 8, "optimizer.learning_rate": 1e-2, "execution.devices": 1}
    config = dataclasses.replace(build(FinetuneConfig, keys | {"data.length": 16}), model=student_shape)
    task = Distillation(EmbeddingModel(student_shape, STUDENT_PIECES), EmbeddingModel(shape, TEACHER_PIECES))
    teacher, unseen = {"encoder": encoder}, collate_texts(features[40:], 8)
    measure, losses = jax.jit(task.measure), []

    def evaluate(step, params):
        losses.append(float(measure(params, None, unseen, None)[0]["distance"].total))
        return {"loss": losses[-1]}

    placement = Placement(config.execution)
    trainer = make_trainer(task, placement, config.optimizer, config.train, seed=0, frozen=teacher)
    start = functools.partial(InitialModel.open(student, (), str(tmp_path)).take_params, task, 0)
    job = loop.Job(trainer, batches, evaluate, batches.tokens_per_step, initial_params=start)
    loop.train(tmp_path, RunSpec("distil", config, [], tokenizer, {}), job)

    np.testing.assert_allclose(losses[0], evaluate(0, student.params | {FROZEN: teacher})["loss"], rtol=1e-5)
    assert losses[1] < 0.2 * losses[0]
    assert jax.tree.map(np.shape, Run(tmp_path).params()[1]) == jax.tree.map(np.shape, student.params)


def test_six_files_lead_from_the_flags_of_finetune_to_its_step(tmp_path, capsys, monkeypatch):
    class Reached(BaseException):
        pass

    def stop(*_, **__):
        raise Reached(traceback.extract_stack())

    monkeypatch.setattr(step, "_usable", stop)
    data = small.write_lines(tmp_path / "data.jsonl", small.records("classes"))
    words = ["finetune", "--config=classify", "--data", data, "--workdir", tmp_path / "run", *small.flags()]
    words += ["--dev", data]  # cross-validation would reach the step first, through a file of its own
    with pytest.raises(Reached) as reached:
        command(capsys, *words, "--init", small.write_pretrained(tmp_path / "model", "absolute"))
    package, stack = CHECKOUT / "structxl_jax", [Path(frame.filename) for frame in reached.value.args[0]]
    from_flags = stack[stack.index(package / "cli/finetune.py") :]
    ours = {file.relative_to(package).as_posix() for file in from_flags if file.is_relative_to(package)}
    assert "training/step.py" in ours and len(ours) <= 6, sorted(ours)
