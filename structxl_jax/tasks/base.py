"""The base class of the fine-tuning tasks. A subclass is a module of this package and a registry entry."""

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from structxl_jax.config.schema import (
    FinetuneConfig,
    LabelledDataConfig,
    LayeredOptimizerConfig,
    ModelConfig,
    TaskConfig,
)
from structxl_jax.data.labelled.batches import Collate, Tokens
from structxl_jax.data.labelled.benchmarks import Benchmark, benchmark_named
from structxl_jax.data.labelled.columns import ColumnFinder
from structxl_jax.data.labelled.examples import Example, Examples, Head, Prediction
from structxl_jax.data.labelled.features import Feature, FeatureSet
from structxl_jax.data.labelled.schema import Schema
from structxl_jax.errors import InputError
from structxl_jax.models.averaging import POOLER_SLOPE
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.encoder import Compute
from structxl_jax.models.streams import Rows
from structxl_jax.tasks.agreement import EXPLAINED, Agreement
from structxl_jax.tasks.compute import compute_for
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.frozen import FrozenEncoder
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.training.runs.state import Params
from structxl_jax.training.task import Noise, Term

ByRow = dict[str, Array]  # each array has a row for each of the batch's
Outputs = Sequence[Mapping[str, np.ndarray]]  # for each feature, its row of what `predict` gave
Scores = tuple[dict[str, float], dict[str, Any]]  # shares of 1, then figures that are reported as they are
# However long its texts are, a training step holds the activations of about so many tokens a batch row.
HELD_TOKENS_A_ROW = 256
_LEAST_USEFUL_F1 = 10  # in percent


