"""Scores a file or a folder's dev set. Other keys keep the values that the model was fine-tuned with.

structxl evaluate --config classify --data reviews.csv --model RUN
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict({"task": {"name": "classify"}})
