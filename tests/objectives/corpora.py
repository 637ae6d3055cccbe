"""Synthetic stores, and batches from the real pipeline."""

import hashlib

import jax
import numpy as np

from structxl_jax.config_files import load_pretrain_config
from structxl_jax.data.mixture import WeightedStore
from structxl_jax.data.objectives.batches import training_batches
from structxl_jax.data.objectives.layout import lay_out
from structxl_jax.data.store_writer import write_store
from tests.text.vocabularies import numbered_tokenizer

FIRST_WORD = 6
SMALL_MODEL = {
    "model.layers": 2,
    "model.width": 16,
    "model.heads": 2,
    "data.length": 32,
    "train.batch_size": 8,
}


def config_of(recipe, **overrides):
    """`train__steps=3` stands for `--config.train.steps=3`."""
    named = {key.replace("__", "."): value for key, value in overrides.items()}
    return load_pretrain_config(f"{recipe}:tiny", SMALL_MODEL | named)


def random_documents(count, sentences=(1, 12), words=(3, 14), vocabulary=60, seed=0):
    random = np.random.default_rng(seed)
    return [
        [
            random.integers(FIRST_WORD, vocabulary, random.integers(*words)).tolist()
            for _ in range(random.integers(*sentences))
        ]
        for _ in range(count)
    ]


def store_of(path, documents, tokenizer=None, heldout=None):
    return write_store(
        path / "store", tokenizer or numbered_tokenizer(60), documents, heldout or documents[:1]
    )


def batches_of(store, config):
    return training_batches(config, [WeightedStore(store, 1.0)])


def layout_of(batches, step):
    """The layout of a step's batch and its rows' windows, without the work of choosing targets."""
    sampled = batches.sampler.sample(step, np.arange(batches.config.train.batch_size))
    return lay_out(sampled, batches.config, batches.tokenizer), sampled.windows


def laid_out(batches, step, rows=None):
    """A batch, the layout that it was made from, and its rows' windows."""
    rows = np.arange(batches.config.train.batch_size) if rows is None else rows
    sampled = batches.sampler.sample(step, rows)
    return batches(step, rows), lay_out(sampled, batches.config, batches.tokenizer), sampled.windows


def positions(scored, row):
    return scored.position_BP[row][scored.weight_BP[row] > 0]


def is_scored(scored, length):
    return ((scored.position_BP[:, :, None] == np.arange(length)) & (scored.weight_BP[:, :, None] > 0)).any(1)


def places(spans):
    return np.concatenate([np.arange(*span) for span in spans] + [np.zeros(0, int)])


def digest(batch):
    """Of the whole numbers that format 1's batches had."""
    left_out = dict.fromkeys(["unigram_loss_B", "query_token_BP", "masked_B", "document_BL"])
    whole_numbers = jax.tree.leaves(batch._replace(**left_out))
    return hashlib.sha256(b"".join(leaf.astype("<i8").tobytes() for leaf in whole_numbers)).hexdigest()[:12]
