import logging

import jax
import numpy as np
import pytest

from structxl_jax.config_files import load_pretrain_config
from structxl_jax.data.objectives.batches import blank_batch
from structxl_jax.errors import InputError
from structxl_jax.jobs.pretrain import build_task
from structxl_jax.tasks.compute import compute_for, obstacle_to_kernel, suggest_bfloat16
from structxl_jax.training.devices import utilization as processor


@pytest.mark.parametrize(
    ("flag", "size", "dtype", "platform", "is_said"),
    [
        ("amx_bf16", "base", "auto", "cpu", True),
        ("avx512_bf16", "base", "auto", "cpu", True),
        ("avx512f", "base", "auto", "cpu", False),
        ("amx_bf16", "tiny", "auto", "cpu", False),
        ("amx_bf16", "base", "float32", "cpu", False),
        ("amx_bf16", "base", "auto", "tpu", False),
    ],
)
def test_bfloat16_is_suggested_where_it_would_pay(
    flag, size, dtype, platform, is_said, tmp_path, monkeypatch, caplog
):
    (info := tmp_path / "cpuinfo").write_text(f"flags\t\t: fpu avx2 {flag} fsrm\n")
    monkeypatch.setattr(processor, "_CPU_INFO", info)
    with caplog.at_level(logging.INFO, "structxl_jax"):
        suggest_bfloat16(load_pretrain_config(f"xlnet:{size}", {"train.dtype": dtype}), platform)
    assert ("train.dtype=bfloat16" in caplog.text) == is_said


@pytest.mark.parametrize(
    ("recipe", "keys", "platform", "cause"),
    [
        ("structxl2", {}, "cpu", "needs a GPU or a TPU"),
        ("xlnet", {}, "gpu", "needs the absolute or rotary backbone"),
        ("bert", {"model.distance_buckets": 32}, "tpu", "bias"),
        ("bert", {"model.dropout": 0.1}, "gpu", "no dropout"),
        ("structxl2", {"train.dtype": "float32"}, "gpu", "bfloat16"),
        ("structxl2", {"model.heads": 8}, "gpu", "multiple of 8"),
        ("structxl2", {"execution.deterministic": True}, "gpu", "bit for bit"),
    ],
)
def test_a_kernel_that_cannot_do_the_work_is_refused(recipe, keys, platform, cause):
    config = load_pretrain_config(f"{recipe}:tiny", keys | {"execution.kernel": "stock"})
    with pytest.raises(InputError, match=cause):
        compute_for(config, platform)


@pytest.mark.parametrize(
    ("platform", "fsdp", "scans"), [("gpu", 1, False), ("gpu", 2, True), ("tpu", 1, True), ("cpu", 1, True)]
)
def test_a_gpu_unrolls_a_deep_model_unless_it_is_sharded(platform, fsdp, scans):
    config = load_pretrain_config("structxl2:base", {"execution.fsdp": fsdp})
    assert compute_for(config, platform).scan_layers == scans


@pytest.mark.parametrize("recipe", ["structxl2", "bert"])
def test_the_backward_pass_keeps_next_to_nothing_in_float32(recipe):
    def kept_bytes(rows):
        config = load_pretrain_config(f"{recipe}:base", {"model.layers": 4, "data.length": 64})
        task, batch = build_task(config, np.zeros(1000, np.float32), "gpu"), blank_batch(config, rows)
        params = jax.eval_shape(task.init_params, jax.random.key(0))
        backward = jax.eval_shape(
            lambda p: jax.vjp(lambda p: task.measure(p, None, batch, None)[0], p)[1], params
        )
        kept = jax.tree.leaves(backward)
        return np.array(
            [sum(x.size * x.dtype.itemsize for x in kept if x.dtype == t) for t in ("float32", "bfloat16")]
        )

    wide, narrow = kept_bytes(2) - kept_bytes(1)
    assert wide < 0.1 * narrow


@pytest.mark.parametrize(("suffix", "is_asked"), [("", True), ("=true --other", True), ("=false", False)])
def test_xlas_flag_for_determinism_rules_out_cudnn_but_not_splash(monkeypatch, suffix, is_asked):
    monkeypatch.setenv("XLA_FLAGS", f"--xla_gpu_deterministic_ops{suffix}")
    config = load_pretrain_config("structxl2:base", {})
    assert bool(obstacle_to_kernel(config, "gpu")) == is_asked
    assert obstacle_to_kernel(config, "tpu") is None
