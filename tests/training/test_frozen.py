"""Frozen arrays: a teacher's weights, which the toy task reads and does not train."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from structxl_jax.config.schema import ExecutionConfig
from structxl_jax.errors import InputError
from structxl_jax.models.functional import dense
from structxl_jax.training.evaluation import Evaluator, Group
from structxl_jax.training.fitting import fitted
from structxl_jax.training.loop import Job, train
from structxl_jax.training.runs.run import Run
from structxl_jax.training.task import FROZEN
from tests.training.test_step import advance
from tests.training.toy import ToyTask, assert_same_run, contents_of, shared_trainer, toy_spec, toy_trainer
from tests.training.toy_data import WIDTH, ToyBatches

KERNEL = np.random.default_rng(0).normal(size=(1, WIDTH, 8)).astype(np.float32)
COLUMNS = np.array([6, 1, 3, 4], np.int32)  # not float32, to see that a frozen array keeps its dtype
TEACHER = {"layers": {"teacher_kernel": KERNEL}, "columns": COLUMNS}


class StudentTask(ToyTask):
    """Its targets are the teacher's outputs."""

    def measure(self, params, carry, batch, noise):
        teacher = params[FROZEN]
        kernel = jax.tree.map(lambda stacked: stacked[0], teacher["layers"]["teacher_kernel"])
        targets_BW = jnp.tanh(dense(batch.inputs_BW, kernel))[:, teacher["columns"]]
        return super().measure(params, carry, batch._replace(targets_BW=targets_BW), noise)


def taught_on_the_host(step, rows):
    batch = ToyBatches()(step, rows)
    return batch._replace(targets_BW=np.tanh(batch.inputs_BW @ KERNEL[0])[:, COLUMNS])


@pytest.mark.parametrize(
    ("execution", "shard_shape"),
    [
        ({"devices": 4, "fsdp": 2, "accumulation": 2}, (1, WIDTH, 4)),
        ({"devices": 2, "strategy": "pmap"}, (1, WIDTH, 8)),
    ],
    ids=["fsdp", "pmap"],
)
def test_a_frozen_teacher_is_placed_like_parameters_and_teaches_what_its_targets_would(
    execution, shard_shape
):
    trainer = toy_trainer({"execution": execution}, StudentTask(), frozen=TEACHER)
    state, metrics = advance(trainer, 3)
    expected, expected_metrics = advance(shared_trainer(), 3, taught_on_the_host)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=2e-6), state, expected)
    assert metrics[-1].gradient_norm == pytest.approx(expected_metrics[-1].gradient_norm, rel=1e-5)
    placed = trainer.global_frozen()
    assert placed["layers"]["teacher_kernel"].addressable_shards[0].data.shape == shard_shape
    jax.tree.map(np.testing.assert_array_equal, placed, TEACHER)


def test_shapes_are_enough_to_lower_the_step_and_count_against_memory():
    def build(execution):
        unread = jax.ShapeDtypeStruct((2**20,), np.float32)
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), TEACHER) | {"unread": unread}
        return toy_trainer(task=StudentTask(), frozen=shapes), ToyBatches()(0, np.arange(1))

    trainer, batch = build(None)
    assert "tensor<1x4x8xf32>" in trainer.trace(batch).lower().as_text().partition("@main(")[2].split("\n")[0]
    execution = ExecutionConfig(devices=1, fit=True)
    assert [fitted(build, execution, limit).accumulation for limit in (2**22, 2**23)] == [16, 1]


def test_checkpoints_leave_the_teacher_out_and_a_resume_needs_the_same_one(tmp_path):
    def job(frozen):
        trainer = toy_trainer(task=StudentTask(), frozen=frozen)
        evaluator = Evaluator(trainer.task, trainer.placement)

        def evaluate(step, params):
            return {"loss": evaluator(params, 8, [Group(1, ToyBatches())])["error"].mean}

        return Job(trainer, ToyBatches(), evaluate, tokens_per_step=64)

    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    train(whole, toy_spec(), job(TEACHER))
    assert not any("teacher" in path for path in Run(whole).checkpoints.record(8)["arrays"])
    shutil.copytree(whole, resumed)
    shutil.rmtree(resumed / "checkpoints" / "12")

    before = contents_of(resumed)
    with pytest.raises(InputError, match="other frozen weights: columns differs"):
        train(resumed, toy_spec(), job(TEACHER | {"columns": COLUMNS[::-1]}))
    assert contents_of(resumed) == before
    train(resumed, toy_spec(), job(TEACHER))
    assert_same_run(resumed, whole)
