"""AdamW or Muon with a clipped gradient, and the learning rate at each step."""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from structxl_jax.config.schema import OptimizerConfig
from structxl_jax.training import orthogonal
from structxl_jax.training.orthogonal import ALONE, Sharing
from structxl_jax.training.runs.state import Params

UpdateScales = Callable[[Params], Params]  # a constant factor for each parameter's update
Stages = dict[str, optax.GradientTransformation]  # checkpoints store their states under these names

_ADAM_UPDATE_SIZE = 0.2  # its usual root mean square. At that size, Muon can share its rate and decay.


def decays(params: Params) -> Params:
    """Which leaves get weight decay. It goes by name: stacked layers give even a bias two axes."""
    return jax.tree.map_with_path(lambda path, _: path[-1].key.endswith(("kernel", "embedding")), params)


def is_matrix(name: str) -> bool:
    """Whether a layer's weight is a matrix. It goes by name: a per-head bias has as many axes."""
    return name.endswith("kernel")


def is_layer_matrix(path: jax.tree_util.KeyPath) -> bool:
    return any(entry.key == "layers" for entry in path) and is_matrix(path[-1].key)


def _layer_matrices(params: Params) -> Params:
    return jax.tree.map_with_path(lambda path, _: is_layer_matrix(path), params)


def _adamw(config: OptimizerConfig, _: Sharing) -> Stages:
    return {"adam": optax.scale_by_adam(config.beta1, config.beta2, config.epsilon)}


def _muon(config: OptimizerConfig, sharing: Sharing) -> Stages:
    """The layers' matrices follow their momentum, made orthogonal. Adam takes the rest."""
    by_layer = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=2)
    # With no steps of its own, which every device would repeat, it gives the momentum at norm 1.
    momentum = optax.contrib.scale_by_muon(
        ns_steps=0,
        beta=config.momentum,
        weight_dimension_numbers=functools.partial(jax.tree.map, lambda _: by_layer),
    )

    def sized(updates: Params, _: Params) -> Params:
        return jax.tree.map(
            lambda update: update * (_ADAM_UPDATE_SIZE * max(update.shape[1:]) ** 0.5),
            orthogonal.orthogonalized(updates, sharing),
        )

    def the_rest(params: Params) -> Params:
        return jax.tree.map(operator.not_, _layer_matrices(params))

    return {
        "adam": optax.masked(_adamw(config, sharing)["adam"], the_rest),
        "muon": optax.masked(momentum, _layer_matrices),
        "size": optax.masked(optax.stateless(sized), _layer_matrices),
    }


class Optimizer(NamedTuple):
    stages: Callable[[OptimizerConfig, Sharing], Stages]
    products: Callable[[int, int], int]  # the multiplications that it spends on a layer's matrix in a step


OPTIMIZERS = {
    "adamw": Optimizer(_adamw, lambda rows, columns: 0),
    "muon": Optimizer(_muon, orthogonal.products),
}


def update_direction(
    config: OptimizerConfig, scales: UpdateScales | None = None, sharing: Sharing = ALONE
) -> optax.GradientTransformation:
    """The update before the learning rate and its sign, which the step applies.

    A parameter whose factor is 0 has no state, and its update is None. Frozen embeddings would otherwise cost
    more than the layers that learn.
    """

    def scaled(updates: Params, params: Params) -> Params:
        # Last, since either optimizer would cancel a factor on the gradient.
        return jax.tree.map(jnp.multiply, updates, scales(params)) if scales else updates

    chain = optax.named_chain(
        ("clip", _clip(config.clip_norm) if config.clip_norm else optax.identity()),
        *OPTIMIZERS[config.name].stages(config, sharing).items(),
        ("decay", optax.add_decayed_weights(config.weight_decay, mask=decays)),
        ("scale", optax.stateless(scaled)),
    )

    def trained(tree: Params) -> Params:
        if not scales:
            return tree
        return jax.tree.map(lambda leaf, factor: leaf if np.any(factor) else None, tree, scales(tree))

    return optax.GradientTransformation(
        lambda params: chain.init(trained(params)),
        lambda grads, state, params=None: chain.update(trained(grads), state, trained(params)),
    )


def _clip(limit: float) -> optax.GradientTransformation:
    """Optax's own clip divides every element, which XLA makes a pass of its own. A product joins Adam's."""
    return optax.stateless(
        lambda grads, _: optax.tree.scale(limit / jnp.maximum(optax.tree.norm(grads), limit), grads)
    )


def learning_rate(config: OptimizerConfig, steps: int, step: int) -> float:
    """The rate after `step` finished steps. Neither the first step nor the last is wasted at zero."""
    warmup = round(config.warmup_share * steps)
    cooldown = min(round(config.falling_share * steps), steps - warmup)
    share = (step + 1) / warmup if step < warmup else min(1, (steps - step) / max(cooldown, 1))
    return config.learning_rate * share


class NewWeights(NamedTuple):
    """Those that a continued model has not trained yet. Until they fit, their gradient harms the others."""

    names: frozenset[str] = frozenset()  # of modules, or the dotted paths of single weights
    rate_factor: float = 1.0
    alone_share: float = 0.0  # of the steps, the first ones, in which no other weight changes

    def rate(self, config: OptimizerConfig, steps: int, step: int) -> float:
        return self.rate_factor * learning_rate(config, steps, step)

    def rate_of_others(self, config: OptimizerConfig, steps: int, step: int) -> float:
        """They go through the whole schedule in the steps that are left."""
        waiting = int(self.alone_share * steps) if self.names else 0
        return 0.0 if step < waiting else learning_rate(config, steps - waiting, step - waiting)


NONE_NEW = NewWeights()
