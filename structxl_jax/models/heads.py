"""The heads that read the encoder's states. Logits are float32."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from structxl_jax.models.encoder import Weighted
from structxl_jax.models.functional import activate, dense, layer_norm, product


class Linear(Weighted):
    features: int

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        kernel = self.weight("kernel", inputs.shape[-1], self.features)
        return dense(inputs, kernel, self.weight("bias", self.features))


class Pooler(Weighted):
    """Dense and tanh, on CLS."""

    @nn.compact
    def __call__(self, cls_BD: Array) -> Array:
        width = self.config.width
        pooled = dense(cls_BD, self.weight("kernel", width, width), self.weight("bias", width))
        return jnp.tanh(pooled.astype(jnp.float32))


class TokenHead(Weighted):
    """The tied embedding and a bias; on the absolute backbone, after dense, activation and norm."""

    @nn.compact
    def __call__(self, hidden_BRD: Array, embedding_VD: Array) -> Array:
        config, width = self.config, self.config.width
        if config.backbone == "absolute":
            hidden_BRD = dense(hidden_BRD, self.weight("kernel", width, width), self.weight("bias", width))
            scale, bias = self.weight("norm_scale", width), self.weight("norm_bias", width)
            hidden_BRD = layer_norm(activate(hidden_BRD, config.activation), scale, bias, config.norm_epsilon)
        logits_BRV = product("brd,vd->brv", hidden_BRD, embedding_VD.astype(hidden_BRD.dtype))
        return logits_BRV + self.weight("output_bias", len(embedding_VD))
