"""A student learns its teacher's last states, and the outputs that the model's job makes of them."""

import abc
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from structxl_jax.config.schema import ModelConfig
from structxl_jax.data.labelled.batches import padded_vectors
from structxl_jax.data.labelled.features import Feature, cut_longest_first, encoded_texts
from structxl_jax.data.unlabelled import Texts
from structxl_jax.models.encoder import Compute, Encoded, Encoder
from structxl_jax.models.functional import take_positions
from structxl_jax.models.heads import TokenHead
from structxl_jax.models.pooling import DENSE, Pooling, TextBatch, pool, project
from structxl_jax.models.streams import Rows
from structxl_jax.tasks.agreement import COSINE, SAME_PIECE, Agreement, Compared, Spread
from structxl_jax.tasks.base import FinetuningTask
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.embedding import collate_texts, text_features
from structxl_jax.text.tokenizer import Tokenizer
from structxl_jax.training.runs.state import Params
from structxl_jax.training.task import FROZEN, Noise, Term

_INSIDE_WORD, _WORD_START = 1, 2  # 0 is a special token, or padding
_HIDDEN_SHARE = 0.15


class UnlabelledBatch(NamedTuple):
    texts: TextBatch
    role_BL: Any  # of each token in its word
    number_B: Any  # of each text


def unlabelled_features(
    texts: Sequence[Texts], tokenizer: Tokenizer, model: ModelConfig, embedder: Embedder, length: int
) -> list[Feature]:
    """All are single texts, which take an embedder's prompts in turn, or all are pairs."""
    if texts and len(texts[0]) == 2:
        template = tokenizer.template_for(model)
        encoded = encoded_texts(([pair] for pair in texts), tokenizer)
        cut = (cut_longest_first(pair, length - template.markers(2)) for (pair,) in encoded)
        features = [Feature(0, (template.lay_out(pair, tokenizer.special),), ()) for pair in cut]
    else:
        features = []
        for turn, role in enumerate([embedder.documents, embedder.queries]):
            chosen = (text for (text,) in texts[turn::2])
            features += text_features(chosen, tokenizer, model, embedder, role, length)

    def roles(token_L: np.ndarray) -> np.ndarray:
        return (~tokenizer.is_special[token_L] * (1 + tokenizer.word_starts(token_L))).astype(np.int8)

    return [each._replace(example=n, target=roles(each.rows[0].token_L)) for n, each in enumerate(features)]


def collate(features: Sequence[Feature | None], length: int) -> UnlabelledBatch:
    return UnlabelledBatch(
        collate_texts(features, length),
        padded_vectors([feature.target if feature else () for feature in features], length, np.int32),
        np.array([feature.example if feature else 0 for feature in features], np.int32),
    )


class Shown(NamedTuple):
    """What both models read."""

    rows: Rows
    hidden_BP: Array | None = None  # the positions whose tokens are to be guessed


class Job(abc.ABC):
    """What a model makes of its states. It hashes by value."""

    @property
    @abc.abstractmethod
    def agreement(self) -> Agreement: ...

    @abc.abstractmethod
    def outputs(self, params: Params, batch: UnlabelledBatch, shown: Shown, encoded: Encoded) -> Array:
        """As [B, N, C]. `params` has the embedder's dense layers too."""

    def shown(self, batch: UnlabelledBatch, noise: Noise | None) -> Shown:
        return Shown(batch.texts.rows)

    def weights(self, batch: UnlabelledBatch) -> Array:
        """As [B, N]."""
        return jnp.asarray(batch.texts.stop_B[:, None] > 0, jnp.float32)

    def losses(self, both: Compared) -> Array:
        return both.error_BN


@dataclass(frozen=True)
class Vectors(Job):
    pooling: Pooling

    @property
    def agreement(self) -> Agreement:
        return COSINE

    def outputs(self, params: Params, batch: UnlabelledBatch, shown: Shown, encoded: Encoded) -> Array:
        pooled_BD = pool(self.pooling.modes, encoded.content_BRD, batch.texts)
        vector_BD = project(self.pooling, params[DENSE], jnp.where(self.weights(batch) > 0, pooled_BD, 1))
        return vector_BD[:, None]


