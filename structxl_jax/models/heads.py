"""The heads that read the encoder's states. Logits are float32."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from structxl_jax.models.backbones.network import network_of
from structxl_jax.models.encoder import Weighted
from structxl_jax.models.functional import dense, project


class Linear(Weighted):
    features: int

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        kernel = self.weight("kernel", inputs.shape[-1], self.features)
        return dense(inputs, kernel, self.weight("bias", self.features))


class Pooler(Weighted):
    """The backbone's transform of the pooled state, such as BERT's dense layer with tanh."""

    @nn.compact
    def __call__(self, cls_BD: Array) -> Array:
        return network_of(self.config).pool(self.weight, cls_BD)


class TokenHead(Weighted):
    """Vocabulary logits: the backbone's transform, then the tied embedding and a bias."""

    @nn.compact
    def __call__(self, hidden_BRD: Array, embedding_VD: Array) -> Array:
        hidden_BRD = network_of(self.config).token_transform(self.weight, hidden_BRD)
        logits_BRV = project(hidden_BRD, embedding_VD.T, jnp.float32)
        return logits_BRV + self.weight("output_bias", len(embedding_VD))
