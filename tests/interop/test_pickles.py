"""PyTorch writes the files, and is the oracle."""

import collections
import io
import sys

import numpy as np
import pytest

from structxl_jax.interop.weight_files import read_pickle, read_tensors

pytestmark = pytest.mark.full


@pytest.mark.parametrize("is_zip", [True, False])
def test_every_layout_and_dtype_is_read_without_pytorch(torch, tmp_path, monkeypatch, is_zip):
    whole = torch.arange(24.0).reshape(4, 6) / 7
    named = torch.nn.LayerNorm(3).state_dict() | {
        "whole": whole,
        "transposed": whole.T,
        "part": whole[1:3, 2::2],
        "expanded": torch.arange(5).expand(2, -1),
        "scalar": whole[2, 3],
        "empty": torch.zeros(0, 3),
        "parameter": torch.nn.Parameter(whole + 1),
    }
    kinds = (torch.float64, torch.float16, torch.bfloat16, torch.int32, torch.uint8, torch.bool)
    named |= {str(kind): whole.to(kind) for kind in kinds}
    besides = [{1}, b"x", collections.Counter("aa"), whole.shape, whole.device, whole.dtype]
    torch.save({"model": named, "more": besides}, tmp_path / "w.bin", _use_new_zipfile_serialization=is_zip)
    expected = {name: (str(x.dtype), x.detach().double().numpy()) for name, x in named.items()}

    monkeypatch.setitem(sys.modules, "torch", None)
    actual = read_tensors([tmp_path / "w.bin"])
    assert actual.keys() == expected.keys()
    for name, (dtype, values) in expected.items():
        assert f"torch.{actual[name].dtype}" == dtype
        np.testing.assert_array_equal(actual[name].astype(np.float64), values, strict=True)


@pytest.mark.parametrize(("size", "offset", "stride"), [(4, 2, 1), (4, 0, 2), (4, 1, -1), (0, 0, 1)])
def test_a_tensor_cannot_reach_outside_its_storage(torch, size, offset, stride):
    class Stray:
        def __reduce__(self):
            rebuild, (storage, *_) = torch.zeros(size).__reduce_ex__(2)
            return rebuild, (storage, offset, (3,), (stride,))

    torch.save(Stray(), file := io.BytesIO())
    file.seek(0)
    with pytest.raises(ValueError, match="outside its storage"):
        read_pickle(file)
