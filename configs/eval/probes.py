"""Scores that can be compared across objectives: trigram preference, cloze, and a probe of sentence order.

structxl evaluate --config probes --data STORE --model MODEL
"""

import dataclasses

from ml_collections import ConfigDict

from structxl_jax.config.schema import ProbingConfig


def get_config() -> ConfigDict:
    return ConfigDict(dataclasses.asdict(ProbingConfig()))
