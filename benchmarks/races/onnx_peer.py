"""ONNX Runtime as one would serve with it: a tokenizer, and small batches of like length."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from structxl_jax.data.preparing.encoding import available_cores

_FLOAT_TOKENS, _INT8_TOKENS = 512, 1024  # of a batch: the fastest of 256 to 8,192

Model = Callable[[Sequence[str]], np.ndarray]


def served(file: Path | str, tokenizer_file: Path | str, length: int) -> Model:
    """Gives a file's logits or vectors. One that has only states is pooled as all-MiniLM-L6-v2 is."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    tokenizer, options = Tokenizer.from_file(str(tokenizer_file)), onnxruntime.SessionOptions()
    tokenizer.enable_truncation(length)
    tokenizer.no_padding()
    options.intra_op_num_threads = available_cores()
    session = onnxruntime.InferenceSession(file, options)
    batch_tokens = _FLOAT_TOKENS if Path(file).name == "model.onnx" else _INT8_TOKENS
    output = session.get_outputs()[-1].name

    def of_batch(rows: Sequence[list[int]]) -> np.ndarray:
        id_BL, mask_BL = np.zeros((2, len(rows), len(rows[0])), np.int64)
        for number, row in enumerate(rows):
            id_BL[number, : len(row)], mask_BL[number, : len(row)] = row, 1
        inputs = {"input_ids": id_BL, "attention_mask": mask_BL, "token_type_ids": np.zeros_like(id_BL)}
        (result,) = session.run([output], inputs)
        if result.ndim == 2:
            return result
        total_BD = (mask_BL[:, None].astype(np.float32) @ result)[:, 0]
        return total_BD / np.linalg.norm(total_BD, axis=1, keepdims=True)

    def model(texts: Sequence[str]) -> np.ndarray:
        rows = [row.ids for row in tokenizer.encode_batch_fast(texts)]
        order, done, parts = np.argsort([-len(row) for row in rows]), 0, []
        while done < len(rows):
            count = max(1, batch_tokens // len(rows[order[done]]))
            parts.append(of_batch([rows[index] for index in order[done : done + count]]))
            done += count
        return np.concatenate(parts)[np.argsort(order)]

    return model
