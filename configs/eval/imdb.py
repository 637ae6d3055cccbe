"""Scores the test set. Other keys keep the values that the model was fine-tuned with.

structxl evaluate --config imdb --data aclImdb --model RUN
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict({"task": {"name": "imdb"}, "data": {"split": "test"}})
