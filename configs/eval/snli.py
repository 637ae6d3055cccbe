"""Scores the dev set. Other keys keep the values that the model was fine-tuned with.

structxl evaluate --config snli --data snli_1.0 --model RUN
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict({"task": {"name": "snli"}})
