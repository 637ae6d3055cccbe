"""The one way in which a config is merged. No JAX.

Each layer beats those before it: shipped, fitted to the model, a user's file, the stored run, given.
"""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

from structxl_jax import presets
from structxl_jax.backbones import BACKBONES
from structxl_jax.config import ModelConfig, build, build_part, checked_values, dotted
from structxl_jax.config_files import is_config_file, parse_overrides, read_config
from structxl_jax.errors import InputError

logger = logging.getLogger(__name__)

Config = TypeVar("Config")
Part = TypeVar("Part")
Values = Mapping[str, Any]  # by dotted key

_SIZE_KEYS = ("model.layers", "model.width", "model.heads")
_FREE_KEYS = ("model.dropout", "model.init_deviation")  # loaded weights give the same outputs with any
_THRESHOLD_KEYS = ("task.threshold", "task.no_answer_threshold")
# The first release recorded no config's name. These keys, and the sizes that it had, stand in for one.
_RECIPE_KEYS = ("model.backbone", "objective.tokens", "objective.word_order", "objective.sentence")
_FIRST_SIZES = {"tiny": (2, 128, 2), "small": (4, 256, 4), "base": (12, 768, 12), "large": (24, 1024, 16)}


class Trained(Protocol):
    """A model that a config is fitted to."""

    @property
    def name(self) -> str: ...
    @property
    def config(self) -> ModelConfig: ...
    @property
    def trained_length(self) -> int: ...


class Beginning(NamedTuple):
    """What a run, a sweep or a comparison began with."""

    origin: str | None  # None where it was not recorded
    values: Values


