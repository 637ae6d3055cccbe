"""A run's settings as frozen dataclasses, validated once when they are built.

docs/configs.md describes each key. The defaults are BERT-Base's; the files in configs/ say what differs.
"""

import dataclasses
import fnmatch
import math
import typing
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from structxl_jax.backbones import BACKBONES, Backbone, backbones_with
from structxl_jax.errors import InputError, suggest

Section = TypeVar("Section")

LAYOUT_TOKENS = 3  # two SEP and one CLS
# Far above any encoder, so that a slip of the keyboard is refused before it takes the machine's memory.
_MOST_LAYERS, _MOST_WIDTH, _MOST_TOKENS, _MOST_ROWS = 512, 16_384, 1 << 20, 1 << 20
# What no command reads that only applies a model.
TRAINING_KEYS = (
    "seed model.* optimizer.* train.epochs train.steps train.*_every train.rolling_* train.stall_minutes "
    "train.max_skipped_streak execution.strategy execution.remat execution.profile_* execution.fit "
    "task.head task.span_head task.best_by task.class_weights task.fit_threshold task.threshold_slack "
    "task.scale task.negatives task.train_dense data.dev_share data.buckets execution.data_workers"
)


def require(holds: bool, message: str) -> None:
    if not holds:
        raise InputError(f"config: {message}")


def require_range(section: str, values: object, names: str, low: float, high: float = math.inf) -> None:
    bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
    for name in names.split():
        value = getattr(values, name)
        require(low <= value <= high, f"{section}{name} is {value}. Give a value that is {bounds}.")


def is_among(key: str, patterns: str) -> bool:
    """The patterns have spaces between them, and * stands for any text."""
    return any(fnmatch.fnmatchcase(key, pattern) for pattern in patterns.split())


def refuse_unused(given: Collection[str], uses: Iterable[tuple[str, bool, str]]) -> None:
    """A use has its keys, whether it applies now, and what the keys are for."""
    for patterns, applies, purpose in uses:
        for key in given:
            is_used = applies or not is_among(key, patterns)
            require(is_used, f"{key} would have no effect: it is for {purpose}. Leave it out.")


def number_list(key: str, text: str, kind: type[int] | type[float] = float) -> list[float]:
    """The distinct numbers of a key that lists them with commas between."""
    try:
        return list(dict.fromkeys(kind(word) for word in text.split(",") if word.strip()))
    except ValueError:
        raise InputError(f"config: {key} is {text!r}. Give numbers with commas between them.") from None


@dataclass(frozen=True)
class ModelConfig:
    """The encoder's architecture. The vocabulary's size is not here: it comes from the tokenizer."""

    backbone: str = "absolute"  # a row of backbones.py
    layers: int = 12
    width: int = 768
    heads: int = 12
    inner_width: int = 0  # 0: four times the width
    activation: Literal["gelu", "gelu_tanh", "relu"] = "gelu"
    dropout: float = 0.1
    norm_epsilon: float = 1e-12
    init_deviation: float = 0.02
    max_positions: int = 512  # not on the relative backbone
    segment_types: int = 2  # absolute only
    clamp_distance: int = 0  # relative only; 0: no clamp
    # A stored model that lacks one of these keys has its default, so these defaults never change.
    family: str = ""  # what it is exported as; empty: the backbone's own
    pooling: Literal["cls", "mean"] = "cls"
    pooler_activation: Literal["tanh", "relu"] = "tanh"
    first_position: int = 0  # absolute only
    distance_buckets: int = 0  # absolute only
    layer_pattern: str = "GLL"  # rotary only, like the rest
    local_reach: int = 64
    rotary_base: float = 160_000.0
    local_rotary_base: float = 10_000.0

    def __post_init__(self) -> None:
        require(
            self.backbone in BACKBONES,
            f"model.backbone is {self.backbone!r}. Choose from: {', '.join(BACKBONES)}.",
        )
        require_range("model.", self, "heads local_reach", 1)
        require_range("model.", self, "layers", 1, _MOST_LAYERS)
        require_range("model.", self, "width", 1, _MOST_WIDTH)
        require_range("model.", self, "inner_width", 0, 8 * _MOST_WIDTH)
        require_range("model.", self, "max_positions", 1, _MOST_TOKENS)
        require_range("model.", self, "rotary_base local_rotary_base", 1)
        require_range("model.", self, "segment_types first_position distance_buckets", 0)
        require_range("model.", self, "clamp_distance norm_epsilon init_deviation", 0)
        require_range("model.", self, "dropout", 0, 0.9)
        divisors = [str(heads) for heads in range(1, 33) if self.width % heads == 0]
        require(
            self.width % self.heads == 0,
            f"model.width ({self.width}) is not a multiple of model.heads ({self.heads}). "
            f"Set model.heads to one of {', '.join(divisors)}.",
        )
        require(
            not self.traits.paired or getattr(self, self.traits.paired) % 2 == 0,
            f"model.width is {self.width} and model.heads is {self.heads}, but sines and cosines each fill "
            f"half of the {self.traits.paired.replace('_', ' ')}. Give an even width.",
        )
        require(
            set(self.layer_pattern) in ({"G"}, {"L"}, {"G", "L"}),
            f"model.layer_pattern is {self.layer_pattern!r}. Give G for a global layer and L for a local "
            "one, as in GLL.",
        )

    @property
    def traits(self) -> Backbone:
        return BACKBONES[self.backbone]

    def fitted_length(self, length: int) -> int:
        """As many of that many tokens as a row can have."""
        return length if self.traits.any_length else min(length, self.max_positions)

    @property
    def family_name(self) -> str:
        """Empty where transformers has no such model."""
        return self.family or self.traits.family

    @property
    def layer_letters(self) -> str:
        return (self.layer_pattern * self.layers)[: self.layers]

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def feed_forward_width(self) -> int:
        return self.inner_width or 4 * self.width


