"""A task with a carry and dropout that compiles in a blink, and a run of it."""

import functools
import json
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from structxl_jax.config.keys import build
from structxl_jax.config.schema import ExecutionConfig, PretrainConfig
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.evaluation import Evaluator, Group
from structxl_jax.training.loop import Job, train
from structxl_jax.training.runs.run import RecordedData, Run, RunSpec
from structxl_jax.training.task import Term
from structxl_jax.training.trainer import make_trainer
from tests.training.toy_data import WIDTH, ToyBatches

SETTINGS = {
    "train.steps": 12,
    "train.batch_size": 16,
    "train.log_every": 3,
    "train.eval_every": 6,
    "train.checkpoint_every": 4,
    "optimizer.learning_rate": 0.05,
    "execution.devices": 1,
}


class ToyTask(NamedTuple):
    dropout: float = 0.25

    @property
    def loss_coefficients(self):
        return {"error": 1.0, "size": 0.1}

    def init_params(self, key):
        kernel = jnp.sin(jnp.arange(WIDTH * WIDTH) + jax.random.key_data(key)[-1]).reshape(WIDTH, WIDTH)
        return {"dense": {"kernel": kernel, "bias": jnp.full(WIDTH, 0.5, jnp.float32)}}

    def init_carry(self, rows):
        return {"memory": jnp.zeros((rows, WIDTH)), "age": jnp.zeros(rows, jnp.int32)}

    def loss_weights(self, batch):
        return {"error": batch.weights_B.sum(), "size": (batch.weights_B > 1).sum().astype(jnp.float32)}

    def measure(self, params, carry, batch, noise):
        inputs_BW = batch.inputs_BW + 0.5 * carry["memory"]
        if noise is not None:
            places_BW = (noise.rows_B[:, None] * WIDTH + jnp.arange(WIDTH)).astype(jnp.uint32)
            bits_BW = (places_BW + noise.step_seed) * np.uint32(0x9E3779B1)
            inputs_BW *= (bits_BW >> 24) >= self.dropout * 256
        outputs_BW = jnp.tanh(inputs_BW @ params["dense"]["kernel"] + params["dense"]["bias"])
        errors_B = jnp.square(outputs_BW - batch.targets_BW).mean(axis=1)
        weights = self.loss_weights(batch)
        terms = {
            "error": Term((errors_B * batch.weights_B).sum(), weights["error"]),
            "size": Term(
                (jnp.square(outputs_BW).mean(axis=1) * (batch.weights_B > 1)).sum(), weights["size"]
            ),
        }
        return terms, {"memory": outputs_BW, "age": carry["age"] + 1}


class ToyTokenizer:
    def save(self, folder):
        (folder / "vocabulary.txt").write_text("a\nb\n")


def toy_config(settings=None):
    return build(PretrainConfig, SETTINGS | (settings or {}))


def toy_trainer(settings=None, task=None, platform=None, **options):
    """With another `platform`, it runs here the form of the step that such devices get."""
    config = toy_config(settings)
    placement = Placement(config.execution)
    placement.platform = platform or placement.platform
    return make_trainer(task or ToyTask(), placement, config.optimizer, config.train, config.seed, **options)


def shared_trainer(settings=None):
    """A trainer holds no state, so tests with equal settings share one, and its compiled programs."""
    return _trainer_for(toy_config(settings))


@functools.cache
def _trainer_for(config):
    return make_trainer(ToyTask(), Placement(config.execution), config.optimizer, config.train, config.seed)


@functools.cache
def _evaluator_for(devices, fsdp):
    return Evaluator(ToyTask(), Placement(ExecutionConfig(devices=devices, fsdp=fsdp)))


def toy_spec(settings=None, fingerprint="abc"):
    sources = [RecordedData(fingerprint, 1.0, "store")]
    return RunSpec("pretrain", toy_config(settings), sources, ToyTokenizer(), {"parameters": 20})


def run_toy(workdir, settings=None, observer=None, **job_fields):
    trainer = shared_trainer(settings)
    evaluator = _evaluator_for(trainer.placement.execution.devices, trainer.placement.execution.fsdp)

    def evaluate(step, params):
        return {"loss": evaluator(params, 8, [Group(2, ToyBatches())])["error"].mean}

    job = Job(trainer, ToyBatches(), evaluate, tokens_per_step=64)._replace(**job_fields)
    return train(workdir, toy_spec(settings), job, observer)


def lines_of(workdir, name="metrics.jsonl"):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return [json.loads(line, parse_constant=refuse) for line in (workdir / name).read_text().splitlines()]


def assert_same_bits(tree, other):
    as_bytes = lambda leaf: np.asarray(leaf).tobytes()  # noqa: E731
    assert jax.tree.map(as_bytes, tree) == jax.tree.map(as_bytes, other)


def contents_of(folder):
    """Every file but the lock, which names the last process that held it."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != "lock"]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def without_timings(lines):
    timings = ("tokens_per_second", "batch_wait_share")
    return [{key: value for key, value in line.items() if key not in timings} for line in lines]


def assert_same_run(workdir, reference):
    assert_same_bits(Run(workdir).params(), Run(reference).params())
    assert without_timings(lines_of(workdir)) == without_timings(lines_of(reference))
