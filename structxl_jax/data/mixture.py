"""The token stores of `--data STORE[:WEIGHT]...`, with their weights."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from structxl_jax.data.store import MANIFEST, Split, TokenStore
from structxl_jax.errors import InputError
from structxl_jax.files.staging import staged

MOST_SAMPLED_TOKENS, _STRETCH = 1 << 24, 1 << 16


class WeightedStore(NamedTuple):
    store: TokenStore
    weight: float


def open_sources(names: Sequence[str]) -> list[WeightedStore]:
    """Without any weight, stores are weighted by their size. Otherwise a store without one has weight 1."""
    paths, weights = zip(*map(_split_weight, names), strict=True)
    stores = [TokenStore.open(staged(path, MANIFEST)) for path in paths]
    for store in stores[1:]:
        if not store.tokenizer.gives_same_ids(stores[0].tokenizer):
            raise InputError(
                f"{store.path} was made with another tokenizer than {stores[0].path}. "
                f"Prepare it again with --tokenizer {stores[0].path}."
            )
    sizes = [weight or 1.0 for weight in weights] if any(weights) else [s.train.num_tokens for s in stores]
    return [WeightedStore(store, size / sum(sizes)) for store, size in zip(stores, sizes, strict=True)]


def shares(sources: Sequence[WeightedStore]) -> list[float]:
    total = sum(source.weight for source in sources)
    return [source.weight / total for source in sources]


def log_frequencies(sources: Sequence[WeightedStore]) -> np.ndarray:
    """The unigram model of the training text, with add-one smoothing. Special tokens are not counted."""
    mixed = np.zeros(sources[0].store.tokenizer.size)
    for source, share in zip(sources, shares(sources), strict=True):
        counts = np.where(source.store.tokenizer.is_special, 0, source.store.token_counts) + 1
        mixed += share * counts / counts.sum()
    return np.log(mixed).astype(np.float32)


def sampled_ranges(split: Split, share: float) -> list[tuple[int, int]]:
    """All of the text, or stretches from all over it that hold `share` of `MOST_SAMPLED_TOKENS`."""
    starts = range(0, split.num_tokens, _STRETCH)
    step = math.ceil(split.num_tokens / (share * MOST_SAMPLED_TOKENS))
    return [(start, min(start + _STRETCH, split.num_tokens)) for start in starts[:: max(1, step)]]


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
