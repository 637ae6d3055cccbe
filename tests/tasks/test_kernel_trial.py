"""`execution.kernel=auto`, with the CPU standing in for an accelerator that has a kernel."""

import json
import logging
from types import SimpleNamespace

import jax.numpy as jnp
import pytest

import structxl_jax
from structxl_jax.config.schema import ModelConfig, PretrainConfig
from structxl_jax.config_files import load_pretrain_config
from structxl_jax.models.encoder import Compute
from structxl_jax.models.fused_attention import KERNELS
from structxl_jax.tasks import kernel_trial
from structxl_jax.tasks.kernel_trial import Outcome, Shape, try_kernel, with_chosen_kernel
from structxl_jax.training import upgrade
from structxl_jax.training.runs.run import Run
from tests.models.kernels import INTERPRETED
from tests.training.small_runs import SMALL_MODEL, logged, write_corpus

CUDNN = INTERPRETED["cuDNN"]
H100 = SimpleNamespace(platform="gpu", device_kind="H100")


def with_first_rows_mask(query, key, value, block):
    return CUDNN.mix(
        query, key, value, block.replace(visible_BQK=block.visible_BQK[:1] | (block.visible_BQK & False))
    )


def refusing(*_):
    raise NotImplementedError("needs Hopper")


@pytest.mark.parametrize(
    ("mix", "fault"),
    [
        (CUDNN.mix, ""),
        (with_first_rows_mask, "gave another gradient"),
        (lambda *operands: CUDNN.mix(*operands) * jnp.nan, "off by nan"),
        (refusing, "does not run here (NotImplementedError: needs Hopper)"),
    ],
)
def test_the_trial_passes_only_a_kernel_that_agrees(monkeypatch, mix, fault):
    monkeypatch.setattr(kernel_trial, "_TOKENS", 128)
    model, shape = ModelConfig("rotary", 1, 32, 2, layer_pattern="G"), Shape(32, read=8, is_ordered=True)
    outcome = try_kernel(model, Compute(jnp.bfloat16, kernel=CUDNN._replace(mix=mix)), shape)
    assert fault in outcome.fault and bool(outcome.fault) == bool(fault) == (not outcome.speedup)


def began(kernel, device_kind):
    return {
        "config": {"execution": {"kernel": kernel}},
        "facts": {"device_kind": device_kind} if device_kind else {},
    }


@pytest.mark.parametrize(
    ("hosts", "run", "chosen", "said"),
    [
        ([Outcome("", 1.5)], {}, "stock", "Attention is cuDNN: with cuDNN"),
        ([Outcome("", 0.9)], {}, "plain", "0.90 times the speed"),
        ([Outcome("", 1.5), Outcome("is wrong")], {}, "plain", "plain: cuDNN is wrong"),
        ([Outcome("", 0.9)], began("stock", "H100"), "stock", "as when the run began"),
        ([Outcome("", 1.5)], began("plain", "H100"), "plain", "as when the run began"),
        ([Outcome("", 1.5)], began("plain", None), "plain", "as when the run began"),
        ([Outcome("is wrong")], began("stock", "TPU v4"), "plain", "is wrong"),
        ([Outcome("", 1.5)], began("plain", "cpu"), "stock", "1.50 times"),
    ],
)
def test_all_hosts_take_the_faster_one_and_a_resume_keeps_it(monkeypatch, caplog, hosts, run, chosen, said):
    monkeypatch.setattr(kernel_trial, "try_kernel", lambda *_: hosts[0])
    monkeypatch.setattr(kernel_trial.hosts, "gather", lambda own: json.loads(json.dumps([own, *hosts[1:]])))
    with caplog.at_level(logging.INFO, "structxl_jax"):
        config = with_chosen_kernel(load_pretrain_config("structxl2:base", {}), H100, run)
    assert config.execution.kernel == chosen and said in caplog.text


def test_a_model_with_dropout_is_not_tried_and_is_told_why(monkeypatch, caplog):
    monkeypatch.setattr(kernel_trial, "try_kernel", pytest.fail)
    with caplog.at_level(logging.INFO, "structxl_jax"):
        assert with_chosen_kernel(load_pretrain_config("bert:base", {}), H100).execution.kernel == "plain"
    assert "cuDNN has no dropout, and model.dropout is 0.1" in caplog.text


def test_a_run_that_stored_the_removed_kernel_opens():
    assert upgrade.config(PretrainConfig, {"execution": {"kernel": "pallas"}}).execution.kernel == "plain"


@pytest.mark.full
def test_runs_keep_the_choice_and_their_models_serve_where_there_is_no_kernel(tmp_path, monkeypatch):
    write_corpus(store := tmp_path / "store")
    on_one = {"train.steps": 2, "train.dtype": "bfloat16", "model.dropout": 0, "execution.devices": 1}
    examples = [
        {"text": f"w{6 + number} w{7 + number % 2}", "label": "ab"[number % 2]} for number in range(40)
    ]
    trials, calls = [], []

    def favourable(*arguments):
        trials.append(try_kernel(*arguments))
        return trials[-1]._replace(speedup=2.0)

    with monkeypatch.context() as patch:
        patch.setattr(kernel_trial, "_TOKENS", 128)
        patch.setattr(kernel_trial, "try_kernel", favourable)
        patch.setitem(
            KERNELS, "cpu", CUDNN._replace(mix=lambda *all: calls.append(all[0].shape) or CUDNN.mix(*all))
        )
        for _ in range(2):
            structxl_jax.pretrain("structxl2:tiny", store, tmp_path / "run", overrides=SMALL_MODEL | on_one)
            structxl_jax.finetune(
                "classify", examples, tmp_path / "run", tmp_path / "tuned", overrides=on_one
            )
    assert [outcome.fault for outcome in trials] == ["", ""]
    for name in ("run", "tuned"):
        assert Run(tmp_path / name).config_values["execution"]["kernel"] == "stock"
        assert not logged(tmp_path / name, "starts.jsonl")[0]["changed"]
    assert (4, 2, 10, 8) in calls, "the step's own four rows went through the kernel"
    assert structxl_jax.evaluate("heldout", store, tmp_path / "run")["token_loss"] > 0
    assert structxl_jax.load(tmp_path / "tuned").predict([{"text": "w6"}])[0]["prediction"] in "ab"
