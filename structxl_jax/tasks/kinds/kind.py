"""What a row of the Kind table knows, besides how its files are read."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from structxl_jax.config.schema import FinetuneConfig, LabelledDataConfig, TaskConfig
from structxl_jax.data.labelled.batches import Collate, usual_collator
from structxl_jax.data.labelled.benchmarks import Benchmark
from structxl_jax.data.labelled.columns import ColumnFinder
from structxl_jax.data.labelled.examples import Example, Examples, Head, Prediction
from structxl_jax.data.labelled.features import Feature, FeatureSet, sequence_features
from structxl_jax.data.labelled.schema import Schema
from structxl_jax.errors import InputError
from structxl_jax.models.encoder import Compute
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.finetuning import FinetuningTask, SequenceTask
from structxl_jax.text.tokenizer import Tokenizer

Found = Sequence[Mapping[str, np.ndarray]]  # for each feature, its row of what the task's `predict` gave
Scores = tuple[dict[str, float], dict[str, Any]]  # shares of 1, then figures that are reported as they are


@dataclass(frozen=True)
class Kind(Schema, abc.ABC):
    """The defaults suit a head on CLS, with one feature an example."""

    benchmark: Benchmark
    head: Head  # only its kind, until `head_for` has seen examples
    embedder: Embedder = field(default_factory=Embedder)  # the model's
    data: LabelledDataConfig = field(default_factory=LabelledDataConfig)  # set by `column_finder`
    target: str = "auto"  # what task.target asks for

    name: ClassVar[str]  # stored with runs and exports
    task: ClassVar[type[FinetuningTask]] = SequenceTask
    usual_task = "classify"  # the benchmark that a released model is taken to be for
    one_number = False  # heads that give one number serve each other's tasks
    architecture = ""  # how transformers' class name ends, where the tensors do not tell
    has_one_class = False  # whether an example's label is one of the head's
    needs_whole_set = False  # whether an example's prediction depends on the others

    @property
    def score_names(self) -> tuple[str, ...]:
        return self.benchmark.scores

    def best_by(self, task: TaskConfig) -> str:
        """The score whose highest value picks a checkpoint."""
        choices = [name for name in self.score_names if name != "rmse"]
        if task.best_by not in ("", *choices):
            raise InputError(f"config: task.best_by is {task.best_by!r}. Choose from: {', '.join(choices)}.")
        return task.best_by or choices[0]

    def column_finder(self, data: LabelledDataConfig) -> ColumnFinder:
        return ColumnFinder(self.benchmark, data, self.head, replace(self, data=data))

    def head_for(self, examples: Examples, target: str, training: bool = True) -> Head:
        return examples.head(self.name)

    def class_weights(self, examples: Examples, given: str) -> Sequence[float]:
        raise InputError("config: task.class_weights is for classes and labels. Leave it out.")

    def trained_embedder(self, config: FinetuneConfig) -> Embedder | None:
        """How the fine-tuned model makes vectors, if that is what it learns."""
        return None

    def new_task(self, config: FinetuneConfig, vocab_size: int, compute: Compute) -> FinetuningTask:
        return self.task(config, self.head, vocab_size, compute)

    @abc.abstractmethod
    def targets(self, rows: Sequence[Example]) -> Sequence[Any]:
        """A number or a vector for each example. Refuses wrong labels, with no tokenizer at hand."""

    def texts(self, example: Example) -> Sequence[Sequence[str]]:
        """The texts of each of the example's rows. No row sees another."""
        return [example.texts]

    def features(self, examples: Examples, tokenizer: Tokenizer, config: FinetuneConfig) -> FeatureSet:
        rows, head = examples.rows, self.head
        targets = self.targets(rows) if examples.label_column else [0.0] * len(rows)
        scaled = [np.subtract(target, head.mean) / head.scale for target in targets]
        return FeatureSet(rows, *sequence_features(rows, self.texts, scaled, tokenizer, config))

    def cure_for_cuts(self, config: FinetuneConfig) -> str:
        return "Set data.long_text=windows." if issubclass(self.task, SequenceTask) else "Raise data.length."

    @property
    def threshold_key(self) -> str:
        """The key under `task` that task.fit_threshold takes from the dev set, if there is one."""
        return ""

    def threshold_scores(
        self, encoded: FeatureSet, found: Found, config: FinetuneConfig
    ) -> tuple[np.ndarray, np.ndarray]:
        """Some thresholds, and the set's score at each as a share of 1."""
        raise NotImplementedError

    def collator(self, features: Sequence[Feature]) -> Collate:
        return usual_collator(features)

    def with_corpus(self, examples: Examples) -> Examples:
        """The set to predict, and after it whatever else its predictions depend on."""
        return examples

    @abc.abstractmethod
    def predictions(self, encoded: FeatureSet, found: Found, config: FinetuneConfig) -> list[Prediction]: ...

    @abc.abstractmethod
    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        """Scores predictions that anyone may have made."""

    @abc.abstractmethod
    def measure(self, rows: Sequence[Example], predictions: Sequence[Prediction]) -> Scores: ...

    def score(self, rows: Sequence[Example], predictions: Sequence[Prediction]) -> dict[str, Any]:
        shares, extras = self.measure(rows, predictions)
        percents = {name: 100 * float(shares[name]) for name in self.score_names if name in shares}
        return {"examples": len(rows), **percents, **extras}

    def started(self, fresh: Mapping[str, Any], features: Sequence[Feature]) -> Mapping[str, Any]:
        """The modules that were drawn at random, with what these training features already tell."""
        return fresh

    def inherited(self, params: Mapping[str, Any], trained: Head) -> Mapping[str, Any]:
        """A trained head's weights as this task can go on with them. Empty if they mean something else."""
        return params if trained.kind == self.name else {}

    @staticmethod
    def finished(params: Any, head: Head) -> tuple[Any, Head]:
        """A run's weights and head, as every reader of the run gets them."""
        return params, head

    @staticmethod
    def transformers_config(head: Head) -> dict[str, Any]:
        return {}

    @classmethod
    def released_head(cls, params: Mapping[str, Any], config: Mapping[str, Any]) -> Head | None:
        """From a model's weights and transformers' config, if it is of this kind."""
        return None


