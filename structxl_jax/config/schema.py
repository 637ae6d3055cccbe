"""Every config key. `keys.build` checks types and ranges, and each class checks how its keys go together.

docs/configs.md and docs/finetuning.md describe the keys. A new key needs an entry in training/upgrade.py.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from annotated_types import Ge, Interval

from structxl_jax.config.backbones import BACKBONES, Backbone, backbones_with
from structxl_jax.config.keys import require

Count = Annotated[int, Ge(0)]
Positive = Annotated[int, Ge(1)]
Amount = Annotated[float, Ge(0)]
Share = Annotated[float, Interval(ge=0, le=1)]
Seed = Annotated[int, Interval(ge=0, le=2**32 - 1)]

LAYOUT_TOKENS = 3  # two SEP and one CLS
# Far above any encoder, so that a slip of the keyboard is refused before it takes the machine's memory.
_MOST_LAYERS, _MOST_WIDTH, _MOST_TOKENS, _MOST_ROWS = 512, 16_384, 1 << 20, 1 << 20


@dataclass(frozen=True)
class ModelConfig:
    """The encoder's architecture. The vocabulary's size is not here: it comes from the tokenizer."""

    backbone: str = "absolute"  # a name in backbones.py
    layers: Annotated[int, Interval(ge=1, le=_MOST_LAYERS)] = 12
    width: Annotated[int, Interval(ge=1, le=_MOST_WIDTH)] = 768
    heads: Positive = 12
    inner_width: Annotated[int, Interval(ge=0, le=8 * _MOST_WIDTH)] = 0  # 0: four times the width
    activation: Literal["gelu", "gelu_tanh", "relu"] = "gelu"
    dropout: Annotated[float, Interval(ge=0, le=0.9)] = 0.1
    norm_epsilon: Amount = 1e-12
    init_deviation: Amount = 0.02
    max_positions: Annotated[int, Interval(ge=1, le=_MOST_TOKENS)] = 512  # not on the relative backbone
    segment_types: Count = 2  # absolute only
    clamp_distance: Count = 0  # relative only; 0: no clamp
    family: str = ""  # what it is exported as; empty: the backbone's own
    pooling: Literal["cls", "mean"] = "cls"
    pooler_activation: Literal["tanh", "relu"] = "tanh"
    first_position: Count = 0  # absolute only
    distance_buckets: Count = 0  # absolute only
    layer_pattern: str = "GLL"  # rotary only, like the rest
    local_reach: Positive = 64
    rotary_base: Annotated[float, Ge(1)] = 160_000.0
    local_rotary_base: Annotated[float, Ge(1)] = 10_000.0

    def __post_init__(self) -> None:
        require(
            self.backbone in BACKBONES,
            f"model.backbone is {self.backbone!r}. Choose from: {', '.join(BACKBONES)}.",
        )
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

    length: Annotated[int, Interval(ge=8, le=_MOST_TOKENS)] = 512
    reuse_length: Annotated[int, Interval(ge=0, le=_MOST_TOKENS)] = 0
    memory_length: Annotated[int, Interval(ge=0, le=_MOST_TOKENS)] = 0
    reversed_rows: bool = False
    run_windows: Positive = 32
    elsewhere_share: Share = 0.0
    packed: bool = False

    def __post_init__(self) -> None:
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
    mask_rate: Annotated[float, Interval(ge=0.001, le=1)] = 0.15
    whole_words: bool = False
    tokens_per_target: Positive = 6
    spans: bool = True
    max_span_words: Positive = 5
    word_order: bool = False
    shuffle_rate: Annotated[float, Interval(ge=0.001, le=1)] = 0.05
    shuffle_length: Annotated[int, Interval(ge=2, le=8)] = 3
    sentence: Literal["none", "next", "order"] = "next"
    pair_share: Share = 1.0
    token_weight: Amount = 1.0
    word_order_weight: Amount = 1.0
    sentence_weight: Amount = 1.0
    masked_share: Share = 0.0  # of the rows, under permutation
    last_targets_share: Annotated[float, Interval(ge=0.001, le=1)] = (
        1.0  # of a row's targets, which is left at the last step
    )
    word_order_layer: int = 0  # which its head reads; 0: the last
    word_order_until: Share = 1.0  # a share of the steps

    @property
    def sentence_classes(self) -> int:
        return {"none": 0, "next": 2, "order": 3}[self.sentence]


@dataclass(frozen=True)
class OptimizerConfig:
    """How a gradient becomes an update, and the rate at each step."""

    learning_rate: Amount = 1e-4
    warmup_share: Share = 0.1
    beta1: Annotated[float, Interval(ge=0, le=0.999999)] = 0.9
    beta2: Annotated[float, Interval(ge=0, le=0.999999)] = 0.999
    epsilon: Annotated[float, Ge(1e-30)] = 1e-6
    weight_decay: Amount = 0.01
    clip_norm: Amount = 1.0  # 0: no clipping
    name: Literal["adamw", "muon"] = "adamw"
    momentum: Annotated[float, Interval(ge=0, le=0.999999)] = 0.95  # muon only
    schedule: Literal["linear", "wsd"] = "linear"
    cooldown_share: Share = 0.2  # wsd only

    @property
    def falling_share(self) -> float:
        """Of the steps, the last ones over which the rate falls, as far as the warm-up leaves any."""
        return {"linear": 1.0, "wsd": self.cooldown_share}[self.schedule]


@dataclass(frozen=True)
class NewWeightsConfig:
    """How a run with --init trains fresh heads, and the embeddings of a new vocabulary."""

    rate_factor: Amount = 1.0
    alone_share: Annotated[float, Interval(ge=0, le=0.9)] = 0.0  # of the steps


@dataclass(frozen=True)
class TrainConfig:
    """How long a run is, and how often it reports and saves."""

    steps: Count = 1_000_000
    batch_size: Annotated[int, Interval(ge=1, le=_MOST_ROWS)] = 256
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    log_every: Positive = 100
    eval_every: Count = 5000  # 0: only at the start and the end
    checkpoint_every: Count = 10_000  # kept for good; 0: only the last step
    rolling_minutes: Amount = 15.0  # 0: none by time
    rolling_count: Annotated[int, Ge(2)] = 2
    max_skipped_streak: Positive = 10
    stall_minutes: Amount = 60.0  # 0: wait for ever
    report_to: str = ""  # names in training/runs/trackers.py, with commas between them


@dataclass(frozen=True)
class HeldoutConfig:
    """Which held-out text is scored."""

    windows: Count = 2048  # at most, for each store; 0: all
    run_windows: Positive = 8
    batch_size: Count = 0  # 0: the training's. It only groups the runs.


@dataclass(frozen=True)
class ExecutionConfig:
    """How the step is run. These keys change speed and memory, and the result only by rounding."""

    strategy: Literal["mesh", "pmap"] = "mesh"
    devices: Count = 0  # 0: all
    fsdp: Positive = 1
    accumulation: Positive = 1
    remat: Literal["none", "attention", "layer"] = "none"
    scan_layers: Literal["auto", "on", "off"] = "auto"
    kernel: Literal["auto", "plain", "stock"] = "auto"
    data_workers: Annotated[int, Ge(-1)] = 0  # processes; 0: one background thread; -1: as suits the devices
    profile_start: Count = 10
    profile_steps: Count = 0
    deterministic: bool = False  # other devices than GPUs always are
    fit: bool = False  # choose accumulation and remat for the devices' memory, unless one of them is set

    def __post_init__(self) -> None:
        require(
            not self.deterministic or self.strategy == "mesh",
            "execution.deterministic needs execution.strategy=mesh. Set that, or for pmap put "
            "--xla_gpu_deterministic_ops=true in XLA_FLAGS.",
        )


@dataclass(frozen=True)
class PretrainConfig:
    seed: Seed = 0
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    objective: ObjectiveConfig = field(default_factory=ObjectiveConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    new_weights: NewWeightsConfig = field(default_factory=NewWeightsConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    heldout: HeldoutConfig = field(default_factory=HeldoutConfig)
    execution: ExecutionConfig = field(default_factory=ExecutionConfig)

    def __post_init__(self) -> None:
        require(
            0 <= self.objective.word_order_layer < self.model.layers,
            f"objective.word_order_layer is {self.objective.word_order_layer}. It must be from 0 to "
            f"{self.model.layers - 1}.",
        )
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
        return name not in ("steps", "epochs", "fit_to_data", "batch_size", "dtype")
    return section == "execution" or key == "heldout.batch_size"


@dataclass(frozen=True)
class TaskConfig:
    """What is predicted."""

    name: str = "classify"
    target: Literal["auto", "classes", "number", "labels"] = "auto"
    head: Literal["keep", "fresh"] = "fresh"  # the shipped configs keep it
    new_head: Literal["random", "fitted"] = "random"  # fitted: to the frozen encoder's mean states
    learn_names: bool = False  # whether each class's name is one more example of it
    calibrate: bool = False
    abstain_below: Share = 0.0  # the confidence that a prediction needs
    span_head: Literal["auto", "independent", "conditional"] = "auto"
    max_answer_tokens: Count = 30  # 0: that, or more if the training answers need it
    beam: Positive = 5
    no_answer_threshold: float = 0.0
    best_by: str = ""  # the score that picks the checkpoint; by default the task's first
    class_weights: str = ""  # balanced, or as in spam=5,ham=1
    threshold: Share = 0.5  # the probability from which one of several labels is predicted
    fit_threshold: bool = False
    threshold_slack: Amount = 0.0  # how many examples' score a fitted threshold gives up to stay usual
    top: Count = 0  # how many probabilities a prediction lists; 0: all
    scale: Amount = 20.0  # of the cosines, before the softmax over a batch's passages
    negatives: Count = 0  # the most of a query's that one step reads; 0: all
    mined_negatives: Annotated[int, Interval(ge=0, le=100)] = 0  # for each pair, in a set that has none
    train_dense: bool = False  # whether an embedder's dense layers learn


@dataclass(frozen=True)
class LabelledDataConfig:
    """Which examples are read, and how they become rows. An empty column name stands for the usual ones."""

    text_columns: str = ""  # with commas between them
    label_column: str = ""
    id_column: str = ""
    query_id_column: str = ""
    ignore_columns: str = ""  # with commas between them: read as if they were not there
    label_names: str = ""  # with commas between them: what the numbers from 0 stand for
    label_separator: str = ""  # between the labels of one cell
    tag_scheme: Literal["auto", "plain"] = "auto"
    span_units: Literal["auto", "characters", "utf16", "bytes", "words"] = "auto"
    span_ends: Literal["exclusive", "inclusive"] = "exclusive"
    split_words: bool = False  # tags: whether each word is cut into pieces by itself
    format: Literal["auto", "lines", "csv", "tsv", "jsonl", "json", "parquet"] = "auto"
    encoding: str = ""
    skip_bad_records: bool = False
    split: str = "dev"  # of a folder, to score or to predict
    dev_share: Annotated[float, Interval(ge=0.001, le=0.9)] = 0.1  # where there is no dev set
    folds: Annotated[int, Interval(ge=0, le=20)] = 0  # replace that share, for few examples of classes
    token_dropout: Annotated[float, Interval(ge=0, le=0.9)] = 0.0
    keep_seen: bool = False  # whether examples that the model was trained on are scored too
    length: Count = 128  # 0: as the training texts need, up to the model's trained length
    long_text: Literal["cut", "windows", "memory"] = "cut"
    stride: Positive = 128
    question_length: Count = 64  # 0: that, or more if the training questions need it
    buckets: Positive = 6

    def __post_init__(self) -> None:
        require(not 0 < self.length < 8, f"data.length is {self.length}. It must be at least 8.")
        require(self.folds != 1, "data.folds is 1. Give 2 or more, or 0 to hold out data.dev_share instead.")


@dataclass(frozen=True)
class LayeredOptimizerConfig(OptimizerConfig):
    learning_rate: Amount = 2e-5
    layer_decay: Share = 1.0
    frozen_layers: Count = 0  # the lowest ones; if any are, so are the embeddings


@dataclass(frozen=True)
class EpochsConfig(TrainConfig):
    epochs: Amount = 3.0
    fit_to_data: bool = False  # whether a small training set changes the keys that are not given
    steps: Count = 0  # 0: as many as the epochs take
    batch_size: Annotated[int, Interval(ge=1, le=_MOST_ROWS)] = 32
    log_every: Positive = 50
    eval_every: Count = 0  # 0: after each epoch
    checkpoint_every: Count = 0


@dataclass(frozen=True)
class TaskSetup:
    """All that can be checked, and used, before the model is known."""

    seed: Seed = 0
    task: TaskConfig = field(default_factory=TaskConfig)
    data: LabelledDataConfig = field(default_factory=LabelledDataConfig)
    optimizer: LayeredOptimizerConfig = field(default_factory=LayeredOptimizerConfig)
    train: EpochsConfig = field(default_factory=EpochsConfig)
    execution: ExecutionConfig = field(default_factory=ExecutionConfig)


@dataclass(frozen=True)
class FinetuneConfig(TaskSetup):
    model: ModelConfig = field(default_factory=ModelConfig)

    def __post_init__(self) -> None:
        require(
            self.data.long_text != "memory" or self.model.traits.streams_long_texts,
            f"data.long_text=memory needs the {backbones_with('streams_long_texts')} backbone. "
            "Set it to windows, or start from an XLNet.",
        )
        require(
            self.model.fitted_length(self.data.length) == self.data.length,
            f"data.length ({self.data.length}) exceeds the model's {self.model.max_positions} positions. "
            "Lower it.",
        )
        require(
            self.optimizer.frozen_layers < self.model.layers,
            f"optimizer.frozen_layers is {self.optimizer.frozen_layers}, which leaves none of the model's "
            f"{self.model.layers} to train. Lower it.",
        )


@dataclass(frozen=True)
class UnlabelledDataConfig:
    """Which texts a student learns from. The first five keys are those of labelled data."""

    text_columns: str = ""
    ignore_columns: str = ""
    format: Literal["auto", "lines", "csv", "tsv", "jsonl", "json", "parquet"] = "auto"
    encoding: str = ""
    skip_bad_records: bool = False
    length: Count = 0  # 0: as the teacher reads, up to 256
    buckets: Positive = 4
    most_texts: Annotated[int, Ge(20)] = 100_000

    def __post_init__(self) -> None:
        require(not 0 < self.length < 8, f"data.length is {self.length}. It must be at least 8.")


@dataclass(frozen=True)
class LessonsConfig(TrainConfig):
    """Unless they are given, the steps and the evaluations follow from the epochs."""

    epochs: Amount = 3.0
    batch_size: Annotated[int, Interval(ge=1, le=_MOST_ROWS)] = 32
    log_every: Positive = 50
    checkpoint_every: Count = 0


@dataclass(frozen=True)
class StudentOptimizerConfig(OptimizerConfig):
    weight_decay: Amount = 0.0  # it would wear away the heads that a student only carries along


@dataclass(frozen=True)
class ShrinkConfig:
    """The model is the student. Only its layers may be chosen."""

    seed: Seed = 0
    model: ModelConfig = field(default_factory=ModelConfig)
    data: UnlabelledDataConfig = field(default_factory=UnlabelledDataConfig)
    optimizer: StudentOptimizerConfig = field(default_factory=StudentOptimizerConfig)
    train: LessonsConfig = field(default_factory=LessonsConfig)
    execution: ExecutionConfig = field(default_factory=ExecutionConfig)


@dataclass(frozen=True)
class DocumentsConfig:
    """How documents are read. The keys are those of labelled data."""

    text_columns: str = ""
    id_column: str = ""
    ignore_columns: str = ""
    format: Literal["auto", "lines", "csv", "tsv", "jsonl", "json", "parquet"] = "auto"
    encoding: str = ""


@dataclass(frozen=True)
class LexicalConfig:
    weight: Annotated[float, Interval(ge=0.01, le=10)] = 0.65  # see tasks/lexical.py
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"


@dataclass(frozen=True)
class AdaptConfig:
    adapt: LexicalConfig = field(default_factory=LexicalConfig)
    data: DocumentsConfig = field(default_factory=DocumentsConfig)
    execution: ExecutionConfig = field(default_factory=ExecutionConfig)


@dataclass(frozen=True)
class GridConfig:
    """What `sweep` tries, with commas between the values. The defaults are StructBERT's grid."""

    batch_sizes: str = "16,24,32"
    learning_rates: str = "2e-5,3e-5,5e-5"
    epochs: str = "2,3"
    dropouts: str = "0.05,0.1"
    seeds: Positive = 5


