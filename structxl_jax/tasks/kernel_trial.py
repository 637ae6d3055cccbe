"""`execution.kernel=auto`: tries the platform's fused attention against the plain one, on the device."""

import dataclasses
import functools
import logging
import statistics
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from structxl_jax.config.keys import flatten
from structxl_jax.config.schema import FinetuneConfig, ModelConfig, PretrainConfig
from structxl_jax.data.objectives.batches import slot_counts
from structxl_jax.errors import first_line
from structxl_jax.models.backbones.network import network_of
from structxl_jax.models.encoder import Compute, Encoder
from structxl_jax.models.fused_attention import KERNELS
from structxl_jax.models.streams import Memory, Rows
from structxl_jax.tasks.compute import Config, compute_for, obstacle_to_kernel, with_kernel
from structxl_jax.training.devices import hosts
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.optimizer import is_matrix
from structxl_jax.training.runs.state import Params

logger = logging.getLogger(__name__)

DEVICE_FACT = "device_kind"
_TOLERANCE = 0.1  # of the worst matrix's gradient: rounding gives about 0.01, and a wrong mask over 0.5
_TOKENS, _VOCAB_SIZE, _DOCUMENTS, _TIMINGS = 8192, 256, 4, 5


class Shape(NamedTuple):
    """Of a run's rows."""

    length: int
    read: int = 1  # the positions that a head reads, or the targets
    is_ordered: bool = False
    memory_length: int = 0
    reuse_length: int = 0

    @classmethod
    def of(cls, config: PretrainConfig | FinetuneConfig) -> "Shape":
        if isinstance(config, FinetuneConfig):
            return cls(config.data.length)
        data, is_ordered = config.data, config.objective.tokens == "permutation"
        return cls(data.length, slot_counts(config)[0], is_ordered, data.memory_length, data.reuse_length)


class Outcome(NamedTuple):
    fault: str  # empty if the kernel ran, and agreed
    speedup: float = 0.0


def with_chosen_kernel(config: Config, placement: Placement, run: Mapping[str, Any] = {}) -> Config:
    """With `plain` or `stock` in the place of `auto`. `run` describes the run that is resumed, if any."""
    if config.execution.kernel != "auto":
        return config
    return with_kernel(config, _takes_kernel(config, placement, run))


def _takes_kernel(
    config: PretrainConfig | FinetuneConfig, placement: Placement, run: Mapping[str, Any]
) -> bool:
    if (kernel := KERNELS.get(placement.platform)) is None:
        return False
    if obstacle := obstacle_to_kernel(config, placement.platform):
        logger.info("Attention is plain: %s %s.", kernel.name, obstacle)
        return False
    began = flatten(run)
    if run and began.get(f"facts.{DEVICE_FACT}", placement.device_kind) == placement.device_kind:
        is_fused = began.get("config.execution.kernel") == "stock"
        logger.info("Attention is %s, as when the run began.", kernel.name if is_fused else "plain")
        return is_fused
    logger.info("Trying %s's attention on a small batch.", kernel.name)
    compute = dataclasses.replace(compute_for(config, placement.platform), kernel=kernel)
    own = try_kernel(config.model, compute, Shape.of(config))
    outcomes = [Outcome(*fields) for fields in hosts.gather(own)]  # so that all hosts compile one program
    if fault := next((outcome.fault for outcome in outcomes if outcome.fault), ""):
        logger.warning("Attention is plain: %s %s.", kernel.name, fault)
        return False
    speedup = min(outcome.speedup for outcome in outcomes)
    logger.info(
        "Attention is %s: with %s, a few layers gave the same gradient at %.2f times the speed.",
        *(kernel.name if speedup > 1 else "plain", kernel.name, speedup),
    )
    return speedup > 1


