"""The config with which a trained model is applied. `given` takes the place of what it was trained with."""

from structxl_jax.config.keys import Values, flatten, is_among
from structxl_jax.config.model_defaults import warn_of_untrained_length
from structxl_jax.config.resolve import ConfigSource, StoredConfig, resolve
from structxl_jax.config.schema import FinetuneConfig, PretrainConfig
from structxl_jax.config_files import read_config
from structxl_jax.errors import InputError
from structxl_jax.interop.model import THRESHOLDS, LoadedModel
from structxl_jax.interop.task_heads import head_of
from structxl_jax.tasks.registry import TASKS, task_for
from structxl_jax.tasks.sets import with_lengths
from structxl_jax.tasks.used_keys import refuse_unused_in_applying
from structxl_jax.training import upgrade

_SENTENCE_OBJECTIVES = {0: "none", 2: "next", 3: "order"}
# What a run's config says of its own files and machines.
_NOT_INHERITED = (
    "execution.* model.* train.dtype data.*_column* data.format data.encoding data.span_* data.split "
    "data.skip_bad_records"
)


def heldout_config(model: LoadedModel, given: Values) -> PretrainConfig:
    """A model of ours is scored as it was trained, and a released one by its family's recipe."""
    if model.history:
        trained = upgrade.config_values(PretrainConfig, model.history.config)
        kept = {key: value for key, value in trained.items() if not key.startswith("execution.")}
        source = ConfigSource(PretrainConfig, given, kept)
    else:
        length = {"data.length": min(PretrainConfig().data.length, model.trained_length)}
        source = read_config(PretrainConfig, "pretrain", model.config.traits.recipes[0], {**length, **given})
    sentence = _SENTENCE_OBJECTIVES[model.sentence_classes]
    config = resolve(source, model=model, model_defaults=lambda *_: {"objective.sentence": sentence})
    if config.objective.sentence_classes not in (0, model.sentence_classes):
        raise InputError(
            f"config: objective.sentence is {config.objective.sentence}, but {model.name} has no head for "
            f"that. Set it to {sentence}."
        )
    warn_of_untrained_length(model, config.data.length)
    return config


def fitted_thresholds(model: LoadedModel) -> dict[str, float]:
    """The thresholds that training fitted on the dev set, by their keys under `task`."""
    scores = model.history.heldout if model.history and model.history.head else {}
    return {key: scores[key] for key in THRESHOLDS if key in scores}


def tuned_config(model: LoadedModel, given: Values, scoring: bool = False) -> FinetuneConfig:
    """A model of ours reads examples as it was trained to, and a released one as its task usually does."""
    head = head_of(model)
    if model.history and model.history.head:
        trained = upgrade.config_values(FinetuneConfig, model.history.config)
        kept = {key: value for key, value in trained.items() if not is_among(key, _NOT_INHERITED)}
        if model.embedder and model.embedder.longest:  # as `embed` reads
            kept["data.length"] = model.embedder.longest
        source = ConfigSource(FinetuneConfig)
        stored = StoredConfig("", kept | flatten(fitted_thresholds(model), "task."))
    else:
        name = given.get("task.name", TASKS[head.name].default_benchmark)
        source, stored = read_config(FinetuneConfig, "finetune", name, {"data.split_words": False}), None
    span_head = "conditional" if "conditional_span" in model.params else "independent"
    source = source.with_overrides({**given, "task.span_head": span_head})
    config = with_lengths(resolve(source, stored, model), model.trained_length)
    task, asked = task_for(config.task, head), task_for(config.task)
    is_exchangeable = task.predicts_one_number and asked.predicts_one_number
    refuse_unused_in_applying(given, asked if is_exchangeable else task, scoring)
    warn_of_untrained_length(model, config.data.length)
    return config
