"""The config with which a trained model is applied. `given` takes the place of what it was trained with."""

from structxl_jax.config import PretrainConfig, flatten, is_among
from structxl_jax.errors import InputError
from structxl_jax.finetune_config import FinetuneConfig
from structxl_jax.interop.model import LoadedModel
from structxl_jax.interop.task_heads import head_of
from structxl_jax.settings import Settings, Values, warn_of_untrained_length
from structxl_jax.tasks.kinds import KINDS, kind_for
from structxl_jax.tasks.lengths import with_lengths
from structxl_jax.tasks.used_keys import refuse_unused_in_applying

_SENTENCE_OBJECTIVES = {0: "none", 2: "next", 3: "order"}
# What a run's config says of its own files and machines.
_NOT_INHERITED = (
    "execution.* model.* train.dtype data.*_column* data.format data.encoding data.span_* data.split "
    "data.skip_bad_records"
)


def heldout_config(model: LoadedModel, given: Values) -> PretrainConfig:
    """A model of ours is scored as it was trained, and a released one by its family's recipe."""
    if model.history:
        trained = flatten({name: keys for name, keys in model.history.config.items() if name != "execution"})
        settings = Settings(PretrainConfig, shipped=trained, overrides=given)
    else:
        length = {"data.length": min(PretrainConfig().data.length, model.trained_length)}
        settings = Settings.load(
            PretrainConfig, "pretrain", model.config.traits.recipes[0], {**length, **given}
        )
    sentence = _SENTENCE_OBJECTIVES[model.sentence_classes]
    config = settings.for_model(model, {"objective.sentence": sentence}).config
    if config.objective.sentence_classes not in (0, model.sentence_classes):
        raise InputError(
            f"config: objective.sentence is {config.objective.sentence}, but {model.name} has no head for "
            f"that. Set it to {sentence}."
        )
    warn_of_untrained_length(model, config.data.length)
    return config


def fitted_thresholds(model: LoadedModel) -> dict[str, float]:
    """What the model's step took from the dev set, by its key under `task`."""
    scores = model.history.heldout if model.history and model.history.head else {}
    return {key: scores[key] for key in ("threshold", "no_answer_threshold") if key in scores}


def tuned_config(model: LoadedModel, given: Values, scoring: bool = False) -> FinetuneConfig:
    """A model of ours reads examples as it was trained to, and a released one as its task usually does."""
    head = head_of(model)
    if model.history and model.history.head:
        trained = flatten(model.history.config)
        kept = {key: value for key, value in trained.items() if not is_among(key, _NOT_INHERITED)}
        if model.embedder and model.embedder.longest:  # as `embed` reads
            kept["data.length"] = model.embedder.longest
        settings = Settings(FinetuneConfig, stored=kept | flatten(fitted_thresholds(model), "task."))
    else:
        task = given.get("task.name", KINDS[head.kind].usual_task)
        settings = Settings.load(FinetuneConfig, "finetune", task, {"data.split_words": False})
    span_head = "conditional" if "conditional_span" in model.params else "independent"
    settings = settings.choosing({**given, "task.span_head": span_head}).finetuning(model)
    config = with_lengths(settings.config, model.trained_length)
    kind, asked = kind_for(config.task, head), kind_for(config.task)
    refuse_unused_in_applying(given, asked if kind.one_number and asked.one_number else kind, config, scoring)
    warn_of_untrained_length(model, config.data.length)
    return config
