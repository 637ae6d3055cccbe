"""Trains transformers' BERT and ModernBERT for a fixed time, and times `structxl2:tiny` to their cloze loss.

Every trainer has one core. A peer uses torch.compile, and is timed only inside its steps. Its learning rate
is the best of some shorter trials. Our clock runs over the whole command, compiling included.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import structxl_jax as sx
from structxl_jax.config.schema import PretrainConfig
from structxl_jax.config_files import load_pretrain_config
from structxl_jax.data.mixture import open_sources
from structxl_jax.data.objectives.batches import training_batches

# Both have `modernbert:tiny`'s tuned shape, masking and schedule. BERT's feed-forward layers have no gate, so
# they are made wider, to have as many weights.
_PEERS: dict[str, dict[str, Any]] = {
    "BERT": {"model.backbone": "absolute", "model.inner_width": 240, "model.max_positions": 64},
    "ModernBERT": {},
}
_RATES = (1e-3, 2e-3, 4e-3, 8e-3)
_TRIAL_SHARE = 0.15  # of the time, for each rate
_STEP_COUNTS = (500, 700, 1000, 1400, 2000, 2800, 4000, 5600)  # of our runs, tried in this order
_WARM_UP_STEPS = 5


class Outcome(NamedTuple):
    name: str
    steps: int
    seconds: float
    cloze_loss: float


def headline(store: str, seconds: float) -> Iterator[str]:
    peers = list(_each_on_a_core(_train_peer, [(name, store, seconds) for name in _PEERS]))
    ours: list[Outcome] = []
    for outcome in _each_on_a_core(_train_ours, [(steps, store) for steps in _STEP_COUNTS]):
        ours.append(outcome)
        if outcome.cloze_loss <= min(peer.cloze_loss for peer in peers):
            break
    for name, steps, elapsed, cloze_loss in (*peers, *ours):
        yield f"{name:28}{steps:6} steps{elapsed:6.0f} s   cloze loss {cloze_loss:.3f}"
    for peer in peers:
        first = next((outcome for outcome in ours if outcome.cloze_loss <= peer.cloze_loss), None)
        share = f"within {first.seconds / peer.seconds:.2f} of its time" if first else "in none of these runs"
        yield f"structxl2:tiny reaches the loss of {peer.name} {share}."


def _each_on_a_core(train: Callable[..., Outcome], jobs: Sequence[tuple[Any, ...]]) -> Iterator[Outcome]:
    cores, context = sorted(os.sched_getaffinity(0))[:2], multiprocessing.get_context("spawn")
    for start in range(0, len(jobs), len(cores)):
        pools = [ProcessPoolExecutor(1, context, os.sched_setaffinity, (0, {core})) for core in cores]
        running = [pool.submit(train, *job) for pool, job in zip(pools, jobs[start:], strict=False)]
        for pool in pools:
            pool.shutdown()
        yield from (future.result() for future in running)


def _train_ours(steps: int, store: str) -> Outcome:
    with tempfile.TemporaryDirectory() as scratch:
        keys = [f"train.steps={steps}", "train.eval_every=0", "train.checkpoint_every=0"]
        words = ["--config=structxl2:tiny", f"--data={store}", f"--workdir={scratch}/run"]
        command = [
            sys.executable,
            "-m",
            "structxl_jax",
            "pretrain",
            *words,
            *(f"--config.{key}" for key in keys),
        ]
        cold = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/cache", "JAX_PLATFORMS": "cpu"}
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, env=cold)
        seconds = time.perf_counter() - started
        return Outcome(
            "structxl2:tiny", steps, seconds, sx.evaluate("probes", store, f"{scratch}/run")["cloze_loss"]
        )


def _train_peer(name: str, store: str, seconds: float) -> Outcome:
    import torch

    from structxl_jax.interop.tokenizer import tokenizer_files

    torch.set_num_threads(1)
    config = load_pretrain_config("modernbert:tiny", _PEERS[name] | {"data.packed": False})
    trials = {
        rate: np.mean(_train_for(config, store, rate, _TRIAL_SHARE * seconds)[1][-50:]) for rate in _RATES
    }
    print(f"{name}'s training loss by rate: {trials}", file=sys.stderr)
    model, losses = _train_for(config, store, rate := min(trials, key=trials.__getitem__), seconds)
    tokenizer = open_sources([store])[0].store.tokenizer
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        for file, content in tokenizer_files(tokenizer, config.model, config.data.length).items():
            Path(folder, file).write_bytes(content)
        return Outcome(
            f"{name} at {rate:g}", len(losses), seconds, sx.evaluate("probes", store, folder)["cloze_loss"]
        )


def _train_for(config: PretrainConfig, store: str, peak: float, seconds: float) -> tuple[Any, list[float]]:
    """The learning rate warms up, holds and decays by elapsed time, not by step."""
    import torch

    from races.peers import Peer

    torch.manual_seed(config.seed)
    batches, rows = training_batches(config, open_sources([store])), np.arange(config.train.batch_size)
    peer = Peer(config, batches.tokenizer.size, compiled=True, device="cpu")
    for step in range(_WARM_UP_STEPS):
        peer.step(batches(step, rows), 0)
    losses: list[float] = []
    progress, shares = 0.0, config.optimizer
    while progress < 1:
        batch, started = batches(len(losses), rows), time.perf_counter()
        losses.append(
            peer.step(
                batch, peak * min(1, progress / shares.warmup_share, (1 - progress) / shares.cooldown_share)
            )
        )
        progress += (time.perf_counter() - started) / seconds
    return peer.model, losses
