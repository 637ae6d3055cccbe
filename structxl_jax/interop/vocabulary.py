"""Moves a model to the tokenizer of a token store."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from structxl_jax.data.cooccurrence import static_vectors
from structxl_jax.data.mixture import WeightedStore, log_frequencies
from structxl_jax.errors import InputError
from structxl_jax.interop.architecture import write_architecture
from structxl_jax.interop.families import family_of
from structxl_jax.interop.model import LoadedModel
from structxl_jax.text.spelling import spellings
from structxl_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

VOCABULARY_WEIGHTS = ("encoder.token_embedding", "token_head.output_bias")  # with a row for each piece
_SPELLING_WEIGHT, _USAGE_WEIGHT = 0.7, 0.7
_USAGE_WIDTH = 128
_HALF_TRUSTED_COUNT = 5  # the neighbours of a rarer piece say little


def with_vocabulary_of(model: LoadedModel, sources: Sequence[WeightedStore]) -> LoadedModel:
    """Shared pieces keep their embeddings and output biases. New ones start from related old ones."""
    tokenizer = sources[0].store.tokenizer
    model, spelled = _with_positions_for(model, tokenizer), spellings(tokenizer, model.tokenizer)
    is_shared_V = np.array([spelling.is_shared for spelling in spelled])

    def means(old: np.ndarray) -> np.ndarray:
        return np.array([old[spelling.ids].astype(np.float32).mean(axis=0) for spelling in spelled])

    old_VD = model.params["encoder"]["token_embedding"].astype(np.float32)
    mean_VD, centre_D = means(old_VD), old_VD.mean(axis=0)
    usage_VD = np.linalg.norm(old_VD - centre_D, axis=1).mean() * _usage(sources, mean_VD - centre_D)
    new_VD = centre_D + _SPELLING_WEIGHT * (mean_VD - centre_D) + _USAGE_WEIGHT * usage_VD
    embedding_VD = np.where(is_shared_V[:, None], mean_VD, new_VD).astype(np.float32)
    params = {**model.params, "encoder": {**model.params["encoder"], "token_embedding": embedding_VD}}
    if head := params.get("token_head"):
        log_frequency_V = log_frequencies(sources)
        commoner_V = np.where(is_shared_V, 0, log_frequency_V - np.median(log_frequency_V))
        params["token_head"] = {**head, "output_bias": means(head["output_bias"]) + commoner_V}
    logger.info(
        "The new vocabulary has %s pieces, of which %s are among the %s of %s.",
        *(f"{tokenizer.size:,}", f"{is_shared_V.sum():,}", f"{model.tokenizer.size:,}", model.name),
    )
    return dataclasses.replace(
        model, tokenizer=tokenizer, params=params, redundant_tensors={}, source_config={}
    )


def _usage(sources: Sequence[WeightedStore], spelled_VD: np.ndarray) -> np.ndarray:
    """Vectors of at most about length 1, alike for pieces that the text uses alike.

    As in WECHSEL, static vectors are turned into the model's space, here to lie closest to the spellings.
    """
    static_VS, count_V = static_vectors(sources, min(_USAGE_WIDTH, spelled_VD.shape[1]))
    trust_V1 = (count_V / (count_V + _HALF_TRUSTED_COUNT))[:, None]
    static_VS = trust_V1 * (static_VS - (trust_V1 * static_VS).sum(axis=0) / trust_V1.sum())
    left, _, right = np.linalg.svd(static_VS.T @ spelled_VD, full_matrices=False)
    return static_VS @ (left @ right)


def _with_positions_for(model: LoadedModel, tokenizer: Tokenizer) -> LoadedModel:
    """In transformers, RoBERTa and its like number their positions from the padding token's id."""
    config, special = model.config, tokenizer.special
    if not config.first_position:
        return model
    theirs = write_architecture(config, tokenizer.size) | {"pad_token_id": special.pad}
    first = family_of(config).read(theirs)["first_position"]
    is_read = not tokenizer.is_special[first - 1] or first - 1 in dataclasses.astuple(special)
    if is_read and first - 1 != special.pad:
        raise InputError(
            f"--new-vocabulary: transformers' {config.family_name} takes the id {first - 1} for padding, but "
            f"the store has {tokenizer.vocabulary[first - 1]} there. Prepare the text with --vocab-size."
        )
    encoder = model.params["encoder"]
    position_LD = np.pad(encoder["position_embedding"][config.first_position :], [(first, 0), (0, 0)])
    return dataclasses.replace(
        model,
        config=dataclasses.replace(config, first_position=first),
        params={**model.params, "encoder": {**encoder, "position_embedding": position_LD}},
    )
