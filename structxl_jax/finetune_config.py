"""The settings of fine-tuning, and of scoring or predicting with its result. See docs/finetuning.md."""

from dataclasses import dataclass, field
from typing import Literal

from structxl_jax.backbones import backbones_with
from structxl_jax.config import (
    ExecutionConfig,
    ModelConfig,
    OptimizerConfig,
    TrainConfig,
    require,
    require_range,
)


@dataclass(frozen=True)
class TaskConfig:
    """What is predicted."""

    name: str = "classify"  # a row of data/labelled/benchmarks.py
    target: Literal["auto", "classes", "number", "labels"] = "auto"
    head: Literal["keep", "fresh"] = "fresh"  # the shipped configs keep it
    span_head: Literal["auto", "independent", "conditional"] = "auto"
    max_answer_tokens: int = 30  # 0: that, or more if the training answers need it
    beam: int = 5
    no_answer_threshold: float = 0.0
    best_by: str = ""  # the score that picks the checkpoint; by default the task's first
    class_weights: str = ""  # balanced, or as in spam=5,ham=1
    threshold: float = 0.5  # the probability from which one of several labels is predicted
    fit_threshold: bool = False
    threshold_slack: float = 0.0  # how many examples' score a fitted threshold gives up to stay usual
    top: int = 0  # how many probabilities a prediction lists; 0: all
    scale: float = 20.0  # of the cosines, before the softmax over a batch's passages
    negatives: int = 0  # the most of a query's that one step reads; 0: all
    train_dense: bool = False  # whether an embedder's dense layers learn

    def __post_init__(self) -> None:
        require_range("task.", self, "beam", 1)
        require_range("task.", self, "max_answer_tokens top scale negatives threshold_slack", 0)
        require_range("task.", self, "threshold", 0, 1)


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
    dev_share: float = 0.1  # where there is no dev set
    keep_seen: bool = False  # whether examples that the model was trained on are scored too
    length: int = 128  # 0: as the training texts need, up to the model's trained length
    long_text: Literal["cut", "windows", "memory"] = "cut"
    stride: int = 128
    question_length: int = 64  # 0: that, or more if the training questions need it
    buckets: int = 6

    def __post_init__(self) -> None:
        require_range("data.", self, "length", 8 if self.length else 0)
        require_range("data.", self, "stride buckets", 1)
        require_range("data.", self, "question_length", 0)
        require_range("data.", self, "dev_share", 0.001, 0.9)


@dataclass(frozen=True)
class LayeredOptimizerConfig(OptimizerConfig):
    learning_rate: float = 2e-5
    layer_decay: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("optimizer.", self, "layer_decay", 0, 1)


@dataclass(frozen=True)
class EpochsConfig(TrainConfig):
    epochs: float = 3.0
    steps: int = 0  # 0: as many as the epochs take
    batch_size: int = 32
    log_every: int = 50
    eval_every: int = 0  # 0: after each epoch
    checkpoint_every: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("train.", self, "epochs", 0)


@dataclass(frozen=True)
class TaskSetup:
    """All that can be checked, and used, before the model is known."""

    seed: int = 0
    task: TaskConfig = field(default_factory=TaskConfig)
    data: LabelledDataConfig = field(default_factory=LabelledDataConfig)
    optimizer: LayeredOptimizerConfig = field(default_factory=LayeredOptimizerConfig)
    train: EpochsConfig = field(default_factory=EpochsConfig)
    execution: ExecutionConfig = field(default_factory=ExecutionConfig)

    def __post_init__(self) -> None:
        require_range("", self, "seed", 0, 2**32 - 1)


@dataclass(frozen=True)
class FinetuneConfig(TaskSetup):
    model: ModelConfig = field(default_factory=ModelConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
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

    @property
    def conditional_end(self) -> bool:
        """Whether spans are found by XLNet's head, and not by BERT's."""
        head = self.task.span_head
        return head == "conditional" or (head == "auto" and self.model.traits.pools_last)


@dataclass(frozen=True)
class GridConfig:
    """What `sweep` tries, with commas between the values. The defaults are StructBERT's grid."""

    batch_sizes: str = "16,24,32"
    learning_rates: str = "2e-5,3e-5,5e-5"
    epochs: str = "2,3"
    dropouts: str = "0.05,0.1"
    seeds: int = 5

    def __post_init__(self) -> None:
        require_range("sweep.", self, "seeds", 1)


@dataclass(frozen=True)
class SweepConfig(FinetuneConfig):
    sweep: GridConfig = field(default_factory=GridConfig)
