"""A classifier's mean of the states, in a form that transformers' classifiers can compute too.

Most of those read only CLS. One more post-norm layer, whose queries and keys are 0, puts the normalized mean
there. `average` is what that layer computes, so an export gives the run's probabilities.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from structxl_jax.config.schema import ModelConfig
from structxl_jax.models.backbones.network import Weights, network_of
from structxl_jax.models.functional import MASKED

# The layer adds the mean to CLS, times this. More would overflow in float16.
_GAIN = 256.0
# A pooler of this slope is nearly linear for normalized states. ReLU needs them lifted above 0.
POOLER_SLOPE, _POOLER_LIFT = 1 / 8, {"tanh": 0.0, "relu": 1.0}


def average(
    config: ModelConfig, weights: Weights, hidden_BLD: Array, present_BL: Array, cls_BD: Array
) -> Array:
    """In float32. MPNet's attention always has a bias on distances, so its mean is a weighted one."""
    batch, length, width = hidden_BLD.shape
    score_HL = network_of(config).idle_scores(weights, length)
    share_BHL = jax.nn.softmax(jnp.where(present_BL[:, None], score_HL, MASKED))
    state_BLHE = hidden_BLD.astype(jnp.float32).reshape(batch, length, len(score_HL), -1)
    mean_BD = (share_BHL.swapaxes(1, 2)[..., None] * state_BLHE).sum(axis=1).reshape(batch, width)
    if not config.traits.averages_by_layer:
        return mean_BD
    return jax.nn.standardize(mean_BD + cls_BD.astype(jnp.float32) / _GAIN, epsilon=1e-12)


def averaging_layer(config: ModelConfig) -> dict[str, np.ndarray]:
    layer = {
        name: np.full(shape, name.endswith("scale"), np.float32)
        for name, shape in network_of(config).layer_shapes().items()
    }
    identity = np.eye(config.width, dtype=np.float32)
    return layer | {"value_kernel": identity, "output_kernel": _GAIN * identity}


def plain_pooler(config: ModelConfig, like: dict[str, Any]) -> dict[str, np.ndarray]:
    """Weights with which the pooler passes the mean on. A pretrained one was made for CLS."""
    weights = {
        "kernel": POOLER_SLOPE * np.eye(config.width),
        "bias": np.full(config.width, _POOLER_LIFT[config.pooler_activation]),
        "norm_scale": np.ones(config.width),
    }
    return {name: weights[name].astype(np.float32) for name in like}
