"""Writes `fixtures/` and `expected.json` with commit 7aadd73, as ../write.py does with its own commit.

git worktree add ../release 7aadd73
cd tests && JAX_PLATFORMS=cpu PYTHONPATH=../../release ../.venv/bin/python -m released.v7aadd73.write
"""

import dataclasses

import numpy as np

from ..commands import checksums, resume, run
from ..write import record, require_release, train_until_stopped
from .commands import FIXTURES, READING, TRAINING, use
from .texts import write_texts


def write_embedder():
    """A sentence-transformers folder with a dense layer, which reads 512 tokens."""
    from structxl_jax.interop.export import export
    from structxl_jax.interop.load import load_model
    from structxl_jax.tasks.embedder import DenseLayer, Embedder

    weight = np.random.default_rng(0).normal(0, 0.3, (8, 16)).astype(np.float32)
    dense = DenseLayer({"linear.weight": weight, "linear.bias": np.full(8, 0.1, np.float32)}, "Tanh")
    embedder = Embedder(dense=(dense,), normalize=True, length=512)
    export(dataclasses.replace(load_model("structxl2-export"), embedder=embedder, history=None), "embedder")


def write_fixtures():
    write_texts()
    run("prepare corpus.jsonl --out store --vocab-size 310 --heldout-share 0.25 --workers 1")
    for name, command in TRAINING.items():
        if name == "embed":
            write_embedder()
        train_until_stopped(f"{command} --workdir {name}", name)
        run(f"export --model {name} --out {name}-export")


def outcomes():
    return {
        "files": checksums(FIXTURES),
        "models": {name + ending: use(name + ending) for name in TRAINING for ending in ("", "-export")},
        "results": {name: run(command) for name, command in READING.items()},
        "resumed": {name: resume(name, training=TRAINING) for name in TRAINING},
    }


if __name__ == "__main__":
    require_release("7aadd73")
    record(FIXTURES, write_fixtures, outcomes)
