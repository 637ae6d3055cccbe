"""From `--data STORE[:WEIGHT]...` to open stores and their batches. No JAX."""

import math
from collections.abc import Sequence

from structxl_jax.config import PretrainConfig
from structxl_jax.data.lanes import Source, TrainingLanes, log_frequencies
from structxl_jax.data.store import MANIFEST, TokenStore
from structxl_jax.errors import InputError
from structxl_jax.objectives.batches import Batches
from structxl_jax.training.buckets import staged


def open_sources(names: Sequence[str]) -> list[Source]:
    """Without any weight, stores count by their size. Otherwise a store without one has weight 1."""
    paths, weights = zip(*map(_split_weight, names), strict=True)
    stores = [TokenStore.open(staged(path, MANIFEST)) for path in paths]
    for store in stores[1:]:
        if store.tokenizer.fingerprint != stores[0].tokenizer.fingerprint:
            raise InputError(
                f"{store.path} was made with another tokenizer than {stores[0].path}. "
                f"Prepare it again with --tokenizer {stores[0].path}."
            )
    sizes = [weight or 1.0 for weight in weights] if any(weights) else [s.train.num_tokens for s in stores]
    return [Source(store, size / sum(sizes)) for store, size in zip(stores, sizes, strict=True)]


def training_batches(config: PretrainConfig, sources: Sequence[Source]) -> Batches:
    lanes = TrainingLanes(sources, config)
    return Batches(lanes, config, sources[0].store.tokenizer, log_frequencies(sources))


def _split_weight(name: str) -> tuple[str, float | None]:
    path, _, last = name.rpartition(":")
    try:
        weight = float(last)
    except ValueError:
        return name, None
    if not path:
        return name, None
    if not 0 < weight < math.inf:
        raise InputError(
            f"--data {name}: the weight is {last}. Give a number above 0, or leave the store out."
        )
    return path, weight