@dataclass(frozen=True)
class DataConfig:
    """How a row is cut from the text."""

    length: int = 512
    reuse_length: int = 0
    memory_length: int = 0
    reversed_rows: bool = False
    run_windows: int = 32
    elsewhere_share: float = 0.0
    packed: bool = False  # a stored run that lacks this key has its default, so it never changes

    def __post_init__(self) -> None:
        require_range("data.", self, "length", 8, _MOST_TOKENS)
        require_range("data.", self, "reuse_length memory_length", 0, _MOST_TOKENS)
        require_range("data.", self, "run_windows", 1)
        require_range("data.", self, "elsewhere_share", 0, 1)
        require(
            self.pair_length >= 2,
            f"data.reuse_length ({self.reuse_length}) leaves no room for A SEP B SEP CLS in data.length "
            f"({self.length}). Set data.reuse_length to {self.length - LAYOUT_TOKENS - 2} or less.",
        )
        require(
            self.reuse_length > 0 or self.memory_length == 0,
            "data.memory_length is set, but the memory is made of reused tokens and data.reuse_length is 0. "
            f"Set data.reuse_length={self.length // 2} or data.memory_length=0.",
        )

    @property
    def packs(self) -> bool:
        """A memory runs across documents, so rows that feed one are never packed."""
        return self.packed and not self.reuse_length

    @property
    def pair_length(self) -> int:
        """The tokens of text that A and B share."""
        return self.length - self.reuse_length - LAYOUT_TOKENS


@dataclass(frozen=True)
class ObjectiveConfig:
    """What pretraining predicts."""

    tokens: Literal["masked", "permutation"] = "masked"
    mask_rate: float = 0.15
    whole_words: bool = False
    tokens_per_target: int = 6
    spans: bool = True
    max_span_words: int = 5
    word_order: bool = False
    shuffle_rate: float = 0.05
    shuffle_length: int = 3
    sentence: Literal["none", "next", "order"] = "next"
    pair_share: float = 1.0
    token_weight: float = 1.0
    word_order_weight: float = 1.0
    sentence_weight: float = 1.0
    # A stored run that lacks one of these keys has its default, so these defaults never change.
    masked_share: float = 0.0  # of the rows, under permutation
    last_targets_share: float = 1.0  # of a row's targets, which is left at the last step
    word_order_layer: int = 0  # which its head reads; 0: the last
    word_order_until: float = 1.0  # a share of the steps

    def __post_init__(self) -> None:
        require_range("objective.", self, "mask_rate shuffle_rate last_targets_share", 0.001, 1)
        require_range("objective.", self, "pair_share masked_share word_order_until", 0, 1)
        require_range("objective.", self, "tokens_per_target max_span_words", 1)
        require_range("objective.", self, "shuffle_length", 2, 8)
        require_range("objective.", self, "token_weight word_order_weight sentence_weight", 0)

    @property
    def sentence_classes(self) -> int:
        return {"none": 0, "next": 2, "order": 3}[self.sentence]


