"""A very small run of the real command, and what it leaves."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath

from structxl_jax.data.store_writer import write_store
from structxl_jax.files.paths import open_path
from structxl_jax.text.word_piece import BertNormalizer, WordPieceTokenizer
from structxl_jax.training.runs.logs import read_lines
from structxl_jax.training.runs.run import Run

TIMINGS = ("tokens_per_second", "batch_wait_share")
SMALL_MODEL = {
    "model.layers": 1,
    "model.width": 16,
    "model.heads": 2,
    "model.dropout": 0.1,
    "data.length": 32,
    "heldout.windows": 8,
    "train.batch_size": 4,
    "train.log_every": 1,
    "train.eval_every": 50,
    "train.checkpoint_every": 0,
}


def write_corpus(store: Path) -> None:
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[EOD]"]
    tokenizer = WordPieceTokenizer([*specials, *(f"w{index}" for index in range(6, 50))], BertNormalizer())
    draw = np.random.default_rng(0).integers
    documents = [[draw(6, 50, draw(3, 12)).tolist() for _ in range(draw(5, 40))] for _ in range(100)]
    write_store(store, tokenizer, documents[:90], documents[90:])


def pretrain_words(store: object, workdir: object, settings: Mapping[str, Any]) -> list[str]:
    overrides = [f"--config.{key}={value}" for key, value in {**SMALL_MODEL, **settings}.items()]
    return ["pretrain", "--config=structxl:tiny", f"--data={store}", f"--workdir={workdir}", *overrides]


def logged(workdir: epath.PathLike, name: str = "metrics.jsonl") -> list[dict[str, Any]]:
    lines = read_lines(open_path(workdir) / name)
    return [{key: value for key, value in line.items() if key not in TIMINGS} for line in lines]


def parameter_bytes(workdir: epath.PathLike) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf).tobytes(), Run(workdir).params())
