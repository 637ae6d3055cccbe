"""tests/interop/test_families.py holds this backbone to transformers."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from structxl_jax.config.schema import ModelConfig
from structxl_jax.config_files import load_pretrain_config
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.encoder import Compute, Encoder
from structxl_jax.models.pretraining import PretrainingModel
from structxl_jax.models.streams import Rows
from structxl_jax.tasks.flops import flops_per_step
from tests.models.oracles import random_params

PIECES = 30
LOCAL = ModelConfig("rotary", layers=2, width=32, heads=2, inner_width=8, layer_pattern="L", local_reach=3)


def rows_of(token_BL, length=None):
    present_BL = np.broadcast_to(np.arange(token_BL.shape[1]) < (length or token_BL.shape[1]), token_BL.shape)
    return Rows(token_BL, np.zeros_like(token_BL), present_BL)


def test_two_local_layers_carry_a_token_twice_their_reach_and_no_further():
    encoder = Encoder(LOCAL, PIECES)
    token_BL = np.full((2, 40), 7)
    token_BL[1, 20] = 8
    states = jax.jit(encoder.apply)({"params": random_params(encoder)}, rows_of(token_BL)).content_BRD
    assert np.flatnonzero((states[0] != states[1]).any(axis=1)).tolist() == list(range(14, 27))


def test_local_layers_cost_in_proportion_to_the_length():
    def lowered_flops(length):
        model, rows = PretrainingModel(LOCAL, PIECES, 0), rows_of(np.zeros((1, length), np.int32))
        read_BR = np.arange(length // 3)[None]
        gradient = jax.grad(
            lambda params: model.apply({"params": params}, rows, read_BR=read_BR).token_BRV.sum()
        )
        return jax.jit(gradient).lower(random_params(model)).cost_analysis()["flops"]

    def counted_flops(length):
        keys = {"model.layer_pattern": "L", "data.length": length, "optimizer.name": "adamw"}
        return flops_per_step(load_pretrain_config("modernbert:tiny", keys), PIECES)

    assert lowered_flops(1200) / lowered_flops(300) == pytest.approx(4, rel=0.03)
    assert counted_flops(1200) / counted_flops(300) == pytest.approx(4, rel=0.03)


@functools.cache
def gradient_under(compute):
    """Of four layers, so that a scan takes the first two, the third is unrolled, and the last is sparse."""
    model = PretrainingModel(dataclasses.replace(LOCAL, layers=4, layer_pattern="GL"), PIECES, 0, compute)
    rows = rows_of(np.random.default_rng(0).integers(PIECES, size=(2, 20)), 17)

    def loss(params):
        dropout, read_BR = Dropout.seeded(0.1, jnp.uint32(1), jnp.arange(2)), np.array([[1, 5], [2, 16]])
        predictions = model.apply({"params": params}, rows, read_BR=read_BR, dropout=dropout)
        return jax.nn.log_softmax(predictions.token_BRV)[..., 3].sum()

    gradients = jax.jit(jax.grad(loss))(random_params(model))
    return np.concatenate([np.ravel(np.asarray(leaf)) for leaf in jax.tree.leaves(gradients)])


@pytest.mark.parametrize(
    ("compute", "tolerance"),
    [
        pytest.param(Compute(scan_layers=True, remat="layer"), 1e-5, id="scanned"),
        pytest.param(Compute(remat="attention"), 1e-5, id="remat", marks=pytest.mark.full),
        pytest.param(Compute(jnp.bfloat16), 5e-2, id="bfloat16", marks=pytest.mark.full),
    ],
)
def test_how_it_is_computed_changes_the_gradient_only_by_rounding(compute, tolerance):
    expected = gradient_under(Compute())
    assert np.linalg.norm(gradient_under(compute) - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize(("size", "released"), [("base", 149_655_232), ("large", 395_881_664)])
def test_base_and_large_have_the_released_number_of_parameters(size, released):
    model = PretrainingModel(load_pretrain_config(f"modernbert:{size}", {}).model, 50_368, 0)
    shapes = jax.eval_shape(model.init, jax.random.key(0), rows_of(np.zeros((1, 8), np.int32)))
    assert sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes)) == released