@dataclass(frozen=True)
class OptimizerConfig:
    """How a gradient becomes an update, and the rate at each step."""

    learning_rate: float = 1e-4
    warmup_share: float = 0.1
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-6
    weight_decay: float = 0.01
    clip_norm: float = 1.0  # 0: no clipping
    name: Literal["adamw", "muon"] = "adamw"
    momentum: float = 0.95  # muon only
    schedule: Literal["linear", "wsd"] = "linear"
    cooldown_share: float = 0.2  # wsd only

    def __post_init__(self) -> None:
        require_range("optimizer.", self, "learning_rate weight_decay clip_norm", 0)
        require_range("optimizer.", self, "epsilon", 1e-30)
        require_range("optimizer.", self, "warmup_share cooldown_share", 0, 1)
        require_range("optimizer.", self, "beta1 beta2 momentum", 0, 0.999999)

    @property
    def falling_share(self) -> float:
        """Of the steps, the last ones over which the rate falls, as far as the warm-up leaves any."""
        return {"linear": 1.0, "wsd": self.cooldown_share}[self.schedule]


@dataclass(frozen=True)
class TrainConfig:
    """How long a run is, and how often it reports and saves."""

    steps: int = 1_000_000
    batch_size: int = 256
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    log_every: int = 100
    eval_every: int = 5000  # 0: only at the start and the end
    checkpoint_every: int = 10_000  # kept for good; 0: only the last step
    rolling_minutes: float = 15.0  # 0: none by time
    rolling_count: int = 2
    max_skipped_streak: int = 10
    stall_minutes: float = 60.0  # 0: wait for ever

    def __post_init__(self) -> None:
        require_range("train.", self, "steps eval_every checkpoint_every rolling_minutes stall_minutes", 0)
        require_range("train.", self, "batch_size", 1, _MOST_ROWS)
        require_range("train.", self, "log_every max_skipped_streak", 1)
        require_range("train.", self, "rolling_count", 2)


@dataclass(frozen=True)
class HeldoutConfig:
    """Which held-out text is scored."""

    windows: int = 2048  # at most, for each store; 0: all
    run_windows: int = 8
    batch_size: int = 0  # 0: the training's. It only groups the runs.

    def __post_init__(self) -> None:
        require_range("heldout.", self, "windows batch_size", 0)
        require_range("heldout.", self, "run_windows", 1)


@dataclass(frozen=True)
class ExecutionConfig:
    """How the step is run. These keys change speed and memory, and the result only by rounding."""

    strategy: Literal["mesh", "pmap"] = "mesh"
    devices: int = 0  # 0: all
    fsdp: int = 1
    accumulation: int = 1
    remat: Literal["none", "attention", "layer"] = "none"
    scan_layers: Literal["auto", "on", "off"] = "auto"
    kernel: Literal["plain", "pallas", "stock"] = "plain"
    data_workers: int = 0  # processes; 0: one background thread; -1: as suits the devices
    profile_start: int = 10
    profile_steps: int = 0
    deterministic: bool = False  # other devices than GPUs always are
    fit: bool = False  # choose accumulation and remat for the devices' memory, unless one of them is set

    def __post_init__(self) -> None:
        require_range("execution.", self, "devices profile_start profile_steps", 0)
        require_range("execution.", self, "data_workers", -1)
        require_range("execution.", self, "fsdp accumulation", 1)
        require(
            not self.deterministic or self.strategy == "mesh",
            "execution.deterministic needs execution.strategy=mesh. Set that, or for pmap put "
            "--xla_gpu_deterministic_ops=true in XLA_FLAGS.",
        )


