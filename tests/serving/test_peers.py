"""ONNX files of released models, and in sentence-transformers' ONNX back end."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import structxl_jax as sx
from structxl_jax.interop.load import load_model
from structxl_jax.models.pooling import TextBatch
from structxl_jax.serving import files
from structxl_jax.serving.graph import write
from structxl_jax.serving.program import STATES, Program
from structxl_jax.serving.runtime import Session
from tests.interop import oracles
from tests.interop.embedders import write_cross_encoder, write_embedder
from tests.serving.cards import onnx_outputs

pytestmark = pytest.mark.full
_BACK_END = """
import json, sys
from sentence_transformers import CrossEncoder, SentenceTransformer

texts, results = json.loads(sys.argv[1]), []
for file in ({}, {"file_name": "onnx/model_int8.onnx"}):
    results.append(SentenceTransformer("embedder", backend="onnx", model_kwargs=dict(file)).encode(texts))
    ranker = CrossEncoder("ranker", backend="onnx", model_kwargs=dict(file))
    results.append(ranker.predict([*zip(texts, texts)]))
print(json.dumps([result.tolist() for result in results]))
"""


@pytest.mark.optimized
@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "answerdotai/ModernBERT-base"])
def test_a_released_model_keeps_its_states(public_data, tmp_path, name):
    model = load_model(name)
    texts = oracles.cut_to_tokens(model.tokenizer, oracles.english(public_data, 50), (100, 70))
    write(Program.of(model).graph(), tmp_path / "model.onnx")
    session = Session(tmp_path / "model.onnx")
    for ids, expected in zip(model.tokenizer.encode(texts), sx.load(name).states(texts), strict=True):
        row = model.tokenizer.template_for(model.config).lay_out([ids], model.tokenizer.special)
        batch = TextBatch.of_whole_texts(row.token_L[None], row.segment_L[None], row.token_L[None] >= 0)
        np.testing.assert_allclose(session(batch)[STATES][0], expected, atol=1e-4, rtol=1e-4)


def test_sentence_transformers_runs_both_files(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MOST_FOR_LOGITS", 2)  # random weights give all pairs nearly the same score
    texts = ["w7 w8 w9 w10 w11", "w12", "w20 w30 w21"]
    (tmp_path / "texts.txt").write_text(
        "\n".join(f"w{a} w{b} w9" for a in range(6, 16) for b in range(20, 30))
    )
    for name, writer in [("embedder", write_embedder), ("ranker", write_cross_encoder)]:
        sx.export(writer(tmp_path / f"in-{name}"), tmp_path / name, int8=True, data=tmp_path / "texts.txt")
    environment = os.environ | {"PYTHONPATH": str(Path(sys.prefix, "optimum")), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-c", _BACK_END, json.dumps(texts)]
    vectors, scores, *in_int8 = json.loads(subprocess.check_output(command, cwd=tmp_path, env=environment))

    np.testing.assert_allclose(vectors, sx.load(tmp_path / "in-embedder").embed(texts), atol=1e-5)
    records = sx.load(tmp_path / "in-ranker").predict([{"query": text, "text": text} for text in texts])
    np.testing.assert_allclose(scores, [1 / (1 + np.exp(-each["prediction"])) for each in records], atol=1e-5)
    np.testing.assert_allclose(
        in_int8[0], onnx_outputs(tmp_path / "embedder", texts, "model_int8.onnx")[0], atol=1e-2
    )
    assert 0 < abs(np.subtract(in_int8[1], scores)).max() < 0.02