@dataclass(frozen=True)
class SweepConfig(FinetuneConfig):
    sweep: GridConfig = field(default_factory=GridConfig)


@dataclass(frozen=True)
class ProbesConfig:
    sentences: Annotated[int, Ge(2)] = 2000  # at most, for each probe
    fit_pairs: Annotated[int, Ge(2)] = 4000
    length: Annotated[int, Ge(16)] = 64  # of a row, with SEP and CLS


@dataclass(frozen=True)
class TrialsConfig:
    seeds: Positive = 3
    learning_rates: str = ""  # with commas between them; none: each recipe's own
    finetune: bool = False  # on the sets of --labelled; otherwise the states are frozen


@dataclass(frozen=True)
class ProbingConfig:
    probes: ProbesConfig = field(default_factory=ProbesConfig)


@dataclass(frozen=True)
class ComparisonConfig(ProbingConfig):
    compare: TrialsConfig = field(default_factory=TrialsConfig)


@dataclass(frozen=True)
class PairsConfig:
    examples: Count = 0  # at most, evenly spaced; 0: all
    encoding: str = ""


@dataclass(frozen=True)
class MinimalPairsConfig:
    minimal_pairs: PairsConfig = field(default_factory=PairsConfig)
    execution: ExecutionConfig = field(default_factory=ExecutionConfig)
