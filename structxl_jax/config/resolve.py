"""Makes one config of what `--config`, the overrides, an initial model and a stored run each say."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

from structxl_jax.config.backbones import BACKBONES
from structxl_jax.config.keys import Values, assemble, checked_values, dotted, is_among
from structxl_jax.config.model_defaults import MODEL_DEFAULTS, ModelDefaults, TrainedModel
from structxl_jax.config.schema import ModelConfig
from structxl_jax.errors import InputError

logger = logging.getLogger(__name__)

Config = TypeVar("Config")
Part = TypeVar("Part")

SIZED = "sized_config:"  # how the recipe's name begins in a file that builds on `sized_config`
_SIZE_KEYS = ("model.layers", "model.width")
_FREE_KEYS = ("model.dropout", "model.init_deviation")  # loaded weights give the same outputs with any
_OF_ONE_START = "execution.* train.report_to"  # a resume takes these from its own command
# A key that is given turns off what would take its place.
_IMPLIED: dict[str, tuple[str, Any]] = {
    "task.threshold": ("task.fit_threshold", False),
    "task.no_answer_threshold": ("task.fit_threshold", False),
    "data.dev_share": ("data.folds", 0),
}


class StoredConfig(NamedTuple):
    """What a run, a sweep or a comparison began with."""

    recipe: str
    values: Values


@dataclass(frozen=True)
class ConfigSource(Generic[Config]):
    """What `--config` and the overrides say."""

    schema: type[Config]
    overrides: Values = field(default_factory=dict)
    values: Values = field(default_factory=dict)  # every key that the shipped config or the file lists
    name: str = ""  # as --config has it
    recipe: str = ""  # the shipped config that it is, or that a user's file builds on
    file_changes: Values | None = None  # what a user's file sets or changes; None for a shipped config

    @property
    def is_file(self) -> bool:
        return self.file_changes is not None

    @property
    def given(self) -> Values:
        """What the user has chosen. Only these keys can conflict with a stored run."""
        given = {**(self.file_changes or {}), **self.overrides}
        return dict(implied for key, implied in _IMPLIED.items() if key in given) | given

    @property
    def meant_to_apply(self) -> Values:
        """The given keys that are an error if they have no effect.

        A file may also list defaults, tune what an override turns off, or be a recipe for others to build on.
        """
        if self.recipe.startswith(SIZED):
            return self.overrides
        defaults, overridden = dotted(self.schema()), {key.partition(".")[0] for key in self.overrides}
        return {
            key: value
            for key, value in (self.file_changes or {}).items()
            if value != defaults.get(key) and key.partition(".")[0] not in overridden
        } | dict(self.overrides)

    def with_overrides(self, overrides: Values) -> Self:
        return replace(self, overrides={**self.overrides, **overrides})

    def without(self, keys: Collection[str]) -> Self:
        def rest(values: Values) -> Values:
            return {key: value for key, value in values.items() if key not in keys}

        changes = self.file_changes and rest(self.file_changes)
        return replace(self, values=rest(self.values), overrides=rest(self.overrides), file_changes=changes)


def resolve(
    source: ConfigSource[Config],
    stored: StoredConfig | None = None,
    model: TrainedModel | None = None,
    *,
    model_defaults: ModelDefaults | None = None,
    announce: bool = False,
) -> Config:
    """Each beats those before it: the shipped config, the model, a user's file, the stored run, given keys.

    Args:
        stored: of the run that is resumed.
        model: the one that is trained further or applied. It decides the architecture.
        model_defaults: in the place of the usual training defaults that follow from the model.
        announce: logs where the config departs from the shipped one without having been told to.
    """
    schema, kept = source.schema, kept_values(source, stored)
    listed, given = checked_values(schema, source.values), checked_values(schema, source.given)
    requested, from_file = dotted(schema()) | listed | given, listed if source.is_file else {}
    architecture: Values = {}
    fitted: Values = {}
    if model:
        architecture = _architecture(source, requested, model, is_resumed=bool(kept))
        defaults_for = model_defaults or MODEL_DEFAULTS[schema]
        fitted = {**architecture, **defaults_for(requested, from_file | given, model)}
        from_file = {key: value for key, value in from_file.items() if key not in architecture}
        given = {key: fitted[key] if key in architecture else value for key, value in given.items()}
    new_run = {**requested, **fitted, **from_file, **given}
    values = {**new_run, **checked_values(schema, kept), **given}
    config = assemble(schema, values)
    if announce:
        unasked = {key: values[key] for key in fitted if key not in {*architecture, *kept}}
        _log_differences("Defaults for this model", unasked, requested)
        _log_differences("Resuming with the settings that it began with", values, new_run)
    return config


def resolve_part(
    source: ConfigSource[Any], stored: StoredConfig | None, part: type[Part], prefix: str = ""
) -> Part:
    """A section or base class that needs no model, so that wrong input is refused before one is loaded."""
    values = {**source.values, **kept_values(source, stored), **source.given}
    return assemble(part, checked_values(source.schema, values), prefix)


def kept_values(source: ConfigSource[Any], stored: StoredConfig | None) -> Values:
    """Under another recipe's name nothing is kept, so that every value that differs is a conflict."""
    if stored is None or stored.recipe != source.recipe:
        return {}
    return {key: value for key, value in stored.values.items() if not is_among(key, _OF_ONE_START)}


def _log_differences(heading: str, values: Values, others: Values) -> None:
    if changed := [f"{key}={value}" for key, value in values.items() if value != others[key]]:
        logger.info("%s: %s.", heading, ", ".join(changed))


def _architecture(
    source: ConfigSource[Any], requested: Values, model: TrainedModel, is_resumed: bool
) -> Values:
    """The checkpoint's model keys. It is an error to ask for others."""
    checkpoint, defaults = dotted(model.config, "model."), dotted(ModelConfig(), "model.")
    # A file may list every key with its default, which asks for nothing.
    asked = {key for key in (*source.given, *_FREE_KEYS) if requested.get(key) != defaults.get(key)}
    asked |= source.overrides.keys()
    if ":" in source.name and not source.is_file and not is_resumed:
        asked |= source.values.keys() & _SIZE_KEYS
    if "model.backbone" in source.values:
        backbone = BACKBONES.get(requested["model.backbone"])
        # A recipe serves any backbone whose rows are laid out as its own are.
        suits = backbone and backbone.pools_last == model.config.traits.pools_last
        asked |= {"model.backbone"} if "model.backbone" in source.given or not suits else set()
    for key in [key for key in checkpoint if key in asked and key not in _FREE_KEYS]:
        wanted, has = requested[key], checkpoint[key]
        if key == "model.inner_width":
            wanted, has = wanted or 4 * model.config.width, model.config.feed_forward_width
        if wanted != has:
            cure = _cure(source, key, model.config)
            raise InputError(f"config: {key} is {requested[key]!r}, but {model.name} has {has!r}. {cure}")
    return checkpoint | {key: requested[key] for key in _FREE_KEYS if key in asked}


def _cure(source: ConfigSource[Any], key: str, architecture: ModelConfig) -> str:
    if key in source.overrides:
        return f"Drop --config.{key}: the architecture comes from the checkpoint."
    if key == "model.backbone" and "objective.tokens" in source.values:
        return f"Continue it with --config {' or '.join(architecture.traits.recipes[::-1])}."
    if source.is_file:
        return f"Take {key} out of {source.name}: the architecture comes from the checkpoint."
    return f"Give --config {source.name.partition(':')[0]} with no size: it comes from the checkpoint."
