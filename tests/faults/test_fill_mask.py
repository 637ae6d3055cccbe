"""transformers' fill-mask shows MASK to every token, so a recipe that offers it must train that way."""

import numpy as np
import pytest

from structxl_jax.config.resolve import resolve
from structxl_jax.config.schema import PretrainConfig
from structxl_jax.config_files import read_config
from structxl_jax.data.mixture import open_sources
from structxl_jax.data.objectives.batches import training_batches
from tests.interop.folders import write_numbered_store

MASK = 4


@pytest.mark.parametrize("size", ["tiny", "base"])
def test_structxl2_trains_on_rows_that_are_read_as_fill_mask_reads_them(tmp_path, size):
    keys = {"data.length": 32, "train.batch_size": 32}
    config = resolve(read_config(PretrainConfig, "pretrain", f"structxl2:{size}", keys))
    batch = training_batches(config, open_sources([str(write_numbered_store(tmp_path))]))(0, np.arange(32))
    shows_mask_B = (batch.token_BL == MASK).any(axis=1)
    assert 0.1 < shows_mask_B.mean() < 0.5
    assert not batch.rank_BL[shows_mask_B].any()  # every token sees every other
