"""A cross-encoder, which reads a query together with each of its best passages."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from structxl_jax.data.labelled.examples import Example, Examples
from structxl_jax.errors import InputError
from structxl_jax.inference.configs import tuned_config
from structxl_jax.inference.predictor import Predictor
from structxl_jax.interop.model import LoadedModel
from structxl_jax.interop.task_heads import trained_head
from structxl_jax.tasks.registry import TASKS
from structxl_jax.training.devices.placement import Placement

DEPTH = 20


def require_depth(depth: int | None, has_reranker: bool) -> None:
    if depth is not None and not has_reranker:
        raise InputError("--rerank-depth would have no effect: it is for --rerank. Leave it out.")
    if depth is not None and (not isinstance(depth, int) or depth < 2):
        raise InputError(f"--rerank-depth is {depth!r}. Give a whole number that is at least 2.")


class Reranker:
    def __init__(self, model: LoadedModel, depth: int | None, dtype: str, placement: Placement) -> None:
        if not ((head := trained_head(model)) and TASKS[head.name].predicts_one_number):
            raise InputError(
                f"--rerank {model.name}: it gives no single score for a query and a passage. Give a "
                "cross-encoder, such as cross-encoder/ms-marco-MiniLM-L6-v2."
            )
        self.depth = depth or DEPTH
        config = tuned_config(model, {"task.name": "rank", "train.dtype": dtype})
        self._predictor = Predictor.of(model, dataclasses.replace(config, execution=placement.execution))

    def scores(self, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
        rows = [Example("a query", number, pair) for number, pair in enumerate(pairs)]
        encoded = self._predictor.encode(Examples("queries", rows, ("query", "passage"), ""), warn=False)
        return np.array([record["prediction"] for record in self._predictor.predict(encoded)])
