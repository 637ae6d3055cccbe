"""Fits an embedder to documents, with no queries and no labels.

structxl finetune --config adapt --data DOCUMENTS --init MODEL --workdir FOLDER
"""

import dataclasses

from ml_collections import ConfigDict

from structxl_jax.config.schema import AdaptConfig


def get_config() -> ConfigDict:
    return ConfigDict(dataclasses.asdict(AdaptConfig()))
