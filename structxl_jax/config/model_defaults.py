"""The training defaults that follow from the model that a run starts from."""

import logging
import math
from collections.abc import Callable, Collection
from typing import Any, Protocol

from structxl_jax.config.keys import Values
from structxl_jax.config.schema import FinetuneConfig, ModelConfig, PretrainConfig, SweepConfig

logger = logging.getLogger(__name__)

_CONTINUING_RATE, _NEW_VOCABULARY_RATE, _BASE_WIDTH, _BASE_LAYERS = 2e-5, 1e-4, 768, 12
_NARROW_WIDTH, _MOST_FINETUNING_RATE = 384, 1e-3
_SHRINKING_RATE, _MOST_SHRINKING_RATE = 2.5e-4, 2e-3
_CUT_AS_IN_PAPERS = ("glue:", "snli", "imdb", "race")
_MOST_STEPS, _MOST_ROWS, _FEWEST_ROWS, _SHORT_ROW = 10_000, 32, 8, 128  # of continuing, like the rest
_ENOUGH_TOKENS, _MOST_EPOCHS = 1_000_000, 10
_ENOUGH_STEPS, _EVALUATIONS = 1000, 4
_AT_MOST = {"train.eval_every": 1000, "train.checkpoint_every": 5000}
_WITH_NEW_VOCABULARY = {"new_weights.rate_factor": 4.0}
_WITH_FRESH_HEAD = {"new_weights.rate_factor": 16.0, "new_weights.alone_share": 0.2}


class TrainedModel(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def config(self) -> ModelConfig: ...
    @property
    def trained_length(self) -> int: ...
    @property
    def has_token_head(self) -> bool: ...


def for_continuing(
    requested: Values,
    users_keys: Collection[str],
    model: TrainedModel,
    text_tokens: float = math.inf,
    new_vocabulary: bool = False,
) -> Values:
    """A recipe's values are for starting from scratch. A trained model gets a run that suits its text."""
    rate = _NEW_VOCABULARY_RATE if new_vocabulary else _CONTINUING_RATE
    defaults = _rate_and_length(rate * _BASE_WIDTH / model.config.width, requested, model)
    defaults |= _sized_to_text(
        {**requested, **defaults}, {key: requested[key] for key in users_keys}, text_tokens
    )
    # Muon's products outweigh so small a batch, and released weights were not trained by it.
    defaults["optimizer.name"] = "adamw"
    defaults |= _WITH_NEW_VOCABULARY if new_vocabulary else {}
    defaults |= {} if model.has_token_head else _WITH_FRESH_HEAD
    if model.config.layers > _BASE_LAYERS:
        defaults["execution.remat"] = "layer"
    if "train.batch_size" not in users_keys:
        defaults["execution.accumulation"] = 1  # the recipe's goes with the recipe's batch
    return defaults


def _sized_to_text(values: Values, given: Values, text_tokens: float) -> Values:
    """One epoch, or several of a small text. A short run needs many small steps, and not few large ones."""
    tokens = max(text_tokens, min(_ENOUGH_TOKENS, _MOST_EPOCHS * text_tokens))
    a_step, length = tokens / _ENOUGH_STEPS, values["data.length"]
    if a_step < _FEWEST_ROWS * length and not values["data.reuse_length"]:  # that is a share of the length
        length = min(length, _SHORT_ROW)
    length = given.get("data.length", length)
    fitting = (rows for rows in (_MOST_ROWS, _MOST_ROWS // 2) if rows * length <= a_step)
    rows = given.get("train.batch_size", min(next(fitting, _FEWEST_ROWS), values["train.batch_size"]))
    steps = given.get("train.steps", math.ceil(min(tokens / (rows * length), _MOST_STEPS)))
    every = {key: min(most, values[key]) for key, most in _AT_MOST.items()}
    every["train.eval_every"] = min(every["train.eval_every"], max(math.ceil(steps / _EVALUATIONS), 100))
    return {"data.length": length, "train.batch_size": rows, "train.steps": steps} | every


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


def shrinking_rate(teacher: TrainedModel) -> float:
    return _rounded(min(_SHRINKING_RATE * _BASE_WIDTH / teacher.config.width, _MOST_SHRINKING_RATE))


ModelDefaults = Callable[[Values, Collection[str], TrainedModel], Values]
MODEL_DEFAULTS: dict[type, ModelDefaults] = {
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
        "optimizer.learning_rate": _rounded(rate),
        "data.length": min(requested["data.length"], model.trained_length),
    }


def _rounded(rate: float) -> float:
    return float(f"{rate:.2g}")