@dataclass(frozen=True)
class FinetuningTask(Schema, abc.ABC):
    """A task from its files to its scores. `Schema` has the methods that read the files.

    It hashes by value and holds nothing of the optimizer, so the trials of a sweep share their traces.
    """

    config: TaskConfig
    head: Head  # only its name, until `head_for` has seen examples
    data: LabelledDataConfig = field(default_factory=LabelledDataConfig)
    # `for_model` sets the rest. Reading and scoring need no model.
    model: ModelConfig = field(default_factory=ModelConfig)
    vocab_size: int = 0
    compute: Compute = field(default_factory=Compute)
    embedder: Embedder = field(default_factory=Embedder)

    name: ClassVar[str]  # of its head, as runs and exports store it
    title: ClassVar[str]  # what a message calls the task
    config_keys: ClassVar[str] = ""  # the keys that it reads and some other tasks do not
    config_targets: ClassVar[tuple[str, ...]] = ()  # what task.target may be, besides auto
    default_benchmark: ClassVar[str] = "classify"  # gives the config with which a released model predicts
    architecture: ClassVar[str] = ""  # how transformers' class name ends, if the tensors do not tell
    has_head: ClassVar[bool] = True  # if not, any model can be scored, by `score_vectors`
    predicts_one_number: ClassVar[bool] = False  # such heads serve each other's tasks
    is_regression: ClassVar[bool] = False  # whether the output is the prediction itself, and not a logit
    needs_whole_set: ClassVar[bool] = False  # whether an example's prediction depends on the others
    calibrates: ClassVar[bool] = False  # whether it has `calibrated`
    reads_words: ClassVar[bool] = False  # whether its head gives an output for each word
    ends_in_logits: ClassVar[bool] = True  # whether `head_logits` is all that a prediction is made from
    usually_pairs: ClassVar[bool] = False  # whether a released model of this task reads two texts a row
    # With train.fit_to_data: the steps that it needs to learn, and the most that its rate is multiplied by.
    least_steps: ClassVar[int] = 140
    most_rate_gain: ClassVar[float] = 2.5

    @property
    def benchmark(self) -> Benchmark:
        return benchmark_named(self.config.name)

    def for_model(
        self, config: FinetuneConfig, vocab_size: int, embedder: Embedder | None, platform: str
    ) -> Self:
        return replace(
            self,
            config=config.task,
            data=config.data,
            model=config.model,
            vocab_size=vocab_size,
            compute=replace(compute_for(config, platform), frozen_layers=config.optimizer.frozen_layers),
            embedder=embedder or Embedder(),
        )

    # From examples to batches

    def column_finder(self, data: LabelledDataConfig) -> ColumnFinder:
        return ColumnFinder(self.benchmark, data, self.head, replace(self, data=data))

    def head_for(self, examples: Examples, training: bool = True) -> Head:
        """The head that these examples call for. Their labels may show that it is another task's."""
        return examples.head(self.name)

    def with_head_names(self, examples: Examples) -> Examples:
        """For a released model, whose classes are often numbered in the data and named in its config."""
        return examples

    def class_weights(self, examples: Examples) -> Sequence[float]:
        raise InputError("config: task.class_weights is for classes and labels. Leave it out.")

    @abc.abstractmethod
    def targets(self, examples: Sequence[Example]) -> Sequence[Any]:
        """What each example should teach. Wrong labels are refused here, before a model is loaded."""

    def texts(self, example: Example) -> Sequence[Sequence[str]]:
        """The texts of each of the example's rows. No row sees another."""
        return [example.texts]

    def with_corpus(self, examples: Examples) -> Examples:
        """The set to predict, followed by whatever else its predictions depend on."""
        return examples

    @abc.abstractmethod
    def features(self, examples: Examples, tokenizer: Tokenizer) -> FeatureSet: ...

    @property
    def advice_for_cuts(self) -> str:
        return "Raise data.length."

    @abc.abstractmethod
    def collator(self, features: Sequence[Feature]) -> Collate:
        """The function that makes the task's batch from some of these features."""

    # The model and its loss: the protocol of training/task.py

    @abc.abstractmethod
    def init_params(self, key: Array) -> Params: ...

    def inherited_head(self, params: Params, trained: Head) -> Params:
        """A trained head's weights, as this task can go on with them. Empty if they mean something else."""
        return params if trained.name == self.name else {}

    @property
    def fits_head(self) -> bool:
        """Whether a new head starts as the frozen encoder's best linear classifier."""
        return False

    @property
    def folds(self) -> int:
        """Into how many a small set with no dev set is divided. 0: it spares a dev set."""
        return 0

    def few_example_keys(self, train: Examples) -> dict[str, Any]:
        """With train.fit_to_data: further defaults for this training set."""
        return {}

    def made_examples(self) -> list[Example]:
        """Those that are trained on besides the data's."""
        return []

    def started_head(self, fresh: Params, features: Sequence[Feature]) -> Params:
        """The modules that were drawn at random, adjusted to what the training features already tell."""
        return fresh

    @abc.abstractmethod
    def forward(self, params: Params, batch: Any, noise: Noise | None, predicting: bool) -> ByRow:
        """Each row's loss terms and, when predicting, the outputs that its prediction is made from."""

    @property
    def loss_coefficients(self) -> dict[str, float]:
        return {"label_loss": 1.0}

    def row_weights(self, batch: Any) -> Array:
        """How many terms each row's loss is the sum of. It is 0 for a row that only fills the batch."""
        return jnp.asarray(batch.weight_B)

    def init_carry(self, rows: int) -> None:
        return None

    def loss_weights(self, batch: Any) -> dict[str, Array]:
        return dict.fromkeys(self.loss_coefficients, self.row_weights(batch).sum())

    def measure(
        self, params: Params, carry: None, batch: Any, noise: Noise | None
    ) -> tuple[dict[str, Term], None]:
        outputs, weight_B = self.forward(params, batch, noise, predicting=False), self.row_weights(batch)
        totals = {name: jnp.where(weight_B > 0, outputs[name], 0).sum() for name in self.loss_coefficients}
        return {name: Term(total, weight_B.sum()) for name, total in totals.items()}, None

    def update_scales(self, optimizer: LayeredOptimizerConfig) -> "LayerDecay | None":
        # A pooler that starts with small weights must take small steps.
        pooler = POOLER_SLOPE if self.head.averages else 1
        scales = LayerDecay(optimizer.layer_decay, self.model.layers, optimizer.frozen_layers, pooler)
        return None if scales == LayerDecay(1, self.model.layers) else scales

    # From outputs to predictions and scores

    def predict(self, params: Params, batch: Any) -> ByRow:
        outputs = self.forward(params, batch, None, predicting=True)
        loss_B = sum(outputs.pop(name) * factor for name, factor in self.loss_coefficients.items())
        return outputs | {"loss": jnp.asarray(loss_B), "weight": self.row_weights(batch)}

    def outputs(
        self, features: Sequence[Feature], predict: Callable[[Sequence[Feature]], Outputs], with_losses: bool
    ) -> Outputs:
        """`predict` takes features through the model. A task may cut long ones up first."""
        return predict(features)

    @abc.abstractmethod
    def predictions(self, encoded: FeatureSet, outputs: Outputs) -> list[Prediction]: ...

    def calibrated(self, encoded: FeatureSet, outputs: Outputs) -> tuple[Outputs, dict[str, float]]:
        """With task.calibrate: a whole held-out set's outputs, calibrated on it, and what was fitted."""
        raise NotImplementedError

    @property
    def threshold_key(self) -> str:
        """The key under `task` that task.fit_threshold takes from the dev set, if there is one."""
        return ""

    def threshold_scores(self, encoded: FeatureSet, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """For a task with a `threshold_key`: some thresholds, and the set's score at each as a share of 1."""
        raise NotImplementedError

    @property
    def score_names(self) -> tuple[str, ...]:
        return self.benchmark.scores

    @property
    def best_by(self) -> str:
        """The score whose highest value picks a checkpoint."""
        asked, choices = self.config.best_by, [name for name in self.score_names if name != "rmse"]
        if asked not in ("", *choices):
            raise InputError(f"config: task.best_by is {asked!r}. Choose from: {', '.join(choices)}.")
        return asked or choices[0]

    @abc.abstractmethod
    def raw_scores(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scores: ...

    def score(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> dict[str, Any]:
        shares, extras = self.raw_scores(examples, predictions)
        percents = {name: 100 * float(shares[name]) for name in self.score_names if name in shares}
        return {"examples": len(examples), **percents, **extras}

    @abc.abstractmethod
    def score_file(self, name: str, examples: Examples) -> dict[str, Any]:
        """Scores a file of predictions, whoever wrote it."""

    def score_vectors(self, encoder: FrozenEncoder, examples: Examples) -> dict[str, Any]:
        """For a task with no head: scores the vectors of any model."""
        raise NotImplementedError

    def frozen_scorer(
        self, train: Examples, dev: Examples
    ) -> Callable[[FrozenEncoder], dict[str, Any]] | None:
        """Scores an encoder without fine-tuning it. None if the task cannot."""
        return None

    def failure(self, scores: Mapping[str, Any]) -> str | None:
        """Why a model with these held-out scores is of no use, if it is not."""
        if (name := self.score_names[0]).endswith("f1") and scores.get(name, 100) < _LEAST_USEFUL_F1:
            return f"the model has learned next to nothing: its held-out {name} is {scores[name]:.1f}%."
        return None

    # As a teacher or a student

    def head_logits(self, params: Params, rows: Rows, hidden_BLD: Array | None) -> Array:
        """What the head makes of these states, or else of its encoder's, as [B, 1 or L, C]."""
        raise NotImplementedError

    @property
    def agreement(self) -> Agreement:
        return EXPLAINED

    # To and from transformers

    def trained_embedder(self) -> Embedder | None:
        """How the fine-tuned model makes vectors, if that is what it learns."""
        return None

    @staticmethod
    def finished(params: Params, head: Head, heldout: Mapping[str, Any]) -> tuple[Params, Head]:
        """A checkpoint's weights and head, as every reader gets them. `heldout` is its evaluation."""
        return params, head

    @staticmethod
    def transformers_config(head: Head) -> dict[str, Any]:
        return {}

    @classmethod
    def released_head(cls, params: Params, config: Mapping[str, Any]) -> Head | None:
        """The head that a model's weights and transformers' config describe, if it is this task's."""
        return None


# A Flax module hashes by value, so these two trace each network once for each shape.
@functools.partial(jax.jit, static_argnums=0)
def apply_network(network: nn.Module, params: Params, *inputs: Any) -> Any:
    return network.apply({"params": params}, *inputs)


@functools.partial(jax.jit, static_argnums=0)
def init_network(network: nn.Module, key: Array, *inputs: Any) -> Params:
    return network.init(key, *inputs)["params"]


def sample_rows() -> Rows:
    """To initialize a network with."""
    return Rows(jnp.zeros((1, 8), jnp.int32), jnp.zeros((1, 8), jnp.int32), jnp.ones((1, 8), bool))


def rows_and_dropout(tokens: Tokens, noise: Noise | None, rate: float) -> tuple[Rows, Dropout]:
    """Flattens [B, C, L] to [B * C, L]: each option is a row of its own, which sees no other."""
    _, options, length = tokens.token_BCL.shape
    present_BL = jnp.arange(length) < jnp.reshape(tokens.length_BC, (-1, 1))
    token_BL, segment_BL = (jnp.reshape(x, (-1, length)) for x in (tokens.token_BCL, tokens.segment_BCL))
    rows = Rows(token_BL, segment_BL, present_BL)
    if noise is None:
        return rows, Dropout.off()
    number_B = (noise.rows_B[:, None] * options + jnp.arange(options)).ravel()
    return rows, Dropout.seeded(rate, noise.step_seed, number_B)


def in_parts(forward: Callable[[Any, Dropout], Array], rows: Any, dropout: Dropout, most_rows: int) -> Array:
    """`forward` on at most so many rows at a time. The backward pass recomputes each part's activations."""
    count = len(jax.tree.leaves(rows)[0])
    if count <= most_rows:
        return forward(rows, dropout)
    size = max(size for size in range(1, max(1, most_rows) + 1) if count % size == 0)
    whole = rows, jnp.broadcast_to(dropout.seed_B, count)
    parts = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), whole)
    outputs = jax.lax.map(
        jax.checkpoint(lambda part: forward(part[0], dropout.replace(seed_B=part[1]))), parts
    )
    return jax.lax.collapse(outputs, 0, 2)


def cross_entropy(logits: Array, labels: Array) -> Array:
    """Over the last axis. A label that is no class costs nothing."""
    is_label = labels[..., None] == jnp.arange(logits.shape[-1])
    return -jnp.where(is_label, jax.nn.log_softmax(logits), 0).sum(axis=-1)


@dataclass(frozen=True)
class LayerDecay:
    """Each weight's factor on the learning rate: 1 at the top, and times `decay` with each layer below.

    It is 0 in the frozen layers and below them, where weight decay would still apply.
    """

    decay: float
    layers: int
    frozen: int = 0
    pooler: float = 1.0

    def __call__(self, params: Params) -> Params:
        def scale(path: Any, leaf: Array) -> np.ndarray:
            names = [entry.key for entry in path]
            if names[:2] == ["encoder", "layers"]:
                depth = np.arange(self.layers)[::-1].reshape(-1, *[1] * (leaf.ndim - 1))
            else:
                depth = np.array(self.layers if names[0] == "encoder" else 0)
            share = self.pooler if names[0] == "pooler" else 1
            is_trained = not self.frozen or depth < self.layers - self.frozen
            return np.asarray(share * self.decay**depth * is_trained, np.float32)

        return jax.tree.map_with_path(scale, params)


def head_labels(params: Params, config: Mapping[str, Any]) -> tuple[str, ...]:
    """The names of a released classifier's outputs."""
    named, outputs = config.get("id2label") or {}, len(params["classifier"]["bias"])
    return tuple(str(named.get(str(number), f"LABEL_{number}")) for number in range(outputs))


def labels_config(names: Sequence[str]) -> dict[str, Any]:
    return {
        "id2label": {str(index): name for index, name in enumerate(names)},
        "label2id": {name: index for index, name in enumerate(names)},
    }


def reordered_classifier(params: Params, trained: Head, head: Head) -> Params:
    """A trained classifier, if it has the head's labels in any order or case. `LABEL_0` stands for `0`."""
    theirs, ours = (
        [label.casefold().removeprefix("label_") for label in labels]
        for labels in (trained.labels, head.labels)
    )
    if trained.name != head.name or sorted(theirs) != sorted(set(ours)) or len(theirs) != len(ours):
        return {}
    order = np.argsort(theirs)[np.argsort(np.argsort(ours))]
    return {"classifier": {name: weights[..., order] for name, weights in params["classifier"].items()}}
