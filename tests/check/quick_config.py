"""A config that also shrinks the worker's own models, since the worker runs this file too."""

from structxl_jax.config_files import shipped_config
from structxl_jax.jobs.checks import gradients


def get_config():
    gradients._SIZES = {"model.layers": 1, "data.length": 16}
    config = shipped_config("bert:tiny")
    config.update({"model": {"layers": 1}, "data": {"length": 16}, "train": {"batch_size": 4}})
    return config
