"""Runs an ONNX file in ONNX Runtime, on the CPU."""

import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from structxl_jax.data.preparing.encoding import available_cores
from structxl_jax.errors import InputError
from structxl_jax.models.pooling import TextBatch

_ERRORS_ONLY = 3


def require_extra() -> None:
    for module in ("onnx", "onnxruntime"):
        if not importlib.util.find_spec(module):
            raise InputError(f"--onnx needs {module}. Install it with `pip install 'structxl-jax[onnx]'`.")


class Session:
    def __init__(self, file: Path) -> None:
        # Its official builds report to Microsoft as soon as they start.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = available_cores(), _ERRORS_ONLY
        self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        self._inputs = [port.name for port in self._session.get_inputs()]
        self._outputs = [port.name for port in self._session.get_outputs()]

    def __call__(self, texts: TextBatch) -> Mapping[str, np.ndarray]:
        arrays = {
            "input_ids": texts.token_BL,
            "token_type_ids": texts.segment_BL,
            "attention_mask": texts.present_BL,
        }
        results = self._session.run(None, {name: arrays[name].astype(np.int64) for name in self._inputs})
        return dict(zip(self._outputs, results, strict=True))
