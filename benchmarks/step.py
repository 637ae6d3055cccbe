"""Times our real training step and transformers' in one run, each in a process of its own.

    python benchmarks/step.py [--peers eager compiled] [--config.KEY=VALUE ...]

Both sides get the same shapes, the same batches from our pipeline, dropout, clipping and AdamW, in float32.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from structxl_jax.cli.main import split_overrides
from structxl_jax.config import PretrainConfig
from structxl_jax.config_files import load_pretrain_config
from structxl_jax.data.store_writer import write_store
from structxl_jax.experiment.sources import open_sources, training_batches
from structxl_jax.objectives.batches import PretrainingBatch
from structxl_jax.tasks.flops import flops_per_step
from structxl_jax.text.word_piece import BertNormalizer, WordPieceTokenizer

SHAPE = {"model.layers": 4, "train.batch_size": 2, "train.dtype": "float32"}
VOCAB_SIZE = 32_000
WARM_UP_STEPS = 3  # compile, and fill the memory

Step = Callable[[int, PretrainingBatch], float]


def our_step(config: PretrainConfig) -> Step:
    from structxl_jax.experiment.pretraining import build_task, build_trainer
    from structxl_jax.training.hosts import start_jax
    from structxl_jax.training.placement import Placement

    start_jax()
    placement = Placement(config.execution)
    trainer = build_trainer(
        build_task(config, np.zeros(VOCAB_SIZE, np.float32), placement.platform), placement
    )
    state = trainer.init_state()

    def step(index: int, batch: PretrainingBatch) -> float:
        nonlocal state
        state, metrics = trainer.step(state, batch, index)
        total, weight = trainer.fetch(metrics).terms["token_loss"]
        return float(total / weight)

    return step


def peer_step(config: PretrainConfig, compiled: bool) -> Step:
    import torch
    from transformers import XLNetConfig, XLNetLMHeadModel

    shape, data, settings = config.model, config.data, config.optimizer
    model = XLNetLMHeadModel(
        XLNetConfig(
            vocab_size=VOCAB_SIZE,
            d_model=shape.width,
            n_layer=shape.layers,
            n_head=shape.heads,
            d_inner=shape.feed_forward_width,
            dropout=shape.dropout,
            mem_len=data.memory_length,
            reuse_len=data.reuse_length,
            bi_data=data.reversed_rows,
        )
    ).train()
    optimizer = torch.optim.AdamW(
        model.parameters(), 1e-6, eps=settings.epsilon, weight_decay=settings.weight_decay, fused=True
    )
    forward, memory = torch.compile(model) if compiled else model, None

    def step(index: int, batch: PretrainingBatch) -> float:
        nonlocal memory
        rank_BL = torch.tensor(batch.rank_BL)
        mapping_BPL = torch.nn.functional.one_hot(
            torch.tensor(batch.targets.position_BP).long(), data.length
        ).float()
        highest_BL = rank_BL - mapping_BPL.sum(1)
        outputs = forward(
            torch.tensor(batch.token_BL).long(),
            token_type_ids=torch.tensor(batch.segment_BL).long(),
            perm_mask=(rank_BL[:, None, :] > highest_BL[:, :, None]).float(),
            target_mapping=mapping_BPL,
            labels=torch.tensor(batch.targets.label_BP).long(),
            mems=memory,
            use_mems=True,
        )
        outputs.loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), settings.clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        memory = outputs.mems
        return outputs.loss.item()

    return step


def random_batches(config: PretrainConfig, count: int) -> list[PretrainingBatch]:
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[EOD]"]
    pieces = special + [f"w{index}" for index in range(len(special), VOCAB_SIZE)]
    shape = 8 * config.train.batch_size + 64, 60, 25
    documents = np.random.default_rng(0).integers(len(special), VOCAB_SIZE, shape).tolist()
    with tempfile.TemporaryDirectory() as folder:
        store = write_store(
            Path(folder) / "store", WordPieceTokenizer(pieces, BertNormalizer()), documents, documents[:1]
        )
        batches = training_batches(config, open_sources([str(store.path)]))
        return [batches(step, np.arange(config.train.batch_size)) for step in range(count)]


def measure(side: str, config: PretrainConfig, steps: int) -> dict[str, float]:
    step = our_step(config) if side == "ours" else peer_step(config, compiled=side == "compiled")
    seconds = []
    for index, batch in enumerate(random_batches(config, WARM_UP_STEPS + steps)):
        started = time.perf_counter()
        loss = step(index, batch)
        seconds.append(time.perf_counter() - started)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return {"seconds": statistics.median(seconds[WARM_UP_STEPS:]), "peak_bytes": peak_bytes, "loss": loss}


def main() -> None:
    words, overrides = split_overrides(sys.argv[1:])
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--peers", nargs="*", choices=["eager", "compiled"], default=["eager"])
    parser.add_argument("--steps", type=int, default=5, help="timed steps a side")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    arguments = parser.parse_args(words)
    config = load_pretrain_config("xlnet:base", SHAPE | overrides)
    if arguments.side:
        print(json.dumps(measure(arguments.side, config, arguments.steps)))
        return
    results: dict[str, Any] = {}
    print(f"{'':10}{'s a step':>10}{'to ours':>10}{'GFLOP/s':>10}{'peak GB':>10}{'loss':>10}")
    for side in ["ours", *arguments.peers]:
        output = subprocess.check_output([sys.executable, __file__, *sys.argv[1:], "--side", side])
        results[side] = result = json.loads(output.splitlines()[-1])
        seconds, rate = result["seconds"], flops_per_step(config, VOCAB_SIZE) / result["seconds"] / 1e9
        figures = (
            seconds,
            seconds / results["ours"]["seconds"],
            rate,
            result["peak_bytes"] / 1e9,
            result["loss"],
        )
        print(f"{side:10}" + "".join(f"{figure:10.2f}" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
