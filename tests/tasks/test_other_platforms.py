"""The arithmetic that only a GPU or a TPU is given, run on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from structxl_jax.training.task import Noise
from tests.objectives.corpora import batches_of, config_of, random_documents, store_of
from tests.tasks.tiny import random_task


def gradient_of(config, batch):
    task, params = random_task(config)

    def loss(params):
        noise = Noise(jnp.uint32(1), jnp.arange(len(batch.token_BL)))
        return task.measure(params, task.init_carry(len(batch.token_BL)), batch, noise)[0]["token_loss"].total

    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(jax.jit(jax.grad(loss))(params))])


@pytest.mark.full
@pytest.mark.parametrize(
    ("platform", "dtype", "tolerance"), [("tpu", "float32", 1e-5), ("cuda", "bfloat16", 0.05)]
)
def test_it_gives_the_cpus_gradient(tmp_path, patch_model, platform, dtype, tolerance):
    def config_in(dtype):
        return config_of(
            "xlnet", model__layers=2, model__dropout=0.1, train__batch_size=2, train__dtype=dtype
        )

    batch = batches_of(store_of(tmp_path, random_documents(14)), config_in(dtype))(0, np.arange(2))
    expected = gradient_of(config_in("float32"), batch)
    taken = []

    def as_there(*operands, **ways):
        taken.append(platform if platform in ways else "default")
        return ways[taken[-1]](*operands)

    patch_model(jax.lax, "platform_dependent", as_there)
    error = np.linalg.norm(gradient_of(config_in(dtype), batch) - expected)
    assert taken and error < tolerance * np.linalg.norm(expected)
