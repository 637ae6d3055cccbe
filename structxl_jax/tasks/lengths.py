"""The length that a training set needs."""

import dataclasses
import logging

import numpy as np

from structxl_jax.data.labelled.examples import Examples
from structxl_jax.finetune_config import FinetuneConfig
from structxl_jax.tasks.kinds.kind import Kind
from structxl_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

# Batches are padded only as their texts need, so this much costs nothing, and later texts may be longer.
_LEAST_LENGTH = 512
_SAMPLED_EXAMPLES, _FITTING_PERCENT = 1000, 95  # so that a few outliers do not decide
_CHARACTERS_A_TOKEN = 16  # far more than any has: the rest of a text cannot change the answer


def fitted_to_data(
    config: FinetuneConfig, trained_length: int, kind: Kind, tokenizer: Tokenizer, train: Examples
) -> FinetuneConfig:
    """The config with a number in the place of data.length=0."""
    if config.data.length:
        return config
    length = trained_length
    if length > _LEAST_LENGTH:
        markers, limit = tokenizer.template_for(config.model).markers, length * _CHARACTERS_A_TOKEN
        needs = [
            markers(len(texts)) + sum(map(len, tokenizer.encode([text[:limit] for text in texts])))
            for example in train.rows[:: -(-len(train.rows) // _SAMPLED_EXAMPLES)]
            for texts in kind.texts(example)
        ]
        need = int(np.percentile(needs, _FITTING_PERCENT, method="lower"))
        length = min(length, max(_LEAST_LENGTH, 1 << (need - 1).bit_length()))
    logger.info("The model reads up to %s tokens at once (data.length).", f"{length:,}")
    return dataclasses.replace(config, data=dataclasses.replace(config.data, length=length))
