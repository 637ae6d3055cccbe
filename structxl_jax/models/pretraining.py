"""The encoder with the heads that pretraining uses."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from structxl_jax.config.schema import ModelConfig
from structxl_jax.models.dropout import Dropout
from structxl_jax.models.encoder import Compute, Encoder, Tap
from structxl_jax.models.heads import Linear, Pooler, TokenHead
from structxl_jax.models.streams import Memory, Rows


class Predictions(NamedTuple):
    # The query stream's logits at the targets, then the content stream's where it was read or tapped.
    token_BRV: Array
    sentence_BC: Array | None
    memory: Memory | None


class PretrainingModel(nn.Module):
    config: ModelConfig
    vocab_size: int
    sentence_classes: int  # 0: no pooler and no sentence head
    compute: Compute = Compute()

    @nn.compact
    def __call__(
        self,
        rows: Rows,
        *,
        read_BR: Array | None = None,
        target_BP: Array | None = None,
        memory: Memory | None = None,
        dropout: Dropout | None = None,
        tap: Tap | None = None,
    ) -> Predictions:
        """Token logits from the query stream at `target_BP` and from the content stream at `read_BR`.

        With neither, the content stream is read everywhere.
        """
        batch, length = rows.token_BL.shape
        if read_BR is None:
            read_BR = jnp.tile(jnp.arange(length if target_BP is None else 0), (batch, 1))
        cls_position = length - 1 if self.config.traits.pools_last else rows.reuse_length
        cls_B1 = jnp.full((batch, 1 if self.sentence_classes else 0), cls_position)
        encoder = Encoder(self.config, self.vocab_size, self.compute, name="encoder")
        encoded = encoder(
            rows,
            read_BR=jnp.concatenate([read_BR, cls_B1], axis=1),
            target_BP=target_BP,
            memory=memory,
            dropout=dropout,
            tap=tap,
        )
        read_BRD, cls_B1D, tapped_BTD = jnp.split(
            encoded.content_BRD, [read_BR.shape[1], read_BR.shape[1] + cls_B1.shape[1]], axis=1
        )
        hidden_BRD = jnp.concatenate([encoded.query_BPD, read_BRD, tapped_BTD], axis=1)
        token_BRV = TokenHead(self.config, name="token_head")(hidden_BRD, encoder.token_embedding)
        if not self.sentence_classes:
            return Predictions(token_BRV, None, encoded.memory)
        pooled_BD = Pooler(self.config, name="pooler")(cls_B1D[:, 0])
        sentence_BC = Linear(self.config, self.sentence_classes, name="sentence_head")(pooled_BD)
        return Predictions(token_BRV, sentence_BC, encoded.memory)
