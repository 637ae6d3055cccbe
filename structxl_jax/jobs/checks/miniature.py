"""Small models and synthetic text, for checks that must need no data and take seconds."""

import dataclasses
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from structxl_jax.config.backbones import BACKBONES
from structxl_jax.config.schema import ExecutionConfig, PretrainConfig
from structxl_jax.config_files import load_pretrain_config
from structxl_jax.data.mixture import WeightedStore
from structxl_jax.data.store_writer import write_store
from structxl_jax.text.word_piece import WordPieceTokenizer
from structxl_jax.training.devices.placement import Placement
from structxl_jax.training.runs.checksums import named_leaves
from structxl_jax.training.runs.state import Params

VOCAB_SIZE = 128
_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[EOD]"]
_TOPIC_WORDS, _SENTENCE_WORDS = 4, 16
_DOCUMENT_ROWS, _MIN_DOCUMENTS = 4, 256
FOR_STOCK_KERNEL = {"model.dropout": 0.0, "model.heads": 2}  # a kernel has no dropout, and wants wide heads

Weights = dict[str, np.ndarray]  # by path, in float64


def miniature_config(
    backbone: str, execution: ExecutionConfig, min_rows: int, overrides: Mapping[str, Any]
) -> PretrainConfig:
    """The backbone's last recipe, which has the most objectives, run in the way that `execution` says."""
    execution = dataclasses.replace(execution, accumulation=min(execution.accumulation, 2), profile_steps=0)
    unit = 2 * Placement(execution).device_count * execution.accumulation
    keys = {f"execution.{key}": value for key, value in dataclasses.asdict(execution).items()}
    keys |= {
        "train.batch_size": -(-min_rows // unit) * unit,
        "model.inner_width": 192,
        "model.dropout": 0.1,
    }
    return load_pretrain_config(f"{BACKBONES[backbone].recipes[-1]}:tiny", keys | dict(overrides))


def synthetic_tokenizer(vocab_size: int) -> WordPieceTokenizer:
    """Its words are w0, w1 and so on."""
    return WordPieceTokenizer([*_SPECIAL, *(f"w{number}" for number in range(vocab_size - len(_SPECIAL)))])


def synthetic_stores(config: PretrainConfig, vocab_size: int, scratch: Path) -> list[WeightedStore]:
    """The same on every host. Each document keeps to the few words of one topic, which is quickly learnt."""
    words, tokenizer = vocab_size - len(_SPECIAL), synthetic_tokenizer(vocab_size)
    random = np.random.default_rng(0)

    def documents(count: int) -> list[list[list[int]]]:
        sentences = 1 + _DOCUMENT_ROWS * config.data.length // _SENTENCE_WORDS
        first_D11 = len(_SPECIAL) + _TOPIC_WORDS * random.integers(words // _TOPIC_WORDS, size=(count, 1, 1))
        return (first_D11 + random.integers(_TOPIC_WORDS, size=(count, sentences, _SENTENCE_WORDS))).tolist()

    train = documents(max(_MIN_DOCUMENTS, config.train.batch_size // 2))
    return [WeightedStore(write_store(tempfile.mkdtemp(dir=scratch), tokenizer, train, documents(8)), 1.0)]


def by_path(params: Params) -> Weights:
    return {path: np.asarray(leaf, np.float64) for path, leaf in named_leaves(params).items()}


def gather_weights(params: Params, placement: Placement) -> Weights:
    """Whole NumPy arrays from ones that may be sharded over several hosts. Every host must call it."""
    return by_path(jax.jit(lambda same: same, out_shardings=placement.replicated)(params))
