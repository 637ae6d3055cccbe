"""`export --onnx` and `--int8` on a small embedder: what is printed, and what is not written."""

import csv
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import structxl_jax as sx
from structxl_jax.serving import files, graph, int8, rules
from tests.interop.embedders import update_json, write_embedder, write_json
from tests.interop.folders import PIECES, command, refusal
from tests.serving.cards import onnx_outputs

random = np.random.default_rng(0)
TEXTS = [" ".join(f"w{n}" for n in random.integers(6, PIECES, 3 + count % 6)) for count in range(60)]


@pytest.fixture
def model(tmp_path):
    return write_embedder(tmp_path / "model")


@pytest.fixture
def words(model, tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    return ["export", "--model", model, "--out", tmp_path / "out", "--data", tmp_path / "texts.txt"]


def test_the_figures_are_those_of_the_files(model, words, tmp_path, capsys):
    _, report, printed = command(capsys, *words, "--int8")
    found = report["onnx"]["files"]
    assert list(found) == [name for name in report["files"] if name.startswith("onnx/")]
    assert [each["bytes"] for each in found.values()] == [
        (tmp_path / "out" / n).stat().st_size for n in found
    ]
    assert "Measured on 48 of your texts" in printed

    ours = sx.load(model).embed(TEXTS)
    np.testing.assert_allclose(onnx_outputs(tmp_path / "out", TEXTS)[0], ours, atol=1e-5)
    error = onnx_outputs(tmp_path / "out", TEXTS, "model_int8.onnx")[0] - ours
    unexplained = 100 * np.square(error).sum() / np.square(ours - ours.mean(axis=0)).sum()
    assert found["onnx/model_int8.onnx"]["unexplained"] == pytest.approx(unexplained, rel=0.4)


def test_int8_weights_cannot_overflow_without_vnni(words, tmp_path, capsys):
    command(capsys, *words, "--int8")
    stored = onnx.load(tmp_path / "out/onnx/model_int8.onnx").graph
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in stored.initializer}
    kernels = [arrays[node.input[1]] for node in stored.node if node.op_type == "MatMulIntegerToFloat"]
    assert len(kernels) == 12 and all(2 * 255 * int(abs(kernel).max()) < 2**15 for kernel in kernels)


def test_an_embedder_that_one_scale_spoils_gets_a_scale_for_each_token(words, capsys, monkeypatch):
    by_batch = int8._by_batch
    monkeypatch.setattr(int8, "_by_batch", lambda new, x, kernel, bias: by_batch(new, x, 2 * kernel, bias))
    report = command(capsys, *words, "--int8")[1]["onnx"]
    assert report["int8_scales"] == "token" and report["files"]["onnx/model_int8.onnx"]["agreement"] > 99


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ((int8, "_WEIGHT_LIMIT", 1), "Give --onnx in the place of --int8"),
        ((rules, "MASKED", -1.0), "differs from it by up to"),
    ],
)
def test_a_file_that_disagrees_leaves_no_export(words, tmp_path, capsys, monkeypatch, patch, message):
    monkeypatch.setattr(*patch)
    code, _, printed = command(capsys, *words, "--int8")
    assert code == 1 and message in printed
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "texts.txt"]


def test_the_jobs_own_agreement_counts_too(words, capsys, monkeypatch):
    for name, value in [("_DECIDING_TEXTS", 10), ("_LEAST_AGREEMENT", 100)]:
        monkeypatch.setattr(files, name, value)
    assert "and the limit is 100%" in command(capsys, *words, "--int8")[2]


def test_weights_that_one_file_cannot_hold_lie_beside_it(model, words, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(graph, "_MOST_INLINE_BYTES", 0)
    assert "onnx/model.onnx_data" in command(capsys, *words, "--onnx")[1]["files"]
    assert len({file.stat().st_mode for file in (tmp_path / "out/onnx").iterdir()}) == 1
    np.testing.assert_allclose(
        onnx_outputs(tmp_path / "out", TEXTS)[0], sx.load(model).embed(TEXTS), atol=1e-5
    )


def test_the_vector_has_the_prompt_the_case_the_cut_and_the_lexical_vectors(tmp_path):
    settings = {"prompts": {"document": "W6 "}, "truncate_dim": 12}
    model = write_embedder(tmp_path / "model", encoder={"do_lower_case": True}, **settings)
    update_json(model / "tokenizer_config.json", truncation_side="left")
    write_json(model / "1_Pooling/config.json", {"embedding_dimension": 16, "pooling_mode": ["max", "mean"]})
    sx.finetune("adapt", [{"text": text} for text in TEXTS], model, tmp_path / "adapted")
    sx.export(tmp_path / "adapted", tmp_path / "out", onnx=True)
    texts = ["W7 w9 w7 w7", "", " ".join(TEXTS[:5]), "w8 [SEP] w9"]
    expected = sx.load(tmp_path / "adapted").embed(texts)
    assert abs(expected - sx.load(model).embed(texts)).max() > 1e-3
    np.testing.assert_allclose(onnx_outputs(tmp_path / "out", texts)[0], expected, atol=1e-5)


def test_a_model_that_pools_without_its_prompt_gives_only_states(model, words, tmp_path, capsys):
    update_json(model / "config_sentence_transformers.json", prompts={"query": "w6 "})
    update_json(model / "1_Pooling/config.json", include_prompt=False)
    command(capsys, *words, "--onnx")
    assert [port.name for port in onnx.load(tmp_path / "out/onnx/model.onnx").graph.output] == [
        "last_hidden_state"
    ]
    states, _ = onnx_outputs(tmp_path / "out", TEXTS[:1])
    np.testing.assert_allclose(states, sx.load(model).states(TEXTS[:1]), atol=1e-5)


def test_wrong_input_is_refused_before_anything_is_written(words, tmp_path, capsys, monkeypatch):
    assert "Add --onnx or --int8" in refusal(capsys, *words)
    assert "export does not use train.steps" in refusal(capsys, *words, "--onnx", "--config.train.steps=1")
    assert "Give --data" in refusal(capsys, *words[:-2], "--onnx", "--config.data.format=csv")
    with (tmp_path / "few.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("a", "b"), *zip(TEXTS, TEXTS[:3] * 20, strict=True)])
    few = [*words[:-1], tmp_path / "few.csv", "--onnx", "--config.data.text_columns=b"]
    assert "has 3 distinct texts" in refusal(capsys, *few)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "structxl-jax[onnx]" in refusal(capsys, *words, "--onnx")
    assert not (tmp_path / "out").exists()


def test_onnx_runtime_starts_with_its_telemetry_off(tmp_path):
    program = """
import os, sys
class Spy:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            sys.exit(os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.meta_path.insert(0, Spy())
import structxl_jax.jobs.export
from structxl_jax.serving.runtime import Session
Session("absent.onnx")
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert (
        subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True).stderr == b"1\n"
    )