@dataclass(frozen=True)
class Settings(Generic[Config]):
    kind: type[Config]
    name: str = ""  # as --config has it
    origin: str = ""  # the shipped config that it is, or that a user's file builds on
    shipped: Values = field(default_factory=dict)
    fitted: Values = field(default_factory=dict)
    from_file: Values = field(default_factory=dict)
    stored: Values = field(default_factory=dict)
    changed_by_file: Values = field(default_factory=dict)
    overrides: Values = field(default_factory=dict)

    @classmethod
    def load(cls, kind: type[Config], group: str, name: str, overrides: Values) -> Self:
        values, origin, changed = read_config(kind, group, name, overrides)
        settings = cls(kind, name, origin, overrides=parse_overrides(kind, overrides))
        if is_config_file(name):
            return replace(settings, from_file=values, changed_by_file={key: values[key] for key in changed})
        return replace(settings, shipped=values)

    @property
    def given(self) -> Values:
        """Only these can conflict with a stored run."""
        return {**self.changed_by_file, **self.overrides}

    @property
    def asked(self) -> Values:
        """What is meant to have an effect.

        A file may list defaults, tune what an override turns off, or be a recipe for others to build on.
        """
        if self.origin.startswith(presets.SIZED):
            return self.overrides
        usual, overridden = dotted(self.kind()), {key.partition(".")[0] for key in self.overrides}
        return {
            key: value
            for key, value in self.changed_by_file.items()
            if value != usual.get(key) and key.partition(".")[0] not in overridden
        } | dict(self.overrides)

    @property
    def values(self) -> dict[str, Any]:
        return {**self.shipped, **self.fitted, **self.from_file, **self.stored, **self.given}

    @property
    def config(self) -> Config:
        return build(self.kind, self.values)

    def part(self, part: type[Part], prefix: str = "") -> Part:
        """As much of the config as needs no model, so that wrong input is refused before one is loaded."""
        return build_part(self.kind, self.values, part, prefix)

    def announced(self) -> Config:
        """The config, after saying where it departs from the shipped one without having been told to."""
        config, plain, today = self.config, dotted(self.kind()) | dict(self.shipped), self._today()
        unfitted = {*self.from_file, *self.stored, *self.given, *dotted(ModelConfig(), "model.")}
        fitted = {k: v for k, v in self.fitted.items() if k not in unfitted and v != plain[k]}
        kept = {k: v for k, v in self.stored.items() if k not in self.given and v != today[k]}
        for heading, values in [("Defaults for this model", fitted), ("Keeping what it began with", kept)]:
            if values:
                logger.info("%s: %s.", heading, ", ".join(f"{key}={value}" for key, value in values.items()))
        return config

    def choosing(self, values: Values) -> Self:
        return replace(self, overrides={**self.overrides, **values})

    def without(self, keys: Collection[str]) -> Self:
        layers = {name: own for name, own in vars(self).items() if isinstance(own, Mapping)}
        left: Any = {name: {k: v for k, v in own.items() if k not in keys} for name, own in layers.items()}
        return replace(self, **left)

    def resuming(self, begun: Beginning | None) -> Self:
        """Under another config's name nothing is kept, so that every value that differs is a conflict."""
        if begun is None or not self._is_config_of(begun):
            return self
        stored = dotted(self.kind()) | dict(begun.values)  # a key that is newer than the run has its default
        return replace(self, stored={k: v for k, v in stored.items() if not k.startswith("execution.")})

    def continuing(self, model: Trained) -> Self:
        """For pretraining from a checkpoint."""
        defaults = presets.for_continuing(self._today(), model.config, model.trained_length)
        if "train.batch_size" not in {**self.from_file, **self.given}:
            defaults["execution.accumulation"] = 1  # the recipe's goes with the recipe's batch
        return self.for_model(model, defaults)

    def finetuning(self, model: Trained) -> Self:
        """Dropout is the task's, and not the checkpoint's. A threshold that is given is not fitted."""
        today = self._today()
        free = {key: today[key] for key in _FREE_KEYS if key == "model.dropout" or key in self.from_file}
        fitted = self.for_model(
            model, presets.for_finetuning(today, model.config, model.trained_length) | free
        )
        sets_threshold = self.given.keys() & _THRESHOLD_KEYS and "task.fit_threshold" not in self.given
        return fitted.choosing({"task.fit_threshold": False}) if sets_threshold else fitted

    def for_model(self, model: Trained, defaults: Values) -> Self:
        """The architecture is the checkpoint's. A model key that asks for another is refused."""
        architecture, today = model.config, self._today()
        own = dotted(architecture, "model.")
        asked = {key: today[key] for key in own if self._asks_for(key, today[key])}
        if "model.backbone" not in self.given and self._suits(architecture):
            asked.pop("model.backbone", None)
        for key, first in self._first_size().items():  # a size's name also stands for what it once meant
            if key not in self.given and own[key] == first:
                asked.pop(key, None)
        for key, value in asked.items():
            wanted, has = value, own[key]
            if key == "model.inner_width":
                wanted, has = value or 4 * architecture.width, architecture.feed_forward_width
            if wanted != has and key not in _FREE_KEYS:
                cure = self._cure(key, architecture)
                raise InputError(f"config: {key} is {value!r}, but {model.name} has {has!r}. {cure}")
        fitted = {**own, **{key: asked[key] for key in _FREE_KEYS if key in asked}, **defaults}
        rest = self.without([key for key in own if self.given.get(key) != fitted[key]])
        return replace(rest, fitted=fitted, stored=self.stored)

    def _today(self) -> dict[str, Any]:
        """Every key, as a new run would have it."""
        return dotted(self.kind()) | checked_values(self.kind, replace(self, stored={}).values)

    def _is_config_of(self, begun: Beginning) -> bool:
        if begun.origin is not None:
            return begun.origin == self.origin
        signs = {key: value for key, value in self.values.items() if key in (*_RECIPE_KEYS, "task.name")}
        if "model.width" not in self.fitted:  # or else the size is a checkpoint's
            signs |= self._first_size()
        # Whether a file changed a key is told by today's default, and it may have changed the first one.
        return all(
            key in self.given or begun.values.get(key, own) in (own, self.from_file.get(key))
            for key, own in signs.items()
        )

    def _first_size(self) -> dict[str, int]:
        return dict(zip(_SIZE_KEYS, _FIRST_SIZES.get(self.origin.rpartition(":")[2], ()), strict=False))

    def _asks_for(self, key: str, value: Any) -> bool:
        """A recipe lists every model key, and a file may too: to list one is not yet to ask for it."""
        by_name = ["model.backbone", *(_SIZE_KEYS if ":" in self.name and not self.from_file else ())]
        is_named = key in by_name and key in {**self.shipped, **self.from_file}
        is_unusual = value != dotted(ModelConfig(), "model.")[key]
        return key in self.overrides or is_named or (is_unusual and (key in self.given or key in _FREE_KEYS))

    def _suits(self, architecture: ModelConfig) -> bool:
        """A recipe serves any backbone whose rows are laid out as its own are."""
        usual = BACKBONES.get(self._today()["model.backbone"])
        return usual is not None and usual.pools_last == architecture.traits.pools_last

    def _cure(self, key: str, architecture: ModelConfig) -> str:
        if key in self.overrides:
            return f"Drop --config.{key}: the architecture comes from the checkpoint."
        if key == "model.backbone" and "objective.tokens" in self.values:
            return f"Continue it with --config {' or '.join(architecture.traits.recipes[::-1])}."
        if self.from_file:
            return f"Take {key} out of {self.name}: the architecture comes from the checkpoint."
        return f"Give --config {self.name.partition(':')[0]} with no size: it comes from the checkpoint."


def warn_of_untrained_length(model: Trained, length: int, key: str = "data.length") -> None:
    if length > model.trained_length:
        logger.warning(
            "%s is %d, but %s was trained on rows of at most %d tokens. It does worse on longer ones, unless "
            "it is trained on many of those.",
            *(key, length, model.name, model.trained_length),
        )