@dataclass(frozen=True)
class Predictions(Job):
    task: FinetuningTask

    @property
    def agreement(self) -> Agreement:
        return self.task.agreement

    def outputs(self, params: Params, batch: UnlabelledBatch, shown: Shown, encoded: Encoded) -> Array:
        return self.task.head_logits(params, shown.rows, encoded.content_BRD)

    def weights(self, batch: UnlabelledBatch) -> Array:
        if self.task.reads_words:
            return jnp.asarray(batch.role_BL == _WORD_START, jnp.float32)
        return super().weights(batch)


@dataclass(frozen=True)
class Cloze(Job):
    """Some tokens are hidden: behind MASK, or by coming last in the order."""

    model: ModelConfig
    mask_id: int
    is_permuted: bool

    @property
    def agreement(self) -> Agreement:
        return SAME_PIECE

    def weights(self, batch: UnlabelledBatch) -> Array:
        slots = math.ceil(_HIDDEN_SHARE * batch.role_BL.shape[1])
        count_B1 = _HIDDEN_SHARE * jnp.sum(batch.role_BL >= _INSIDE_WORD, axis=1, keepdims=True)
        return jnp.asarray(jnp.arange(slots) < count_B1, jnp.float32)

    def shown(self, batch: UnlabelledBatch, noise: Noise | None) -> Shown:
        rows, weight_BP, key = (
            batch.texts.rows,
            self.weights(batch),
            jax.random.key(noise.step_seed if noise else 0),
        )
        position_L = jnp.arange(rows.token_BL.shape[1])
        draw_BL = jax.vmap(lambda n: jax.random.uniform(jax.random.fold_in(key, n), position_L.shape))(
            batch.number_B
        )
        _, hidden_BP = jax.lax.top_k(
            jnp.where(batch.role_BL >= _INSIDE_WORD, draw_BL, -1), weight_BP.shape[1]
        )
        is_hidden_BL = ((hidden_BP[..., None] == position_L) & (weight_BP[..., None] > 0)).any(axis=1)
        if self.is_permuted:
            mask_BP = jnp.full_like(hidden_BP, self.mask_id)
            return Shown(
                rows.replace(rank_BL=is_hidden_BL.astype(jnp.int32), query_token_BP=mask_BP), hidden_BP
            )
        return Shown(rows.replace(token_BL=jnp.where(is_hidden_BL, self.mask_id, rows.token_BL)), hidden_BP)

    def outputs(self, params: Params, batch: UnlabelledBatch, shown: Shown, encoded: Encoded) -> Array:
        assert shown.hidden_BP is not None
        state_BPD = (
            encoded.query_BPD if self.is_permuted else take_positions(encoded.content_BRD, shown.hidden_BP)
        )
        embedding_VD = params["encoder"]["token_embedding"]
        logits: Any = TokenHead(self.model).apply({"params": params["token_head"]}, state_BPD, embedding_VD)
        return jax.nn.log_softmax(logits)

    def losses(self, both: Compared) -> Array:
        """The KL divergence, since a squared error would be mostly that of pieces that neither expects."""
        return (jnp.exp(both.teacher_BNC) * (both.teacher_BNC - both.student_BNC)).sum(axis=2)


