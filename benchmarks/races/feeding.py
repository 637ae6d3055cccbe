"""The work before the step: preparing a corpus, and building batches."""

import functools
import gzip
import subprocess
import sys
import tempfile

import numpy as np
import sentencepiece

from races.turns import ROUNDS, Inputs, Step

_HOST_ROWS = np.arange(256)  # an 8-chip host's share of a batch of 8,192 on 256 chips
_BATCHES = 10  # in each timed round
_THREADS = 2


def batches(inputs: Inputs) -> list[Step]:
    from structxl_jax.config_files import load_pretrain_config
    from structxl_jax.data.mixture import open_sources
    from structxl_jax.data.objectives.batches import training_batches

    make = training_batches(load_pretrain_config("structxl:base", {}), open_sources([inputs.store]))

    def build(number: int) -> None:
        for step in range(number * _BATCHES, (number + 1) * _BATCHES):
            make(step, _HOST_ROWS)

    build(ROUNDS)
    return [functools.partial(build, number) for number in range(ROUNDS)]


def prepare(inputs: Inputs) -> list[Step]:
    """The whole command, including Python's start-up."""

    def step() -> None:
        with tempfile.TemporaryDirectory() as scratch:
            flags = [
                f"--out={scratch}/store",
                f"--tokenizer={inputs.data}/xlnet/spiece.model",
                f"--workers={_THREADS}",
            ]
            command = [sys.executable, "-m", "structxl_jax", "prepare", f"{inputs.data}/enwiki", *flags]
            subprocess.run(command, check=True, capture_output=True)

    return [step] * ROUNDS


def encode(inputs: Inputs) -> list[Step]:
    """SentencePiece's calls alone, with the text read and cut into lines beforehand."""
    processor = sentencepiece.SentencePieceProcessor(model_file=f"{inputs.data}/xlnet/spiece.model")
    texts = (gzip.decompress(file.read_bytes()).decode() for file in inputs.data.glob("enwiki/*/*.gz"))
    files = [
        [line for line in text.splitlines() if line and not line.startswith(("<doc ", "</doc>"))]
        for text in texts
    ]

    def step() -> None:
        for lines in files:
            processor.encode(lines, num_threads=_THREADS)

    return [step] * ROUNDS
