"""The shape of the step that an accelerator would get. Nothing is compiled or run."""

import functools
import re

import numpy as np
import pytest

from structxl_jax.config_files import load_pretrain_config
from structxl_jax.data.objectives.batches import blank_batch
from structxl_jax.jobs.pretrain import build_task, build_trainer
from structxl_jax.training.devices.placement import Placement

HEADS = 6  # no other axis has this size
SHAPE = {"model.layers": 4, "model.width": 48, "model.heads": HEADS, "model.inner_width": 80}


@functools.cache
def traced(recipe):
    config = load_pretrain_config(
        f"{recipe}:tiny", SHAPE | {"execution.fsdp": 4, "train.batch_size": 16, "train.dtype": "bfloat16"}
    )
    trainer = build_trainer(build_task(config, np.zeros(500, np.float32), "tpu"), Placement(config.execution))
    return trainer.trace(blank_batch(config, 1))


@functools.cache
def lowered(recipe, platform="tpu"):
    return traced(recipe).lower(lowering_platforms=(platform,)).as_text()


def signatures(text, operation):
    """The types of each use of an operation, which follow its body if it has one."""
    return re.findall(rf'(?s)"stablehlo\.{operation}".*? : (\(tensor<[^\n]*)', text)


def by_head(text):
    return [
        types for types in signatures(text, "(?:gather|scatter)") if re.search(rf"x{HEADS}x\d+x\d+x", types)
    ]


@pytest.mark.parametrize("recipe", ["structxl", "structxl2"])
def test_attention_has_no_gather_or_scatter(recipe):
    assert by_head(lowered(recipe)) == []


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_other_devices_keep_the_gather_that_they_are_quick_at(platform):
    assert by_head(lowered("structxl", platform))


@pytest.mark.parametrize("recipe", ["structxl", "structxl2", "bert"])
def test_no_weight_is_multiplied_in_float32(recipe):
    products = re.findall(r"stablehlo.dot_general.* : \((.*)\) ->", lowered(recipe))
    in_float32 = [types for types in products if "f32" in types and re.search(r"48x(48|80|500)x", types)]
    assert len(products) > 20 and in_float32 == []


@pytest.mark.parametrize("recipe", ["structxl2", "bert"])
def test_fsdp_gathers_one_matrix_at_a_time_in_bfloat16_and_scatters_its_gradient(recipe):
    text = lowered(recipe)
    gathers, scatters, sums = (
        signatures(text, operation) for operation in ("all_gather", "reduce_scatter", "all_reduce")
    )
    assert {types for types in gathers if "<48x80" in types} == {"(tensor<48x20xbf16>) -> tensor<48x80xbf16>"}
    assert {types for types in scatters if "48x80" in types} == {"(tensor<48x80xf32>) -> tensor<48x20xf32>"}
    assert any("4x48x20xf32" in types for types in sums)
    assert not any("48x80" in types for types in sums)
