"""The training defaults that follow from the model that a run starts from."""

import logging
from collections.abc import Callable, Collection
from typing import Any, Protocol

from structxl_jax.config.keys import Values
from structxl_jax.config.schema import FinetuneConfig, ModelConfig, PretrainConfig, SweepConfig

logger = logging.getLogger(__name__)

_CONTINUING_RATE, _BASE_WIDTH, _BASE_LAYERS = 2e-5, 768, 12
_NARROW_WIDTH, _MOST_FINETUNING_RATE = 384, 1e-3
_CUT_AS_IN_PAPERS = ("glue:", "snli", "imdb", "race")
_CONTINUING_AT_MOST = {
    "train.steps": 10_000,
    "train.batch_size": 32,
    "train.eval_every": 1000,
    "train.checkpoint_every": 5000,
}


class TrainedModel(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def config(self) -> ModelConfig: ...
    @property
    def trained_length(self) -> int: ...


def for_continuing(requested: Values, users_keys: Collection[str], model: TrainedModel) -> Values:
    """A recipe's values are for starting from scratch. A trained model gets a gentler schedule."""
    defaults = {key: min(most, requested[key]) for key, most in _CONTINUING_AT_MOST.items()}
    # Muon's products outweigh so small a batch, and released weights were not trained by it.
    defaults["optimizer.name"] = "adamw"
    defaults |= _rate_and_length(_CONTINUING_RATE * _BASE_WIDTH / model.config.width, requested, model)
    if model.config.layers > _BASE_LAYERS:
        defaults["execution.remat"] = "layer"
    if "train.batch_size" not in users_keys:
        defaults["execution.accumulation"] = 1  # the recipe's goes with the recipe's batch
    return defaults


def for_finetuning(requested: Values, users_keys: Collection[str], model: TrainedModel) -> Values:
    """A task's values are for Base. Wider models take smaller steps, and narrow ones far larger."""
    width = model.config.width
    rate = requested["optimizer.learning_rate"] * _BASE_WIDTH / width * max(1, _NARROW_WIDTH / width) ** 2
    defaults = _rate_and_length(min(rate, _MOST_FINETUNING_RATE), requested, model)
    # A model that is shorter than a paper's would cut far more than the paper did.
    if model.trained_length < requested["data.length"] and requested["task.name"].startswith(
        _CUT_AS_IN_PAPERS
    ):
        defaults["data.long_text"] = "windows"
    defaults["model.dropout"] = requested["model.dropout"]  # the task's, and not the checkpoint's
    if "model.init_deviation" in users_keys:
        defaults["model.init_deviation"] = requested["model.init_deviation"]
    return defaults


MODEL_DEFAULTS: dict[type, Callable[[Values, Collection[str], TrainedModel], Values]] = {
    PretrainConfig: for_continuing,
    FinetuneConfig: for_finetuning,
    SweepConfig: for_finetuning,
}


def warn_of_untrained_length(model: TrainedModel, length: int, key: str = "data.length") -> None:
    if length > model.trained_length:
        logger.warning(
            "%s is %d, but %s was trained on rows of at most %d tokens. It does worse on longer ones, unless "
            "it is trained on many of those.",
            *(key, length, model.name, model.trained_length),
        )


def _rate_and_length(rate: float, requested: Values, model: TrainedModel) -> dict[str, Any]:
    return {
        "optimizer.learning_rate": float(f"{rate:.2g}"),
        "data.length": min(requested["data.length"], model.trained_length),
    }
