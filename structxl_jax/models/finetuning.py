"""The encoder with the heads that fine-tuning uses."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from structxl_jax.config.backbones import BACKBONES
from structxl_jax.models.averaging import average
from structxl_jax.models.backbones.network import network_of
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.encoder import Compute, Encoder, Weighted
from structxl_jax.models.functional import MASKED, dense, layer_norm, take_positions
from structxl_jax.models.heads import Linear, Pooler
from structxl_jax.models.streams import Memory, Rows

# Places for dropout, beyond the encoder's own.
_HEAD_SITE, _FIRST_WINDOW_SITE = 2**16, 2**17


def cls_positions(present_BL: Array, backbone: str) -> Array:
    last_B = jnp.maximum(present_BL.sum(axis=1) - 1, 0)
    return last_B if BACKBONES[backbone].pools_last else jnp.zeros_like(last_B)


def mean_state(hidden_BLD: Array, present_BL: Array) -> Array:
    total_BD = jnp.where(present_BL[:, :, None], hidden_BLD.astype(jnp.float32), 0).sum(axis=1)
    return (total_BD / jnp.maximum(present_BL.sum(axis=1, keepdims=True), 1)).astype(hidden_BLD.dtype)


def _states(encoder: Encoder, rows: Rows, dropout: Dropout, given_BLD: Array | None) -> Array:
    """Each model here also runs as its head alone, on states that it is given."""
    return encoder(rows, dropout=dropout).content_BRD if given_BLD is None else given_BLD


class SequenceModel(Weighted):
    """Logits from CLS or from the mean state, through the pooler."""

    vocab_size: int
    outputs: int
    window: int  # a longer row is whole windows, each ending in CLS, and is read through memory
    compute: Compute = Compute()
    averages: bool = False  # in the place of the pooling that the architecture has

    @nn.compact
    def __call__(self, rows: Rows, dropout: Dropout, hidden_BLD: Array | None = None) -> Array:
        encoder = Encoder(self.config, self.vocab_size, self.compute, name="encoder")
        cls_B1 = cls_positions(rows.present_BL, self.config.backbone)[:, None]
        if hidden_BLD is None and rows.token_BL.shape[1] > self.window:
            cls_BD = self._through_memory(encoder, rows, dropout)
        elif self.averages:
            hidden_BLD = _states(encoder, rows, dropout, hidden_BLD)
            cls_BD = take_positions(hidden_BLD, cls_B1)[:, 0]
            cls_BD = average(self.config, encoder.outer_weights(), hidden_BLD, rows.present_BL, cls_BD)
            dropout = Dropout.off()  # texts share most of their mean, so its noise would drown the rest
        elif self.config.pooling == "mean":
            cls_BD = mean_state(_states(encoder, rows, dropout, hidden_BLD), rows.present_BL)
        elif hidden_BLD is None:
            cls_BD = encoder(rows, read_BR=cls_B1, dropout=dropout).content_BRD[:, 0]
        else:
            cls_BD = take_positions(hidden_BLD, cls_B1)[:, 0]
        pooled_BD = dropout.at(_HEAD_SITE)(Pooler(self.config, name="pooler")(cls_BD))
        return Linear(self.config, self.outputs, name="classifier")(pooled_BD)

    def _through_memory(self, encoder: Encoder, rows: Rows, dropout: Dropout) -> Array:
        """The mean of the windows' CLS. The memory passes no gradient, so the last CLS is not enough."""
        batch = len(rows.token_BL)
        windows = jax.tree.map(lambda x_BL: x_BL.reshape(batch, -1, self.window).swapaxes(0, 1), rows)
        apart, variables = encoder.unbind()

        @jax.checkpoint  # so that working memory does not grow with the document
        def read(memory: Memory, numbered: tuple[Array, Rows]) -> tuple[Memory, Array]:
            number, window = numbered
            encoded = apart.apply(
                variables,
                window.replace(reuse_length=self.window),
                read_BR=cls_positions(window.present_BL, self.config.backbone)[:, None],
                memory=memory,
                dropout=dropout.at(_FIRST_WINDOW_SITE + number),
            )
            return encoded.memory, encoded.content_BRD[:, 0]  # type: ignore[union-attr]

        empty = Memory.empty(self.config, batch, self.window, self.compute.dtype)
        _, cls_WBD = jax.lax.scan(read, empty, (jnp.arange(len(windows.token_BL)), windows))
        has_text_WB1 = windows.present_BL[:, :, :1]
        total_BD = jnp.where(has_text_WB1, cls_WBD.astype(jnp.float32), 0).sum(axis=0)
        return (total_BD / jnp.maximum(has_text_WB1.sum(axis=0), 1)).astype(self.compute.dtype)


