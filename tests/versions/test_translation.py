"""Each backbone's ONNX graph, at lengths that JAX never saw. Jaxprs differ between versions of JAX."""

import jax
import numpy as np
import onnx
import pytest

from structxl_jax.config.schema import ModelConfig
from structxl_jax.inference import batching
from structxl_jax.interop.model import LoadedModel
from structxl_jax.models.pooling import EmbeddingModel, Pooling, TextBatch, embed
from structxl_jax.models.pretraining import PretrainingModel
from structxl_jax.serving.graph import write
from structxl_jax.serving.program import VECTOR, Program
from structxl_jax.serving.runtime import Session
from tests.models.oracles import random_params
from tests.text.vocabularies import numbered_tokenizer

PIECES, LENGTHS = 40, np.array([150, 41, 2])
CONFIGS = {
    "absolute": ModelConfig("absolute", 1, 16, 2, 24, max_positions=160, distance_buckets=32),
    "relative": ModelConfig("relative", 1, 16, 2, 24, clamp_distance=100),
    "rotary": ModelConfig("rotary", 2, 16, 2, 24, layer_pattern="GL", local_reach=4),
}


@pytest.mark.parametrize("config", CONFIGS.values(), ids=list(CONFIGS))
def test_one_graph_serves_every_shape_with_the_runtimes_own_kernels(config, tmp_path):
    params = random_params(PretrainingModel(config, PIECES, 0), deviation=0.3)
    write(Program.of(LoadedModel("m", config, numbered_tokenizer(PIECES), params)).graph(), tmp_path / "m")
    onnx.checker.check_model(tmp_path / "m", full_check=True)
    nodes = onnx.load(tmp_path / "m").graph.node
    assert {"LayerNormalization", "Softmax", "Gelu"} <= {node.op_type for node in nodes}

    random, session = np.random.default_rng(0), Session(tmp_path / "m")
    arrays = [random.integers(0, most, (3, 150), np.int32) for most in (PIECES, 2)]
    arrays.append(np.arange(150) < LENGTHS[:, None])
    expected = embed(EmbeddingModel(config, PIECES, Pooling()), params, TextBatch.of_whole_texts(*arrays))
    np.testing.assert_allclose(session(TextBatch.of_whole_texts(*arrays))[VECTOR], expected, atol=1e-5)
    for row, length in enumerate(LENGTHS):
        alone = TextBatch.of_whole_texts(*(array[row : row + 1, :length] for array in arrays))
        np.testing.assert_allclose(session(alone)[VECTOR][0], expected[row], atol=1e-5)


def test_an_option_that_xla_no_longer_knows_is_left_out(monkeypatch):
    monkeypatch.setattr(batching, "_WITHOUT_YNNPACK", {"xla_cpu_gone": ""})
    assert jax.jit(lambda: 1, compiler_options=batching._small_options.__wrapped__())() == 1
