"""`pretrain --init` on the data that the model has already read."""

import structxl_jax
from structxl_jax.interop.load import load_model
from tests.interop.folders import write_model, write_numbered_store

KEYS = {"train.steps": 0, "heldout.windows": 2, "execution.devices": 1}


def test_a_run_does_not_repeat_its_initial_models_batches_unless_the_seed_is_given(tmp_path):
    store = write_numbered_store(tmp_path / "store")
    write_model(tmp_path / "released", "bert")

    def seed_of(run, init, **keys):
        structxl_jax.pretrain("bert", store, tmp_path / run, init=tmp_path / init, overrides=KEYS | keys)
        return load_model(tmp_path / run).history.config["seed"]

    assert [seed_of("a", "released"), seed_of("b", "a"), seed_of("c", "b")] == [0, 1, 2]
    assert seed_of("b", "a") == 1  # a resume
    assert seed_of("d", "a", seed=0) == 0