@functools.cache  # for the trials of a sweep
def try_kernel(model: ModelConfig, compute: Compute, shape: Shape) -> Outcome:
    """On one layer of each kind and a last layer, with the run's shapes but fewer rows."""
    model = dataclasses.replace(model, layers=min(model.layers, len(network_of(model).reaches()) + 1))
    inputs = jax.device_put(_inputs(model, compute, shape))
    expected, plain_seconds = _timed(model, dataclasses.replace(compute, kernel=None), inputs)
    try:
        gradient, seconds = _timed(model, compute, inputs)
    except Exception as error:  # each version of JAX, cuDNN and the TPU compiler refuses in its own way
        return Outcome(f"does not run here ({type(error).__name__}: {first_line(error)})")
    errors = [np.linalg.norm(gradient[name] - true) / np.linalg.norm(true) for name, true in expected.items()]
    if not (worst := np.max(errors)) <= _TOLERANCE:  # so that NaN fails too
        return Outcome(f"gave another gradient, off by {worst:.2g} of its size")
    return Outcome("", plain_seconds / seconds)


def random_weights(shapes: Params, deviation: float, random: np.random.Generator) -> Params:
    """Scales about 1, and all others about 0. Unlike fresh weights, no two are alike."""

    def weight(path: Any, like: jax.ShapeDtypeStruct) -> np.ndarray:
        return random.normal(path[-1].key.endswith("scale"), deviation, like.shape).astype(like.dtype)

    return jax.tree.map_with_path(weight, shapes)


def _inputs(model: ModelConfig, compute: Compute, shape: Shape) -> tuple[Params, Rows, dict[str, Any]]:
    """Rows with several documents, and one with padding. The weights are so large that a wrong mask shows."""
    random, rows, length = np.random.default_rng(0), max(2, _TOKENS // shape.length), shape.length
    place_BL = np.tile(np.arange(length), (rows, 1))
    order_BL, text_B1 = random.permuted(place_BL, axis=1), np.full((rows, 1), length)
    text_B1[-1] -= length // _DOCUMENTS
    fields: dict[str, Any] = {
        "token_BL": random.integers(_VOCAB_SIZE, size=(rows, length)),
        "segment_BL": 0 * place_BL,
        "present_BL": place_BL < text_B1,
        "rank_BL": order_BL if shape.is_ordered else None,
        "query_token_BP": np.zeros((rows, shape.read), np.int32),
        "document_BL": (place_BL * _DOCUMENTS + order_BL[:, :1]) // length,
    }
    batch = Rows(**fields, reuse_length=shape.reuse_length)
    read_BR = order_BL[:, : shape.read] % text_B1
    reads = {"read_BR": read_BR[:, :0], "target_BP": read_BR} if shape.is_ordered else {"read_BR": read_BR}
    memory = Memory.empty(model, rows, shape.memory_length, compute.dtype) if shape.memory_length else None
    shapes = jax.eval_shape(Encoder(model, _VOCAB_SIZE).init, jax.random.key(0), batch)
    return random_weights(shapes, model.width**-0.5, random), batch, reads | {"memory": memory}


def _timed(model: ModelConfig, compute: Compute, inputs: tuple) -> tuple[dict[str, np.ndarray], float]:
    """The gradient of each of the layers' matrices, and the seconds that it takes."""

    def loss(params: Params, rows: Rows, keywords: Mapping[str, Any]) -> jax.Array:
        encoded: Any = Encoder(model, _VOCAB_SIZE, compute).apply(params, rows, **keywords)
        state_BRD = jnp.concatenate([encoded.content_BRD, encoded.query_BPD], axis=1, dtype=jnp.float32)
        return (state_BRD * jax.random.normal(jax.random.key(0), state_BRD.shape)).sum()

    gradient_of = jax.jit(lambda *inputs: jax.grad(loss)(*inputs)["params"]["layers"])

    def seconds() -> float:
        began = time.perf_counter()
        jax.block_until_ready(gradient_of(*inputs))
        return time.perf_counter() - began

    gradient = {name: np.asarray(leaf) for name, leaf in gradient_of(*inputs).items() if is_matrix(name)}
    return gradient, statistics.median(seconds() for _ in range(_TIMINGS))