def classifier_outputs(params: Mapping[str, Any]) -> int:
    """Of a released head on CLS; 0 if there is none."""
    return len(params["classifier"]["bias"]) if {"pooler", "classifier"} <= params.keys() else 0


def released_labels(params: Mapping[str, Any], config: Mapping[str, Any]) -> tuple[str, ...]:
    named, outputs = config.get("id2label") or {}, len(params["classifier"]["bias"])
    return tuple(str(named.get(str(number), f"LABEL_{number}")) for number in range(outputs))


def labels_config(names: Sequence[str]) -> dict[str, Any]:
    return {
        "id2label": {str(index): name for index, name in enumerate(names)},
        "label2id": {name: index for index, name in enumerate(names)},
    }


def reordered(params: Mapping[str, Any], trained: Head, head: Head) -> Mapping[str, Any]:
    """A trained classifier, if it has the head's labels in any order or case. Unnamed ones are numbers."""
    theirs, ours = (
        [label.casefold().removeprefix("label_") for label in own.labels] for own in (trained, head)
    )
    if trained.kind != head.kind or sorted(theirs) != sorted(set(ours)) or len(theirs) != len(ours):
        return {}
    order = np.argsort(theirs)[np.argsort(np.argsort(ours))]
    return {"classifier": {name: weights[..., order] for name, weights in params["classifier"].items()}}


def listed(names: Sequence[str], probability_C: np.ndarray, top: int) -> Prediction:
    """A prediction's probabilities: all, or the highest few."""
    if not top:
        return {"probabilities": dict(zip(names, probability_C.tolist(), strict=True))}
    best = np.argsort(-probability_C, kind="stable")[:top]
    return {"top": {names[number]: float(probability_C[number]) for number in best}}