@dataclass(frozen=True)
class PretrainConfig:
    seed: int = 0
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    objective: ObjectiveConfig = field(default_factory=ObjectiveConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    heldout: HeldoutConfig = field(default_factory=HeldoutConfig)
    execution: ExecutionConfig = field(default_factory=ExecutionConfig)

    def __post_init__(self) -> None:
        require_range("", self, "seed", 0, 2**32 - 1)
        require_range("objective.", self.objective, "word_order_layer", 0, self.model.layers - 1)
        require(
            self.objective.tokens == "masked" or self.objective.tokens_per_target <= self.data.length,
            f"objective.tokens_per_target ({self.objective.tokens_per_target}) exceeds data.length "
            f"({self.data.length}), so a row would have no target. Lower it.",
        )
        for key, is_set, ability, cure in [
            ("objective.tokens=permutation", self.objective.tokens == "permutation", "two_streams", "masked"),
            (f"data.reuse_length={self.data.reuse_length}", self.data.reuse_length > 0, "memory", "0"),
            ("data.reversed_rows=true", self.data.reversed_rows, "reversed_rows", "false"),
        ]:
            require(
                not is_set or getattr(self.model.traits, ability),
                f"{key} needs the {backbones_with(ability)} backbone. "
                f"Set it to {cure}, or start from structxl2, xlnet or structxl.",
            )
        require(
            self.model.fitted_length(self.data.length) == self.data.length,
            f"data.length ({self.data.length}) exceeds model.max_positions ({self.model.max_positions}). "
            "Lower the first or raise the second.",
        )


def may_change_on_resume(key: str) -> bool:
    """Whether a dotted key changes neither what a run learns nor what it is scored on."""
    section, _, name = key.partition(".")
    if section == "train":
        return name not in ("steps", "epochs", "batch_size", "dtype")
    return section == "execution" or key == "heldout.batch_size"


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value}
    return flat


def dotted(config: Any, prefix: str = "") -> dict[str, Any]:
    """A config's values by dotted key."""
    return flatten(dataclasses.asdict(config), prefix)


def nest(flat: Mapping[str, Any], separator: str = ".") -> dict[str, Any]:
    """The inverse of `flatten`."""
    tree: dict[str, Any] = {}
    for path, value in flat.items():
        *parents, name = path.split(separator)
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = value
    return tree


def key_types(kind: type, prefix: str = "") -> dict[str, Any]:
    """Each dotted key of a config class, with its type."""
    types: dict[str, Any] = {}
    for name, hint in typing.get_type_hints(kind).items():
        is_section = isinstance(hint, type) and dataclasses.is_dataclass(hint)
        types |= key_types(hint, f"{prefix}{name}.") if is_section else {prefix + name: hint}
    return types


def build(kind: type[Section], values: Mapping[str, Any]) -> Section:
    """A validated config from nested or dotted values. Absent keys keep their defaults."""
    return _assemble(kind, checked_values(kind, values), "")


def build_part(kind: type, values: Mapping[str, Any], part: type[Section], prefix: str = "") -> Section:
    """A section or a base class of `kind`. Of the other keys, only the names and types are checked."""
    return _assemble(part, checked_values(kind, values), prefix)


def checked_values(kind: type, values: Mapping[str, Any]) -> dict[str, Any]:
    types, flat = key_types(kind), flatten(values)
    if unknown := [key for key in flat if key not in types]:
        raise InputError(f"config: unknown key {unknown[0]}. {suggest(unknown[0], types)}")
    return {key: _checked(key, value, types[key]) for key, value in flat.items()}


def _assemble(kind: type[Section], flat: Mapping[str, Any], prefix: str) -> Section:
    fields = {}
    for name, hint in typing.get_type_hints(kind).items():
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            fields[name] = _assemble(hint, flat, f"{prefix}{name}.")
        elif prefix + name in flat:
            fields[name] = flat[prefix + name]
    return kind(**fields)


def _checked(key: str, value: Any, hint: Any) -> Any:
    if choices := typing.get_args(hint):
        require(value in choices, f"{key} is {value!r}. Choose from: {', '.join(choices)}.")
        return value
    if hint is bool:
        require(isinstance(value, bool), f"{key} is {value!r}. Give true or false.")
        return value
    if hint is str:
        require(isinstance(value, str), f"{key} is {value!r}. Give a string.")
        return value
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    wanted = "a whole number" if hint is int else "a number"
    require(is_number and (hint is float or value == int(value)), f"{key} is {value!r}. Give {wanted}.")
    return hint(value)
