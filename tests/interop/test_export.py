"""What an export holds. test_transformers.py loads exports in transformers."""

import json

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from safetensors.numpy import load_file

from structxl_jax.interop.export import export
from structxl_jax.interop.load import load_model
from tests.interop.folders import assert_same_bits, command, refusal, tensors, without, write_model


def exported(tmp_path, family, named, **config):
    export(load_model(write_model(tmp_path / "in", family, named, **config)), tmp_path / "out")
    return load_file(tmp_path / "out/model.safetensors"), json.loads(
        (tmp_path / "out/config.json").read_text()
    )


@pytest.mark.parametrize("family", ["bert", "xlnet"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.float64])
def test_import_then_export_returns_every_tensor_bit_for_bit(tmp_path, family, dtype):
    named = tensors(family) | {"custom_head.weight": np.array([[-0.0, np.nan, 1e-42, np.inf]])}
    named = {name: tensor.astype(dtype) for name, tensor in named.items()}
    assert_same_bits(exported(tmp_path, family, named)[0], named)
    assert load_model(tmp_path / "out").fingerprint == load_model(tmp_path / "in").fingerprint


def test_a_model_with_no_head_comes_back_with_no_prefix(tmp_path):
    named = {name.removeprefix("bert."): tensor for name, tensor in without(tensors("bert"), "cls.").items()}
    actual, config = exported(tmp_path, "bert", named)
    assert_same_bits(actual, named)
    assert config["architectures"] == ["BertModel"]


def test_a_modelscope_classifier_becomes_a_bert_with_its_labels(tmp_path):
    head = {"head.classifier.weight": np.ones((3, 16), "f"), "head.classifier.bias": np.ones(3, "f")}
    named = without(tensors("bert"), "cls.") | head
    theirs = {"model_type": "structbert", "architectures": ["SbertForSequenceClassification"]}
    actual, config = exported(tmp_path, "bert", named, **theirs, auto_map={"AutoModel": "code.Model"})
    assert (config["model_type"], config["architectures"]) == ("bert", ["BertForSequenceClassification"])
    assert config["num_labels"] == 3 and "auto_map" not in config and "classifier.weight" in actual


def test_a_three_way_head_stays_out_of_the_two_way_slot_and_is_not_lost(tmp_path):
    head = {
        "cls.seq_relationship.weight": np.ones((3, 16), "f"),
        "cls.seq_relationship.bias": np.ones(3, "f"),
    }
    actual, config = exported(tmp_path, "bert", tensors("bert") | head)
    assert_same_bits(actual, without(tensors("bert"), "cls.seq_relationship"))
    assert config["architectures"] == ["BertForMaskedLM"]
    assert_same_bits(
        load_model(tmp_path / "out").unused_tensors, {f"structxl.{k}": v for k, v in head.items()}
    )


def test_bi_data_is_exported_as_false(tmp_path):
    assert exported(tmp_path, "xlnet", None, bi_data=True)[1]["bi_data"] is False


def test_a_folder_with_files_is_never_overwritten_and_an_empty_one_is_filled(tmp_path, capsys):
    model, out = write_model(tmp_path / "in", "bert"), tmp_path / "out"
    out.mkdir()
    code, report, _ = command(capsys, "export", "--model", model, "--out", out)
    assert code == 0 and sorted(file.name for file in out.iterdir()) == report["files"]
    assert len({file.stat().st_mode for file in out.iterdir()}) == 1
    (out / "README.md").write_text("mine")
    assert "is not empty" in refusal(capsys, "export", "--model", model, "--out", out)
    assert (out / "README.md").read_text() == "mine"


def test_a_full_disk_leaves_no_half_of_an_export(tmp_path, capsys, monkeypatch):
    def fail(*_, **__):
        raise OSError(28, "No space left on device")

    model = write_model(tmp_path / "in", "bert")
    monkeypatch.setattr(safetensors.numpy, "save_file", fail)
    code, _, err = command(capsys, "export", "--model", model, "--out", tmp_path / "out")
    assert code == 1 and "No space left" in err
    assert list(tmp_path.iterdir()) == [model]
