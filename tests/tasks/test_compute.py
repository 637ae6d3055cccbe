import logging

import pytest

from structxl_jax.config_files import load_pretrain_config
from structxl_jax.tasks.compute import suggest_bfloat16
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