class Reader(NamedTuple):
    """The teacher or the student, without its weights."""

    config: ModelConfig
    vocab_size: int
    compute: Compute
    job: Job

    def encode(self, params: Params, shown: Shown) -> Encoded:
        target_BP = None if shown.rows.rank_BL is None else shown.hidden_BP
        encoder = Encoder(self.config, self.vocab_size, self.compute)
        return encoder.apply({"params": params["encoder"]}, shown.rows, target_BP=target_BP)  # type: ignore[return-value]

    def read(self, params: Params, batch: UnlabelledBatch, shown: Shown) -> tuple[Array, Array]:
        """The states and the outputs, in float32."""
        encoded = self.encode(params, shown)
        outputs = self.job.outputs(params, batch, shown, encoded)
        return encoded.content_BRD.astype(jnp.float32), outputs.astype(jnp.float32)

    def weights(self, batch: UnlabelledBatch) -> tuple[Array, Array]:
        return jnp.asarray(batch.texts.present_BL, jnp.float32), self.job.weights(batch)


def moments(reader: Reader, params: Params, batch: UnlabelledBatch) -> list[tuple[Array, Array, Array]]:
    """For the states and for the outputs: each row's count, sum and sum of squares."""
    read = reader.read(params, batch, reader.job.shown(batch, None))
    counted = [
        jnp.where(w_BN[..., None] > 0, x_BNC, 0)
        for x_BNC, w_BN in zip(read, reader.weights(batch), strict=True)
    ]
    return [
        (weight_BN.sum(axis=1), x_BNC.sum(axis=1), jnp.square(x_BNC).sum(axis=(1, 2)))
        for x_BNC, weight_BN in zip(counted, reader.weights(batch), strict=True)
    ]


def spread_of(count: float, total_C: np.ndarray, squares: float) -> Spread:
    mean_C, mean_square = total_C / max(count, 1), squares / max(count, 1)
    # A teacher that gives all texts the same output leaves only rounding, which is no scale for a loss.
    variance = max(mean_square - np.square(mean_C).sum(), 1e-4 * mean_square, 1e-12)
    return Spread(mean_C.astype(np.float32), float(variance))


@dataclass(frozen=True, eq=False)
class Distillation:
    """The protocol of training/task.py. The frozen arrays are the teacher's, and the dense layers."""

    student: Reader
    teacher: Reader
    shapes: Params  # of the student's weights
    spreads: Sequence[Spread]  # of the teacher's states and of its outputs

    @property
    def loss_coefficients(self) -> dict[str, float]:
        return {"state_loss": 1.0, "output_loss": 1.0}

    def init_params(self, key: Array) -> Params:
        """Only the shapes count, since a student starts from its teacher's weights."""
        return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape), self.shapes)

    def init_carry(self, rows: int) -> None:
        return None

    def loss_weights(self, batch: UnlabelledBatch) -> dict[str, Array]:
        return dict(zip(self.loss_coefficients, map(jnp.sum, self.teacher.weights(batch)), strict=True))

    def measure(
        self, params: Params, carry: None, batch: UnlabelledBatch, noise: Noise | None
    ) -> tuple[dict[str, Term], None]:
        return jax.tree.map(jnp.sum, self.terms_by_row(params, batch, noise)), None

    def terms_by_row(self, params: Params, batch: UnlabelledBatch, noise: Noise | None) -> dict[str, Term]:
        job, frozen = self.teacher.job, {DENSE: {}, **params[FROZEN]}
        own = {name: tree for name, tree in params.items() if name != FROZEN} | {DENSE: frozen[DENSE]}
        own["encoder"] = {**own["encoder"], "token_embedding": frozen["encoder"]["token_embedding"]}
        read = functools.partial(Reader.read, batch=batch, shown=job.shown(batch, noise))
        theirs = jax.lax.stop_gradient(read(self.teacher, frozen))
        states, outputs = map(
            Compared, read(self.student, own), theirs, self.teacher.weights(batch), self.spreads
        )
        share, weight = job.agreement.measure(outputs)
        return {
            "state_loss": _term(states.error_BN, states.weight_BN),
            "output_loss": _term(job.losses(outputs), outputs.weight_BN),
            "agreement": _term(100.0 * share, weight),
        }


def _term(values: Array, weights: Array) -> Term:
    totals = jnp.where(weights > 0, values, 0)
    return Term(*(x.reshape(len(x), -1).sum(axis=1) for x in (totals, weights)))
