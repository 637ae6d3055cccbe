"""Fine-tuning `bert-base-cased` on MRPC in steady state, beside transformers with dynamic padding.

Each side forms a whole epoch's batches in its own way. They are sorted by padded length, and evenly spaced
ones are timed, so that a few steps stand for the epoch. Both have dropout, clipping and AdamW, in float32.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from races.turns import ROUNDS, Inputs, Side, Step
from structxl_jax.config.resolve import resolve
from structxl_jax.config.schema import FinetuneConfig
from structxl_jax.config_files import read_config
from structxl_jax.tasks.sets import TrainingSets, read_training_sets

MODEL = "google-bert/bert-base-cased"
SOURCE = read_config(FinetuneConfig, "finetune", "glue:mrpc", {"train.dtype": "float32", "train.steps": 1000})


class Epoch(NamedTuple):
    batches: Sequence[Any]
    lengths: Sequence[int]
    step: Callable[[Any], object]  # returns when the update is done
    compiles: bool


def ours(sets: TrainingSets) -> Epoch:
    from structxl_jax.data.labelled.batches import TrainingBatches
    from structxl_jax.interop.load import load_model
    from structxl_jax.jobs.initial_model import InitialModel
    from structxl_jax.training.devices.hosts import start_jax
    from structxl_jax.training.devices.placement import Placement
    from structxl_jax.training.trainer import make_trainer

    start_jax()
    loaded = load_model(MODEL)
    config = resolve(SOURCE, model=loaded)
    placement, rows = Placement(config.execution), config.train.batch_size
    task = sets.task.for_model(config, loaded.vocab_size, None, placement.platform)
    features = task.features(sets.train, loaded.tokenizer).features
    epoch = TrainingBatches(
        features, task.collator(features), rows, config.data.length, config.data.buckets, 0
    )
    trainer = make_trainer(task, placement, config.optimizer, config.train, config.seed)
    state = trainer.init_state(InitialModel.of(loaded).take_params(task, config.seed))

    def step(batch: Any) -> object:
        nonlocal state
        state, metrics = trainer.step(state, batch, 0)
        return trainer.fetch(metrics)

    batches = [epoch(index, np.arange(rows)) for index in range(epoch.steps_per_epoch)]
    return Epoch(batches, [batch.tokens.token_BCL.shape[2] for batch in batches], step, compiles=True)


def peer(sets: TrainingSets) -> Epoch:
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    config, tokenizer = resolve(SOURCE), AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL).train()
    optimizer = torch.optim.AdamW(
        model.parameters(), 1e-6, weight_decay=config.optimizer.weight_decay, fused=True
    )
    order, batches = np.random.default_rng(0).permutation(len(sets.train.rows)), []
    for chosen in np.array_split(order, -(-len(order) // config.train.batch_size)):
        rows = [sets.train.rows[index] for index in chosen]
        texts = [[example.texts[side] for example in rows] for side in (0, 1)]
        inputs = tokenizer(
            *texts, padding=True, truncation=True, max_length=config.data.length, return_tensors="pt"
        )
        batches.append({**inputs, "labels": torch.tensor([int(example.label) for example in rows])})

    def step(batch: Any) -> None:
        model(**batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), config.optimizer.clip_norm)
        optimizer.step()
        optimizer.zero_grad()

    return Epoch(batches, [batch["input_ids"].shape[1] for batch in batches], step, compiles=False)


def side(make: Callable[[TrainingSets], Epoch]) -> Side:
    def steps(inputs: Inputs) -> list[Step]:
        task, data = resolve(SOURCE).task, resolve(SOURCE).data
        epoch = make(read_training_sets(str(inputs.data / "glue"), None, task, data))
        chosen = np.argsort(epoch.lengths)[
            ((np.arange(ROUNDS) + 0.5) * len(epoch.lengths) / ROUNDS).astype(int)
        ]
        # The longest first, so that memory is claimed once.
        for index in {epoch.lengths[i]: i for i in chosen[::-1]}.values() if epoch.compiles else chosen[-1:]:
            epoch.step(epoch.batches[index])
        return [functools.partial(epoch.step, epoch.batches[index]) for index in chosen]

    return steps