class TokenModel(Weighted):
    """Logits at every position."""

    vocab_size: int
    outputs: int
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, rows: Rows, dropout: Dropout, hidden_BLD: Array | None = None) -> Array:
        encoder = Encoder(self.config, self.vocab_size, self.compute, name="encoder")
        hidden_BLD = _states(encoder, rows, dropout, hidden_BLD)
        if network_of(self.config).transforms_tokens:
            hidden_BLD = Pooler(self.config, name="pooler")(hidden_BLD)
        hidden_BLD = dropout.at(_HEAD_SITE)(hidden_BLD).astype(jnp.float32)
        return Linear(self.config, self.outputs, name="classifier")(hidden_BLD)


class SpanScores(NamedTuple):
    """Logits, masked outside the passage and CLS."""

    start_BL: Array
    start_BK: Array  # the starts that the ends are for: the given one first, then the best
    end_BKL: Array
    no_answer_B: Array


class ConditionalSpanHead(Weighted):
    """XLNet's: the end depends on the start, and a classifier says whether there is an answer at all."""

    def setup(self) -> None:
        width = self.config.width
        shapes = {"start": (width, 1), "end_inner": (2 * width, width), "end": (width, 1)}
        shapes |= {"answer_inner": (2 * width, width), "answer": (width, 1)}
        self.kernels = {name: self.weight(f"{name}_kernel", *shape) for name, shape in shapes.items()}
        self.biases = {
            name: self.weight(f"{name}_bias", shapes[name][1]) for name in shapes if name != "answer"
        }
        self.norm = self.weight("end_norm_scale", width), self.weight("end_norm_bias", width)

    def starts(self, hidden_BLD: Array) -> Array:
        return self._logit("start", hidden_BLD)

    def ends(self, hidden_BLD: Array, start_BKD: Array) -> Array:
        inner_BKLD = self._joined("end_inner", hidden_BLD[:, None], start_BKD[:, :, None])
        return self._logit("end", layer_norm(inner_BKLD, *self.norm, self.config.norm_epsilon))

    def no_answer(self, hidden_BLD: Array, start_BL: Array, cls_BD: Array) -> Array:
        # The expected start also in training: the gold one is CLS exactly when there is no answer.
        expected_BD = (jax.nn.softmax(start_BL)[..., None] * hidden_BLD).sum(axis=1).astype(hidden_BLD.dtype)
        return self._logit("answer", self._joined("answer_inner", expected_BD, cls_BD))

    def _joined(self, name: str, first: Array, second: Array) -> Array:
        """Dense and tanh on the two side by side, with each projected once however they broadcast."""
        upper, lower = jnp.split(self.kernels[name], 2)
        return jnp.tanh(dense(first, upper, self.biases[name]) + dense(second, lower))

    def _logit(self, name: str, inputs: Array) -> Array:
        return dense(inputs.astype(jnp.float32), self.kernels[name], self.biases.get(name))[..., 0]


class SpanModel(Weighted):
    vocab_size: int
    conditional: bool
    compute: Compute = Compute()

    @nn.compact
    def __call__(
        self,
        rows: Rows,
        in_passage_BL: Array,
        given_B: Array,
        beam: int,
        dropout: Dropout,
        hidden_BLD: Array | None = None,
    ) -> SpanScores:
        encoder = Encoder(self.config, self.vocab_size, self.compute, name="encoder")
        hidden_BLD = _states(encoder, rows, dropout, hidden_BLD)
        cls_B1 = cls_positions(rows.present_BL, self.config.backbone)[:, None]
        allowed_BL = in_passage_BL | (jnp.arange(in_passage_BL.shape[1]) == cls_B1)

        def with_best(start_BL: Array) -> Array:
            _, best_BK = jax.lax.top_k(
                jnp.where(in_passage_BL, start_BL, MASKED), min(beam, start_BL.shape[1])
            )
            return jnp.concatenate([given_B[:, None], best_BK], axis=1)

        if self.conditional:
            head = ConditionalSpanHead(self.config, name="conditional_span")
            start_BL = jnp.where(allowed_BL, head.starts(hidden_BLD), MASKED)
            start_BK = with_best(start_BL)
            end_BKL = head.ends(hidden_BLD, take_positions(hidden_BLD, start_BK))
            no_answer_B = head.no_answer(hidden_BLD, start_BL, take_positions(hidden_BLD, cls_B1)[:, 0])
        else:
            if network_of(self.config).transforms_tokens:
                hidden_BLD = Pooler(self.config, name="pooler")(hidden_BLD)
            both_BL2 = Linear(self.config, 2, name="independent_span")(hidden_BLD.astype(jnp.float32))
            start_BL = jnp.where(allowed_BL, both_BL2[..., 0], MASKED)
            start_BK = with_best(start_BL)
            end_BKL = jnp.repeat(both_BL2[:, None, :, 1], start_BK.shape[1], axis=1)
            no_answer_B = take_positions(both_BL2, cls_B1).sum(axis=(1, 2))
        return SpanScores(start_BL, start_BK, jnp.where(allowed_BL[:, None], end_BKL, MASKED), no_answer_B)
