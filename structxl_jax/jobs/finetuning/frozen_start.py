"""Starts a new classifier as the best linear head on the frozen encoder's states."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from structxl_jax.data.labelled.features import Cuts, Feature, FeatureSet
from structxl_jax.inference.batching import on_devices
from structxl_jax.inference.predictor import Predictor
from structxl_jax.models.averaging import plain_pooler
from structxl_jax.tasks.linear_heads import FrozenExamples
from structxl_jax.training.devices import hosts
from structxl_jax.training.runs.state import Params

logger = logging.getLogger(__name__)

MOST_EXAMPLES = 10_000  # a head hardly gains from more, and takes long to fit


def sample_of(features: Sequence[Feature]) -> np.ndarray:
    """The numbers of at most about `MOST_EXAMPLES`, with each class in its share and none left out."""
    class_N = np.array([feature.target for feature in features])
    spread = np.argsort(class_N, kind="stable")[:: -(-len(features) // MOST_EXAMPLES)]
    return np.union1d(spread, np.unique(class_N, return_index=True)[1])


class FrozenStart:
    def __init__(
        self, predictor: Predictor, params: Params, features: Sequence[Feature], fold_N: np.ndarray
    ) -> None:
        task = predictor.task
        logger.info("Fitting a head to the frozen encoder's states.")
        self._params = {**params, "pooler": plain_pooler(task.model, params["pooler"])}
        class_N = np.array([feature.target for feature in features], int)
        weight_C = np.array(task.head.weights or [1.0] * task.head.outputs)
        self._examples = FrozenExamples(self._vectors(predictor, features), class_N, weight_C, fold_N)
        # For the examples that a fold holds out.
        self._method, self.held_out_logits = self._examples.best_method()

    def params(self, held_out: int | None = None) -> Params:
        """With a head that has seen all examples, or all but one fold."""
        examples = self._examples
        # The hosts' libraries may round differently, and their weights must be the same.
        head = hosts.on_first_host(
            lambda: [x.tolist() for x in examples.softened(examples.fit(self._method, held_out))]
        )
        kernel, bias = (np.array(x, np.float32) for x in head)
        return {**self._params, "classifier": {"kernel": kernel, "bias": bias}}

    def _vectors(self, predictor: Predictor, features: Sequence[Feature]) -> np.ndarray:
        """What the classifier reads, as the logits of one that changes nothing."""
        task, width = predictor.task, predictor.task.model.width
        head = dataclasses.replace(task.head, labels=tuple(map(str, range(width))), weights=())
        identity = {"kernel": np.eye(width, dtype=np.float32), "bias": np.zeros(width, np.float32)}
        params = on_devices({**self._params, "classifier": identity}, predictor.placement)
        reader = dataclasses.replace(predictor, task=dataclasses.replace(task, head=head), params=params)
        return np.array(
            [output["logits"] for output in reader.outputs(FeatureSet([], list(features), Cuts()))]
        )
